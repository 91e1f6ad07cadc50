package highlevel_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/highlevel"
	"github.com/cubind/cubind/internal/testenv"
	typed "github.com/cubind/cubind/internal/testenv/typedkernels"
	"github.com/cubind/cubind/nvrtc"
)

func ExampleKernel_Suggest() {
	gpus, stop := twoGPUs()
	defer stop()
	dev := gpus[0]
	k, err := typed.LoadLaunches(dev)
	check(err)
	defer k.Close()

	config, err := k.Kernels.Rounds.Suggest(0) // the largest grid that can call grid.sync()
	check(err)
	values, err := highlevel.Alloc[uint32](dev, config.Grid.X)
	check(err)
	defer values.Close()
	fmt.Println(config.Grid.X, "blocks of", config.Block.X)
	// Output: 264 blocks of 1024
}

// It is no Example, since it needs NVRTC.
func TestATemplateIsCompiledAndLaunched(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		if _, err := nvrtc.LibraryPath(); err != nil {
			testenv.Missing(t, "NVRTC", "run make toolkits")
		}
		ctx, dev := context.Background(), r.Device
		output, err := nvrtc.CompileContext(ctx, `
			#include <cuda_fp16.h>
			template <class T> __global__ void twice(T *x) { x[threadIdx.x] += x[threadIdx.x]; }`,
			nvrtc.Options{Arch: dev.Properties().Arch(), Symbols: []string{"twice<__half>"}})
		check(err)
		module, err := dev.LoadModule(output.Image)
		check(err)
		defer module.Close()
		twice, err := module.Kernel(output.Symbols["twice<__half>"])
		check(err)

		x := holding(r, cubind.NewFloat16(1.25))
		check(twice.Launch(r.stream, one, x))
		assert.EqualValues(t, 2.5, download(t, x)[0].Float32())
	})
}
