//go:build !linux

package main

import (
	"errors"
	"os"
)

// openDirect fails, because only Linux has O_DIRECT.
func openDirect(string) (*os.File, error) { return nil, errors.ErrUnsupported }
