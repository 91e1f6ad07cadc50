//go:build linux && (amd64 || arm64)

package cudatest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
)

// addOnGPU stands for the code under test.
func addOnGPU(values []int32, amount int32) error {
	ctx := context.Background()
	dev, err := highlevel.Open(0)
	if err != nil {
		return err
	}
	defer dev.Close()
	module, err1 := dev.LoadModule(kernels)
	defer module.Close()
	stream, err2 := dev.NewStream()
	defer stream.Close()
	x, err3 := highlevel.Alloc[int32](dev, len(values))
	defer x.Close()
	add, err4 := module.Kernel("add")
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	return errors.Join(x.Upload(ctx, values), add.Launch(stream, highlevel.Cover(x.Len(), 256), x, amount, int32(x.Len())), x.Download(ctx, values))
}

func TestAdd(t *testing.T) {
	cudatest.Simulate(t, cudatest.GPUs(1))
	dev, err := highlevel.Open(0)
	require.NoError(t, err)
	defer dev.Close()
	module, err := dev.LoadModule(kernels) // the PTX, from go:embed
	require.NoError(t, err)
	defer module.Close()
	add, err := module.Kernel("add")
	require.NoError(t, err)
	stream, err := dev.NewStream()
	require.NoError(t, err)
	defer stream.Close()
	x, err := highlevel.Alloc[int32](dev, 3)
	require.NoError(t, err)
	defer x.Close()

	values := []int32{1, 2, 3}
	require.NoError(t, x.Upload(t.Context(), values))
	require.NoError(t, add.Launch(stream, highlevel.Cover(3, 256), x, int32(10), int32(3)))
	require.NoError(t, x.Download(t.Context(), values))
	require.Equal(t, []int32{11, 12, 13}, values)
}

func TestAddWithAStandIn(t *testing.T) {
	sim, launches := cudatest.Simulate(t, cudatest.GPUs(1)), 0
	sim.Kernel("add", func(l *cudatest.Launch) {
		amount, n := cudatest.Param[int32](l, 1), cudatest.Param[int32](l, 2)
		values := cudatest.Write[int32](l, 0, int(n))
		for i := range values {
			values[i] += amount
		}
		launches++
	})

	values := []int32{1, 2, 3}
	require.NoError(t, addOnGPU(values, 10))
	require.Equal(t, []int32{11, 12, 13}, values, "the PTX must not run as well")
	require.Equal(t, 1, launches)
}

func TestAddWhenTheDriverFails(t *testing.T) {
	sim := cudatest.Simulate(t, cudatest.GPUs(1))

	sim.FailNamed("cuMemAlloc", 1, cudadrv.ErrOutOfMemory)
	require.ErrorIs(t, addOnGPU([]int32{1}, 10), cudadrv.ErrOutOfMemory)

	sim.Sweep(t, func() error { return addOnGPU([]int32{1}, 10) })
}

func ExampleStart() {
	machine := cudatest.Islands(2, 2)
	machine.Devices[3] = cudatest.Device{Memory: 1 << 30, Without: cudatest.VMM | cudatest.Pools}
	machine.DriverVersion = 12040

	sim, err := cudatest.Start(machine)
	if err != nil {
		log.Fatal(err)
	}
	values := []int32{1, 2, 3}
	fmt.Println(addOnGPU(values, 20), values)
	fmt.Println(sim.Close())
	// Output:
	// <nil> [21 22 23]
	// <nil>
}
