package testkernels

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/cubind/cubind/cudatest"
)

// Register gives a simulator stand-ins for the kernels sleep and gate. The real ones spin,
// and would take a core from the test whose timing they control.
func Register(sim *cudatest.Simulator) {
	sim.Kernel("sleep", func(l *cudatest.Launch) { time.Sleep(cudatest.Param[time.Duration](l, 0)) })
	sim.Kernel("gate", func(l *cudatest.Launch) {
		open := &cudatest.Read[int32](l, 0, 1)[0]
		for end := time.Now().Add(20 * time.Second); atomic.LoadInt32(open) == 0 && time.Now().Before(end); {
			time.Sleep(time.Millisecond)
		}
	})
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
