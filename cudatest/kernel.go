package cudatest

import (
	"unsafe"

	"github.com/cubind/cubind/cudatest/internal/sim"
	"github.com/cubind/cubind/internal/ccall"
)

// Launch is one run of a kernel. It, and the slices that come from it, are valid
// until the stand-in returns.
type Launch struct {
	Grid, Block [3]int
	SharedBytes int // dynamic shared memory
	Device      int // the ordinal of the launching device

	run sim.Launch
}

// Kernel makes fn the stand-in for every kernel of that name, so that the kernel's
// PTX does not run. Use one for a kernel with an instruction that the simulator lacks,
// or to control when a kernel ends. It is called once for each launch, and does the
// work of the whole grid. It may block: other streams go on. A panic in it is a fault.
func (s *Simulator) Kernel(name string, fn func(*Launch)) {
	s.driver.Kernel(name, func(run sim.Launch) {
		shape := run.Shape()
		fn(&Launch{shape.Grid, shape.Block, shape.SharedBytes, shape.Device, run})
	})
}

// Param returns parameter i, counting from 0. T must hold no Go pointers, and have
// the size that the kernel declares.
func Param[T any](l *Launch, i int) T {
	var value T
	size := unsafe.Sizeof(value)
	// Without pointers in T, any bytes make a valid value.
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&value)), size), l.run.Param(i, int(size)))
	return value
}

// Read returns, for reading only, the n elements that a parameter points to. T must
// hold no Go pointers. Call it on the stand-in's own goroutine.
//
// If the launching device cannot read them all, Read records a fault and ends the
// stand-in. As after a crash on a GPU, later calls then return
// [cudadrv.ErrIllegalAddress].
func Read[T any](l *Launch, param, n int) []T { return memory[T](l, param, n, false) }

// Write is [Read] for elements that the kernel also writes. Ask for no more than
// it touches, since another stream's use of any of them counts as a race.
func Write[T any](l *Launch, param, n int) []T { return memory[T](l, param, n, true) }

func memory[T any](l *Launch, param, n int, write bool) []T {
	var zero T
	return ccall.Slice[T](l.run.Memory(param, n, int(unsafe.Sizeof(zero)), int(unsafe.Alignof(zero)), write), uint64(n))
}
