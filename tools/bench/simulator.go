//go:build cgo && linux

package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"

	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
)

//go:embed product.ptx
var productPTX []byte

const side = 256

// plainProduct is the textbook's three loops.
func plainProduct(a, b, c []float32) {
	for i := range side {
		for j := range side {
			var sum float32
			for k := range side {
				sum += a[i*side+k] * b[k*side+j]
			}
			c[i*side+j] = sum
		}
	}
}

// rowProduct has the same loops in the order that suits a CPU best.
func rowProduct(a, b, c []float32) {
	for i := range side {
		row := c[i*side:][:side]
		clear(row)
		for k, factor := range a[i*side:][:side] {
			for j, x := range b[k*side:][:side] {
				row[j] += factor * x
			}
		}
	}
}

// onOneCore runs a contender with GOMAXPROCS at 1.
func onOneCore(run func(int) error) func(int) error {
	return func(n int) error {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
		return run(n)
	}
}

// simulatorRow measures the PTX interpreter. No device of the real driver may be open.
func simulatorRow(ctx context.Context, t *table) (err error) {
	sim, err := cudatest.Start(cudatest.GPUs(1))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sim.Close()) }()
	dev, err := highlevel.Open(0)
	if err != nil {
		return err
	}
	defer dev.Close()
	module, err1 := dev.LoadModule(productPTX)
	defer module.Close()
	kernel, err2 := module.Kernel("product")
	stream, err3 := dev.NewStream()
	defer stream.Close()
	const size = side * side
	matrices, err4 := highlevel.Alloc[float32](dev, 3*size)
	defer matrices.Close()
	// Small whole numbers make every sum exact, whether or not it is fused.
	host := make([]float32, 3*size)
	for i := range host {
		host[i] = float32(1 + rand.IntN(100))
	}
	if err := errors.Join(err1, err2, err3, err4, matrices.Upload(ctx, host)); err != nil {
		return err
	}

	config := highlevel.LaunchConfig{Grid: highlevel.Dim3{X: side / 16, Y: side / 16}, Block: highlevel.Dim3{X: 16, Y: 16}}
	interpret := repeat(func() error {
		err := kernel.Launch(stream, config, matrices.Slice(0, size), matrices.Slice(size, 2*size), matrices.Slice(2*size, 3*size), int32(side))
		return errors.Join(err, stream.Wait(ctx))
	})
	inGo := func(product func(a, b, c []float32)) func(int) error {
		return onOneCore(repeat(func() error {
			product(host, host[size:], host[2*size:])
			return nil
		}))
	}
	return t.add(row{
		name: "simulated 256×256×256 product, one core", n: 1, maxCost: 30,
		cubind:   contender{run: onOneCore(interpret)},
		baseline: contender{name: "Go loop", run: inGo(plainProduct)},
		others: []contender{
			{name: "Go loop along rows", run: inGo(rowProduct)},
			{name: fmt.Sprintf("simulated on %d cores", runtime.GOMAXPROCS(0)), run: interpret},
		},
		verify: func() error {
			got := make([]float32, len(host))
			if err := matrices.Download(ctx, got); err != nil || slices.Equal(got, host) {
				return err
			}
			return errors.New("the product is wrong")
		},
	})
}
