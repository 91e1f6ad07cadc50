// Package kernels holds the GPU code that the examples share.
package kernels

import (
	_ "embed"

	"github.com/cubind/cubind/cudatest"
)

// Source is the CUDA C++ of the kernels add and twice.
//
//go:embed kernels.cu
var Source string

// PTX is Source, compiled by make ptx.
//
//go:embed kernels.ptx
var PTX []byte

// Register gives a simulator a Go stand-in for each kernel.
func Register(sim *cudatest.Simulator) {
	sim.Kernel("add", func(l *cudatest.Launch) {
		n := min(int(cudatest.Param[int32](l, 3)), l.Grid[0]*l.Block[0])
		a, b, sum := cudatest.Read[float32](l, 0, n), cudatest.Read[float32](l, 1, n), cudatest.Write[float32](l, 2, n)
		for i := range sum {
			sum[i] = a[i] + b[i]
		}
	})
	sim.Kernel("twice", func(l *cudatest.Launch) {
		n := min(int(cudatest.Param[int32](l, 2)), l.Grid[0]*l.Block[0])
		in, out := cudatest.Read[int32](l, 0, n), cudatest.Write[int32](l, 1, n)
		for i := range out {
			out[i] = 2 * in[i]
		}
	})
}
