//go:build !linux || !(amd64 || arm64)

package confine

import "errors"

// Libc finds nothing on this platform.
func Libc(string) uintptr { return 0 }

// Run fails on this platform.
func Run(int, uintptr, Args, Handler) (uint64, error) { return 0, errors.ErrUnsupported }

// For fails on this platform.
func (Hook) For(uintptr) (uintptr, error) { return 0, errors.ErrUnsupported }

// Target is 0 on this platform.
func (Hook) Target() uintptr { return 0 }

// Nothing is 0 on this platform.
func Nothing() uintptr { return 0 }

// Load is 0 on this platform.
func Load() uintptr { return 0 }

// Redirect fails on this platform.
func Redirect(uintptr, map[string]uintptr) error { return errors.ErrUnsupported }
