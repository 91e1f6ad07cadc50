// Driverapi adds two vectors through the generated driver bindings.
package main

import (
	"errors"
	"runtime"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/examples/internal/example"
	"github.com/cubind/cubind/examples/internal/kernels"
)

func main() { example.Main("Adds two vectors through cudadrv, with embedded PTX.", run) }

func run(n int) (err error) {
	// The current context belongs to the thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cudadrv.Init(0); err != nil {
		return err
	}
	dev, err := cudadrv.DeviceGet(0)
	if err != nil {
		return err
	}
	ctx, err := cudadrv.DevicePrimaryCtxRetain(dev)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cudadrv.DevicePrimaryCtxRelease(dev)) }()
	if err := cudadrv.CtxSetCurrent(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cudadrv.CtxSetCurrent(0)) }()
	a, b := example.Vectors(n)
	sum := make([]float32, n)
	if err := add(a, b, sum); err != nil {
		return err
	}
	return example.CheckSum(a, b, sum)
}

func add(a, b, sum []float32) (err error) {
	module, err := cudadrv.ModuleLoadData(kernels.PTX)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cudadrv.ModuleUnload(module)) }()
	kernel, err := cudadrv.ModuleGetFunction(module, "add")
	if err != nil {
		return err
	}

	var gpu [3]cudadrv.DevicePtr
	for i, host := range [][]float32{a, b, sum} {
		if gpu[i], err = cudadrv.MemAlloc(uint64(4 * len(host))); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, cudadrv.MemFree(gpu[i])) }()
		if err := cudadrv.MemcpyHtoD(gpu[i], cubind.Bytes(host)); err != nil {
			return err
		}
	}

	const block = 256
	n := int32(len(a))
	args := []cubind.Arg{cubind.ArgOf(&gpu[0]), cubind.ArgOf(&gpu[1]), cubind.ArgOf(&gpu[2]), cubind.ArgOf(&n)}
	if err := cudadrv.LaunchKernel(kernel, uint32(n+block-1)/block, 1, 1, block, 1, 1, 0, 0, args, nil); err != nil {
		return err
	}
	return cudadrv.MemcpyDtoH(cubind.Bytes(sum), gpu[2])
}
