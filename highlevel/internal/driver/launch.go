package driver

import "github.com/cubind/cubind/internal/ffi"

// LaunchKernel is cuLaunchKernel without cudadrv's wrapper, whose checks highlevel has no need of.
var LaunchKernel = ffi.Proc{API: &api, Symbol: "cuLaunchKernel"}

// LaunchWords holds its arguments, in C's order.
type LaunchWords [11]uint64

// IsSet reports whether they name a kernel.
func (w *LaunchWords) IsSet() bool { return w[0] != 0 }
