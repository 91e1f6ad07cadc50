// Runtimeapi adds two vectors through the generated runtime bindings, with a
// kernel that NVRTC compiles for the GPU at hand.
package main

import (
	"errors"
	"fmt"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudart"
	"github.com/cubind/cubind/examples/internal/example"
	"github.com/cubind/cubind/examples/internal/kernels"
	"github.com/cubind/cubind/nvrtc"
)

func main() { example.Main("Adds two vectors through cudart, with a kernel that nvrtc compiles.", run) }

func run(n int) error {
	if example.Simulated() {
		return fmt.Errorf("%w: the simulator stands in for the driver, not for the runtime", example.ErrWaived)
	}
	prop, err := cudart.GetDeviceProperties(0)
	if err != nil {
		return err
	}
	arch := fmt.Sprintf("sm_%d%d", prop.Major, prop.Minor)
	cubin, err := nvrtc.Compile(kernels.Source, nvrtc.Options{Arch: arch})
	if err != nil {
		return err
	}
	fmt.Printf("compiled %d bytes for %s (%s)\n", len(cubin), cubind.Text(prop.Name[:]), arch)

	a, b := example.Vectors(n)
	sum := make([]float32, n)
	if err := cudart.WithDevice(0, func() error { return add(cubin, a, b, sum) }); err != nil {
		return err
	}
	return example.CheckSum(a, b, sum)
}

func add(cubin []byte, a, b, sum []float32) (err error) {
	library, err := cudart.LibraryLoadData(cubin, nil, nil, nil, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cudart.LibraryUnload(library)) }()
	kernel, err := cudart.LibraryGetKernel(library, "add")
	if err != nil {
		return err
	}

	var gpu [3]cudart.DevicePtr
	for i, host := range [][]float32{a, b, sum} {
		if gpu[i], err = cudart.Malloc(uint64(4 * len(host))); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, cudart.Free(gpu[i])) }()
		if err := cudart.MemcpyHtoD(gpu[i], cubind.Bytes(host)); err != nil {
			return err
		}
	}

	n := int32(len(a))
	block := cudart.Dim3{X: 256, Y: 1, Z: 1}
	grid := cudart.Dim3{X: (uint32(n) + block.X - 1) / block.X, Y: 1, Z: 1}
	args := []cubind.Arg{cubind.ArgOf(&gpu[0]), cubind.ArgOf(&gpu[1]), cubind.ArgOf(&gpu[2]), cubind.ArgOf(&n)}
	if err := cudart.LaunchKernel(kernel, grid, block, args, 0, 0); err != nil {
		return err
	}
	return cudart.MemcpyDtoH(cubind.Bytes(sum), gpu[2])
}
