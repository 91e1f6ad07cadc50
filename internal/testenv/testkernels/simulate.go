package testkernels

import (
	"testing"
	"time"

	"github.com/cubind/cubind/cudatest"
)

// Register gives a simulator a stand-in for the kernel sleep. The real one spins, and
// would take a core from the test whose timing it controls.
func Register(sim *cudatest.Simulator) {
	sim.Kernel("sleep", func(l *cudatest.Launch) { time.Sleep(cudatest.Param[time.Duration](l, 0)) })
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
