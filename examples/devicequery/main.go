// Devicequery prints the driver and its GPUs.
package main

import (
	"errors"
	"fmt"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/examples/internal/example"
)

func main() { example.Main("Prints the driver and its GPUs.", run) }

func run(int) error {
	if err := cudadrv.Init(0); err != nil {
		return err
	}
	path, err1 := cudadrv.LibraryPath()
	version, err2 := cudadrv.DriverGetVersion()
	count, err3 := cudadrv.DeviceGetCount()
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	fmt.Printf("driver: CUDA %d.%d, %s\n", version/1000, version%1000/10, path)
	for ordinal := range count {
		dev, err := cudadrv.DeviceGet(ordinal)
		if err != nil {
			return err
		}
		name, err1 := cudadrv.DeviceGetName(dev)
		memory, err2 := cudadrv.DeviceTotalMem(dev)
		major, err3 := cudadrv.DeviceGetAttribute(cudadrv.DeviceAttributeComputeCapabilityMajor, dev)
		minor, err4 := cudadrv.DeviceGetAttribute(cudadrv.DeviceAttributeComputeCapabilityMinor, dev)
		if err := errors.Join(err1, err2, err3, err4); err != nil {
			return err
		}
		fmt.Printf("GPU %d: %s, %d MiB, compute capability %d.%d\n", ordinal, name, memory>>20, major, minor)
	}
	return nil
}
