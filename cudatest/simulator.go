package cudatest

import (
	"errors"
	"fmt"
	"os"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest/internal/sim"
)

// TB is the part of testing.TB that this package uses. It keeps package testing
// out of programs that simulate.
type TB interface {
	Helper()
	Cleanup(func())
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Simulator stands in for the CUDA driver. It is safe for concurrent use.
type Simulator struct{ driver sim.Driver }

// Simulate runs a simulator until the test ends, and then fails the test for each
// leak and each fault. It skips the test on a platform that has no simulator.
func Simulate(t TB, m Machine) *Simulator {
	t.Helper()
	s, err := Start(m)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skipf("%v", err)
	}
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() {
		t.Helper()
		if err := s.Close(); err != nil {
			t.Errorf("%v", err)
		}
	})
	return s
}

// Start runs a simulator until Close, for a program or a child process. As with
// the real driver, [cudadrv.Init] comes first, and a list of ordinals in
// CUDA_VISIBLE_DEVICES hides and reorders devices. On a platform that has no
// simulator the error matches [errors.ErrUnsupported].
func Start(m Machine) (*Simulator, error) {
	config, err := m.config()
	if err != nil {
		return nil, fmt.Errorf("cudatest: bad Machine: %w", err)
	}
	driver, err := sim.Start(config)
	if err != nil {
		return nil, fmt.Errorf("cudatest: %w", err)
	}
	return &Simulator{driver}, nil
}

// Close finishes queued work and puts the real driver back. It stops a kernel that
// is still running after 10 seconds, which is a fault. Its error lists the
// faults that [Simulator.Faults] has not taken, and the leaks. After a kernel has
// crashed nothing can be released, so nothing counts as a leak. A second Close
// does nothing.
func (s *Simulator) Close() error {
	if err := s.driver.Close(); err != nil {
		return fmt.Errorf("cudatest: %w", err)
	}
	return nil
}

// Faults takes the undefined behaviour recorded so far, so that a test can expect
// it. Queued work is checked when it runs, so wait for it first.
func (s *Simulator) Faults() []error { return s.driver.Faults() }

// Live describes each resource that has yet to be released, in sorted lines.
func (s *Simulator) Live() []string { return s.driver.Live() }

// Calls counts the calls of a C symbol so far, failed ones too. A version suffix
// such as _v2 makes no difference. The symbol "" counts all calls.
func (s *Simulator) Calls(symbol string) int { return s.driver.Calls(symbol) }

// RequireGPU initializes the real driver, or skips the test if there is no GPU. If
// CUBIND_TEST_REQUIRE_GPU is set, it fails the test instead.
func RequireGPU(t TB) {
	t.Helper()
	if sim.Running() {
		t.Fatalf("cudatest: a simulator is running, so the real GPU is out of reach")
	}
	switch err := cudadrv.Init(0); {
	case err == nil:
	case os.Getenv("CUBIND_TEST_REQUIRE_GPU") != "":
		t.Fatalf("no GPU, and CUBIND_TEST_REQUIRE_GPU is set: %v", err)
	default:
		t.Skipf("no GPU: %.80v", err)
	}
}
