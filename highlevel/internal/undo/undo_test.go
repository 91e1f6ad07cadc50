package undo

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryStepRunsOnceInReverseAndTheCauseComesFirst(t *testing.T) {
	var list List
	var order []int
	for i := range 3 {
		list.Add(func() error {
			if order = append(order, i); i == 1 {
				return errors.New("step")
			}
			return nil
		})
	}
	require.EqualError(t, list.Fail(errors.New("cause")), "cause\nstep")
	require.NoError(t, list.Run())
	assert.Equal(t, []int{2, 1, 0}, order)
}
