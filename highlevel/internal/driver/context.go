// Package driver makes driver calls from any goroutine.
package driver

import (
	"errors"
	"runtime"

	"github.com/cubind/cubind/cudadrv"
)

// Context is a GPU's primary context.
type Context struct {
	Handle cudadrv.Context
	// Optional is true if calls that name their stream or event work with no context current.
	Optional bool
}

// Enter makes the context current on a locked thread, until Leave.
func (c *Context) Enter() error {
	runtime.LockOSThread()
	err := cudadrv.CtxPushCurrent(c.Handle)
	if err != nil {
		runtime.UnlockOSThread()
	}
	return err
}

// Leave restores the thread's context, and joins any failure to err.
func (c *Context) Leave(err error) error {
	defer runtime.UnlockOSThread()
	if _, popErr := cudadrv.CtxPopCurrent(); popErr != nil {
		return errors.Join(err, popErr)
	}
	return err
}

// Do runs fn with the context current.
func (c *Context) Do(fn func() error) (err error) {
	if err := c.Enter(); err != nil {
		return err
	}
	defer func() { err = c.Leave(err) }()
	return fn()
}

// CleanUp is Do for a release, which gets a second try at the context rather than leak.
func (c *Context) CleanUp(fn func() error) error {
	ran := false
	err := c.Do(func() error { ran = true; return fn() })
	if !ran {
		return errors.Join(err, c.Do(fn))
	}
	return err
}

// OnStream is Do for calls that name their stream or event, which need no
// context from CUDA 13.0 on.
func (c *Context) OnStream(fn func() error) error {
	if c.Optional {
		return fn()
	}
	return c.Do(fn)
}
