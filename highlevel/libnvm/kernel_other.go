//go:build !linux

package libnvm

import "errors"

func openKernel(string) (kernel, error) { return nil, errors.ErrUnsupported }
