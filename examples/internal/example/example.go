// Package example is the frame around every example: its flags, its verdict and
// its exit status.
package example

import (
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudart"
	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
)

// ErrWaived marks an error that means "this machine cannot run the example".
var ErrWaived = errors.New("this machine cannot run the example")

const (
	// maxElements keeps an element count within a kernel's int, with room to spare.
	maxElements  = 1 << 30
	maxSimulated = 32
)

// TakesArgument lets arguments follow the flags. Set it before Main.
var TakesArgument bool

var simulated int

// Simulated reports whether the GPUs are simulated.
func Simulated() bool { return simulated > 0 }

// Main parses the flags, runs the example with its element count, and exits: 0
// after PASSED, 77 if the machine cannot run it, 2 for bad flags, otherwise 1.
func Main(about string, run func(n int) error) {
	n := flag.Int("n", 1<<20, "the number of elements")
	flag.IntVar(&simulated, "simulate", 0, "run on this many simulated GPUs")
	flag.Usage = func() {
		fmt.Fprintf(flag.CommandLine.Output(), "%s\n\nFlags:\n", about)
		flag.PrintDefaults()
	}
	flag.Parse()
	if *n < 1 || *n > maxElements || simulated < 0 || simulated > maxSimulated || flag.NArg() > 0 && !TakesArgument {
		fmt.Fprintf(os.Stderr, "-n must be from 1 to %d, -simulate from 0 to %d, and only flags may be given\n", maxElements, maxSimulated)
		os.Exit(2)
	}
	switch err := onMachine(func() error { return run(*n) }); {
	case err == nil:
		fmt.Println("PASSED")
	case waived(err):
		fmt.Println("SKIPPED:", err)
		os.Exit(77)
	default:
		fmt.Println("FAILED:", err)
		os.Exit(1)
	}
}

// onMachine runs the example on the real GPUs, or on simulated ones, which also
// report leaks and undefined behaviour.
func onMachine(run func() error) error {
	if !Simulated() {
		return run()
	}
	sim, err := cudatest.Start(cudatest.GPUs(simulated))
	if err != nil {
		return err
	}
	err = run()
	if faults := sim.Close(); faults != nil {
		return fmt.Errorf("%w (the example returned: %s)", faults, fmt.Sprint(err))
	}
	return err
}

func waived(err error) bool {
	for _, reason := range []error{
		ErrWaived, errors.ErrUnsupported, highlevel.ErrNoPair, cudadrv.ErrNoDevice, cudadrv.ErrStubLibrary,
		cudart.ErrNoDevice, cudart.ErrStubLibrary, cudart.ErrInsufficientDriver,
	} {
		if errors.Is(err, reason) {
			return true
		}
	}
	_, noLibrary := errors.AsType[*cubind.LoadError](err)
	return noLibrary
}

// Vectors returns two inputs whose elements are not zero, and whose sums are exact.
func Vectors(n int) (a, b []float32) {
	a, b = make([]float32, n), make([]float32, n)
	for i := range n {
		a[i], b[i] = float32(i%(1<<22)+1), float32(i%1021+1)
	}
	return a, b
}

// CheckSum reports the first element of sum that is not a + b.
func CheckSum(a, b, sum []float32) error {
	for i := range a {
		if sum[i] != a[i]+b[i] {
			return fmt.Errorf("element %d is %v, want %v", i, sum[i], a[i]+b[i])
		}
	}
	fmt.Printf("checked %d sums\n", len(a))
	return nil
}

// Numbers returns n distinct values that are not zero.
func Numbers(n int) []int32 {
	numbers := make([]int32, n)
	for i := range numbers {
		numbers[i] = int32(i + 1)
	}
	return numbers
}

// CheckMultiples reports the first element that is not factor times that of [Numbers].
func CheckMultiples(got []int32, factor int32) error {
	for i, value := range got {
		if want := factor * int32(i+1); value != want {
			return fmt.Errorf("element %d is %d, want %d", i, value, want)
		}
	}
	return nil
}
