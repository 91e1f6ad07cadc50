//go:build !linux

package guard

import "errors"

func memoryFile(string) (int, error) { return 0, errors.ErrUnsupported }
