// Package undo records the steps that reverse a construction.
package undo

import (
	"errors"
	"slices"
)

// List is the steps, in the order of what they reverse. The zero value is empty.
type List []func() error

// Add records a step.
func (l *List) Add(step func() error) { *l = append(*l, step) }

// Run runs every step, the last first, even if some fail, and empties the list.
func (l *List) Run() error {
	steps := *l
	*l = nil
	var err error
	for _, step := range slices.Backward(steps) {
		err = errors.Join(err, step())
	}
	return err
}

// Fail runs the list after a failure. The cause stays first in the result.
func (l *List) Fail(cause error) error {
	if err := l.Run(); err != nil {
		return errors.Join(cause, err)
	}
	return cause
}
