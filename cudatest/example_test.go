//go:build linux && (amd64 || arm64)

package cudatest_test

import (
	"errors"
	"fmt"
	"log"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
)

// addOnGPU stands for the code under test.
func addOnGPU(values []int32, amount int32) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cudadrv.Init(0); err != nil {
		return err
	}
	ctx, err := cudadrv.DevicePrimaryCtxRetain(0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cudadrv.CtxSetCurrent(0), cudadrv.DevicePrimaryCtxRelease(0)) }()
	if err := cudadrv.CtxSetCurrent(ctx); err != nil {
		return err
	}
	module, err := cudadrv.ModuleLoadData(kernels)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cudadrv.ModuleUnload(module)) }()
	add, err := cudadrv.ModuleGetFunction(module, "add")
	if err != nil {
		return err
	}
	memory, err := cudadrv.MemAlloc(4 * uint64(len(values)))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cudadrv.CtxSynchronize(), cudadrv.MemFree(memory)) }()
	if err := cudadrv.MemcpyHtoD(memory, cubind.Bytes(values)); err != nil {
		return err
	}
	n := int32(len(values))
	args := []cubind.Arg{cubind.ArgOf(&memory), cubind.ArgOf(&amount), cubind.ArgOf(&n)}
	if err := cudadrv.LaunchKernel(add, uint32(n+255)/256, 1, 1, 256, 1, 1, 0, 0, args, nil); err != nil {
		return err
	}
	return cudadrv.MemcpyDtoH(cubind.Bytes(values), memory)
}

// add stands in for: __global__ void add(int *values, int amount, int n)
func add(l *cudatest.Launch) {
	amount, n := cudatest.Param[int32](l, 1), cudatest.Param[int32](l, 2)
	values := cudatest.Write[int32](l, 0, int(n))
	for i := range values {
		values[i] += amount
	}
}

func TestAdd(t *testing.T) {
	sim := cudatest.Simulate(t, cudatest.GPUs(2))
	sim.Kernel("add", add)

	values := []int32{1, 2, 3}
	require.NoError(t, addOnGPU(values, 10))
	require.Equal(t, []int32{11, 12, 13}, values)
}

func TestAddWhenTheDriverFails(t *testing.T) {
	sim := cudatest.Simulate(t, cudatest.GPUs(1))
	sim.Kernel("add", add)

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
	sim.Kernel("add", add)
	values := []int32{1, 2, 3}
	fmt.Println(addOnGPU(values, 20), values)
	fmt.Println(sim.Close())
	// Output:
	// <nil> [21 22 23]
	// <nil>
}
