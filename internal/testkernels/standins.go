package testkernels

import (
	"testing"
	"time"

	"github.com/cubind/cubind/cudatest"
)

// Register gives a simulator a stand-in for each kernel in [PTX].
func Register(sim *cudatest.Simulator) {
	sim.Kernel("add", func(l *cudatest.Launch) {
		values, amount := cudatest.Write[int32](l, 0, covered(l, 2)), cudatest.Param[int32](l, 1)
		for i := range values {
			values[i] += amount
		}
	})
	sim.Kernel("copy", func(l *cudatest.Launch) {
		n := covered(l, 2)
		copy(cudatest.Write[int32](l, 0, n), cudatest.Read[int32](l, 1, n))
	})
	sim.Kernel("store", func(l *cudatest.Launch) {
		cudatest.Write[int32](l, 0, 1)[0] = cudatest.Param[int32](l, 1)
	})
	sim.Kernel("mixed", func(l *cudatest.Launch) {
		first, m, scale := cudatest.Param[int8](l, 1), cudatest.Param[Mixed](l, 2), cudatest.Param[float32](l, 3)
		cudatest.Write[float64](l, 0, 1)[0] = float64(first) + 10*float64(m.Small) + m.Wide*float64(scale) + 1000*float64(m.Last)
	})
	sim.Kernel("shape", func(l *cudatest.Launch) {
		out := cudatest.Write[uint32](l, 0, 6)
		for i := range 3 {
			out[i], out[3+i] = uint32(l.Grid[i]), uint32(l.Block[i])
		}
	})
	sim.Kernel("shared", func(l *cudatest.Launch) {
		if n := int(cudatest.Param[int32](l, 1)); n < 1 || n > l.SharedBytes {
			panic("the kernel writes outside its dynamic shared memory")
		}
		cudatest.Write[int32](l, 0, 1)[0] = 7
	})
	sim.Kernel("sleep", func(l *cudatest.Launch) { time.Sleep(cudatest.Param[time.Duration](l, 0)) })
	sim.Kernel("nothing", func(*cudatest.Launch) {})
}

// covered returns how many of the elements that a parameter counts have a thread.
func covered(l *cudatest.Launch, param int) int {
	return max(0, min(int(cudatest.Param[int32](l, param)), l.Grid[0]*l.Block[0]))
}

// OnBoth runs a test on one simulated GPU, and then on the real one if there is one.
func OnBoth(t *testing.T, test func(t *testing.T)) {
	t.Helper()
	t.Run("simulator", func(t *testing.T) {
		Register(cudatest.Simulate(t, cudatest.GPUs(1)))
		test(t)
	})
	t.Run("gpu", func(t *testing.T) {
		cudatest.RequireGPU(t)
		test(t)
	})
}
