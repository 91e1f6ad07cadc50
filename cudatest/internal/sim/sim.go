// Package sim is the engine behind cudatest: a CUDA driver written in Go, which
// the loader takes for a library. It imports cudadrv for its types alone.
//
// One lock guards all state. It is let go only while waiting, while a kernel
// or user code runs, and during large copies. A call's handler checks its arguments with need
// or refuse, which unwind to the dispatcher, before it changes anything.
package sim

import (
	"time"

	cu "github.com/cubind/cubind/cudadrv"
)

// Capability is a set of optional features.
type Capability uint32

// The features that a GPU can lack.
const (
	VMM Capability = 1 << iota
	Pools
	PoolSharing
	FDSharing
	HostNUMA
	HostRegister
	ReadOnlyRegister
	Managed
	DMABuf
	LegacyIPC
	ConcurrentManaged
)

// Config is a machine that has been checked and has its defaults filled in.
type Config struct {
	GPUs    []GPU
	Visible []int // the index in GPUs of each ordinal
	Version int
	// KernelTimeout is how long an interpreted kernel may run with no thread ending.
	KernelTimeout time.Duration
}

// GPU is one physical device.
type GPU struct {
	Name                string
	Memory, Granularity uint64
	Major, Minor        int
	Without             Capability
	Integrated          bool
	Reaches             []bool // by index in Config.GPUs
}

// Shape is the geometry of a launch.
type Shape struct {
	Grid, Block         [3]int
	SharedBytes, Device int
}

// Launch is a kernel's run. A misuse records a fault and unwinds the stand-in.
type Launch interface {
	Shape() Shape
	// Param returns the bytes of a parameter, which must be size bytes long.
	Param(i, size int) []byte
	// Memory returns the host address of the n elements that a parameter points to.
	Memory(param, n, size, align int, write bool) uint64
}

// Driver is a running simulator. It is safe for concurrent use.
type Driver interface {
	Kernel(name string, fn func(Launch))
	// Fail makes the nth call of a symbol fail; "" stands for any.
	Fail(symbol string, n int, code cu.Result)
	// Trip makes the nth call that cleanup does not depend on fail. The function
	// that it returns disarms it, and gives the symbol that failed, if any did.
	Trip(n int, code cu.Result) (disarm func() string)
	Calls(symbol string) int
	Faults() []error
	Live() []string
	// Close finishes queued work, and returns the faults and leaks.
	Close() error
}
