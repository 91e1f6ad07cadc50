package gpuimage_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/highlevel/internal/gpuimage"
	"github.com/cubind/cubind/nvrtc"
)

func TestKernelsAreReadFromPTX(t *testing.T) {
	assert.Equal(t, map[string]gpuimage.Kernel{
		"mixed": {Params: []gpuimage.ParamKind{gpuimage.Integer, gpuimage.Float, gpuimage.Unknown, gpuimage.Unknown, gpuimage.Integer}},
		"none":  {},
		"bare":  {},
	}, gpuimage.Kernels(`
		.file 1 "a .entry quoted() {.cu"
		// .entry commented() {}
		.extern .entry declared(.param .u32 a);
		.func (.param .b32 r) helper(.param .f32 x) { { ret; } }
		.visible .entry mixed(.param .u64 .ptr .align 1 a, /* , */ .param .f64 b,
			.param .align 4 .u8 c[8], .param .b32 d, .param .s16 e) .maxntid 1, 1, 1 { ret; }
		.entry none() { ret; }
		.entry bare { ret; }`))
}

func TestOnlyAKernelThatSyncsItsGridIsSaidTo(t *testing.T) {
	withEachCompiler(t, func(t *testing.T) {
		archs, err := nvrtc.Archs()
		require.NoError(t, err)
		oldest := "-arch=" + strings.Replace(archs[0], "sm", "compute", 1)
		if archs[0] < "sm_60" { // it has no grid.sync()
			oldest = "-arch=compute_60"
		}
		for _, flags := range [][]string{{oldest}, {oldest, "-G"}, {"-arch=compute_90"}, {"-arch=compute_90", "-G"}} {
			ptx, err := nvrtc.Compile(`
				#include <cooperative_groups.h>
				using namespace cooperative_groups;
				__device__ __noinline__ void wait() { this_grid().sync(); }
				extern "C" {
				__global__ void direct() { this_grid().sync(); }
				__global__ void indirect() { wait(); }
				__global__ void ranks(int *out) { *out = this_grid().thread_rank(); }
				__global__ void checks(int *out) { if (*out) __trap(); *out = this_grid().is_valid(); }
				__global__ void phases(int *x, int n) { if (threadIdx.x < n) x[0]++; this_grid().sync(); if (n) x[1]++; this_grid().sync(); }
				__global__ void loop(int *x, int n) { for (int i = 0; i < n; i++) { x[i]++; this_grid().sync(); } }
				__global__ void optional(int *x, int n) { x[0]++; if (n) this_grid().sync(); x[1]++; }
				__global__ void block() { this_thread_block().sync(); }
				}`, nvrtc.Options{Flags: flags})
			require.NoError(t, err)
			syncs := map[string]bool{}
			for name, kernel := range gpuimage.Kernels(string(ptx)) {
				syncs[name] = kernel.SyncsGrid
				assert.Equal(t, name == "optional", kernel.MaySkipSync, "%s %s", name, flags)
			}
			assert.Equal(t, map[string]bool{
				"direct": true, "indirect": true, "phases": true, "loop": true, "optional": true, "ranks": false, "checks": false, "block": false,
			}, syncs, flags)
		}
	})
}

func TestPTXIsOfferedAsNoLaterThanTheDriver(t *testing.T) {
	for _, c := range []struct {
		declared string
		driver   int
		want     string
	}{{"9.2", 13000, "9.0"}, {"9.2", 12040, "8.4"}, {"9.0", 12060, "8.5"}, {"9.0", 12080, "8.7"}, {"8.4", 13020, "8.4"}, {"9.2", 13020, "9.2"}} {
		assert.Equal(t, "//\n.version "+c.want+"\n.target sm_75", string(gpuimage.ForDriver([]byte("//\n.version "+c.declared+"\n.target sm_75"), c.driver)))
	}
}
