// Hostmem registers a Go slice, lets a kernel change it in place, and classifies memory.
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/cubind/cubind/examples/internal/example"
	"github.com/cubind/cubind/examples/internal/kernels"
	"github.com/cubind/cubind/highlevel"
)

func main() {
	example.Main("Registers a Go slice, lets a kernel change it in place, and classifies memory.", run)
}

func run(n int) error {
	dev, err := highlevel.Open(0)
	if err != nil {
		return err
	}
	defer dev.Close()
	fmt.Printf("capabilities: %+v\n", dev.Properties().Can)
	k, err := kernels.LoadKernels(dev)
	if err != nil {
		return err
	}
	defer k.Close()
	stream, err := dev.NewStream()
	if err != nil {
		return err
	}
	defer stream.Close()

	numbers := example.Numbers(n)
	if err := expect("a Go slice", numbers, highlevel.KindPageable); err != nil {
		return err
	}
	registered, err := highlevel.Register(dev, numbers, highlevel.RegisterOptions{})
	if err != nil {
		return err
	}
	defer registered.Close()
	// A range inside a registered one shares it, and closing that leaves the rest alone.
	inner, err := highlevel.Register(dev, numbers[n/2:], highlevel.RegisterOptions{})
	if err != nil {
		return err
	}
	return errors.Join(
		inner.Close(),
		expect("registered", numbers, highlevel.KindPinned),
		k.Twice(stream, highlevel.Cover(n, 256), registered.View, registered.View, int32(n)),
		stream.Wait(context.Background()),
		example.CheckMultiples(numbers, 2),
		registered.Close(),
		expect("after Close", numbers, highlevel.KindPageable),
	)
}

func expect(what string, numbers []int32, want highlevel.Kind) error {
	info, err := highlevel.ClassifySlice(numbers)
	if err != nil {
		return err
	}
	fmt.Printf("%s: %v, in an extent of %d bytes\n", what, info.Kind, info.Size)
	if info.Kind != want {
		return fmt.Errorf("%s should be %v", what, want)
	}
	return nil
}
