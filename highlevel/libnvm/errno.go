package libnvm

import (
	"errors"
	"fmt"
	"syscall"
)

// leavesMapping reports whether the module may have failed only in copying its results out.
func leavesMapping(err error) bool { return errors.Is(err, syscall.EFAULT) }

func explain(err error, request uint32) error {
	if request == mapDevice && errors.Is(err, syscall.EINVAL) {
		return fmt.Errorf("%w (the module must be built with CUDA support)", err)
	}
	return err
}
