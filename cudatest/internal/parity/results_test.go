//go:build linux && (amd64 || arm64)

package parity

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"embed"
	"encoding/json"
	"flag"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind"
	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/internal/testenv"
)

var (
	//go:embed testdata
	testdata embed.FS

	recordTo = flag.String("record", "", "write the GPU's results to this `folder`")
	shown    = flag.Int("differences", 3, "how many differences to show for each kernel")
)

func read(t testing.TB, name string) []byte {
	t.Helper()
	data, err := testdata.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return data
}

// results is what a GPU gave, by the name of the kernel. An exact result is kept as a
// digest, and any other whole. A file of them is JSON, compressed with gzip.
type results struct {
	Format  int // 1
	GPU     string
	Kernels map[string][]byte
}

func digest(data []byte) []byte {
	sum := sha256.Sum256(data)
	return sum[:6]
}

func recorded(t *testing.T, name string) map[string][]byte {
	t.Helper()
	file, err := gzip.NewReader(bytes.NewReader(read(t, name+".results")))
	require.NoError(t, err)
	var r results
	require.NoError(t, json.NewDecoder(file).Decode(&r))
	require.Equal(t, 1, r.Format)
	return r.Kernels
}

func record(t *testing.T, name string, kernels map[string][]byte) {
	t.Helper()
	if *recordTo == "" {
		return
	}
	gpu, err := cu.DeviceGetName(0)
	require.NoError(t, err)
	var packed bytes.Buffer
	file := gzip.NewWriter(&packed)
	require.NoError(t, json.NewEncoder(file).Encode(results{1, gpu, kernels}))
	require.NoError(t, file.Close())
	testenv.WriteFile(t, filepath.Join(*recordTo, name+".results"), packed.String())
}

// simulate runs fn on a simulator that loads PTX of any version, and fails the test if it reports a fault.
func simulate(t *testing.T, fn func(*cudatest.Simulator)) {
	t.Helper()
	machine := cudatest.GPUs(1)
	machine.DriverVersion = 13020
	sim := cudatest.Simulate(t, machine)
	defer func() { require.NoError(t, sim.Close()) }()
	inContext(t, func() { fn(sim) })
}

// inContext runs fn with the first device's context current.
func inContext(t *testing.T, fn func()) {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	require.NoError(t, cu.Init(0))
	ctx, err := cu.DevicePrimaryCtxRetain(0)
	require.NoError(t, err)
	require.NoError(t, cu.CtxPushCurrent(ctx))
	fn()
	_, err = cu.CtxPopCurrent()
	require.NoError(t, err)
	require.NoError(t, cu.DevicePrimaryCtxRelease(0))
}

func load(t *testing.T, image []byte) cu.Module {
	t.Helper()
	var pinner runtime.Pinner
	defer pinner.Unpin()
	log := make([]byte, 4096)
	module, err := cu.ModuleLoadDataEx(image, []cu.JITOption{cu.JITErrorLogBuffer, cu.JITErrorLogBufferSizeBytes},
		[]uint64{uint64(cubind.Pin(&pinner, log)), uint64(len(log))})
	require.NoError(t, err, cubind.Text(log))
	return module
}

// shape is how a kernel is launched.
type shape struct {
	grid, block [3]uint32
	shared      uint32
}

func line(blocks, threads uint32) shape {
	return shape{grid: [3]uint32{blocks, 1, 1}, block: [3]uint32{threads, 1, 1}}
}

// execute launches a kernel with a pointer to a copy of each buffer, and then the extra
// arguments. It copies the buffers back, and returns the status of the run.
func execute(t *testing.T, module cu.Module, name string, s shape, buffers [][]byte, extra ...cubind.Arg) error {
	t.Helper()
	kernel, err := cu.ModuleGetFunction(module, name)
	require.NoError(t, err, name)
	pointers := make([]cu.DevicePtr, len(buffers))
	var args []cubind.Arg
	for i, buffer := range buffers {
		pointers[i], err = cu.MemAlloc(uint64(len(buffer)))
		require.NoError(t, err)
		require.NoError(t, cu.MemcpyHtoD(pointers[i], buffer))
		args = append(args, cubind.ArgOf(&pointers[i]))
	}
	err = cu.LaunchKernel(kernel, s.grid[0], s.grid[1], s.grid[2], s.block[0], s.block[1], s.block[2], s.shared, 0, append(args, extra...), nil)
	if crash := cu.CtxSynchronize(); crash != nil {
		return crash // after which nothing can be freed
	}
	for i, buffer := range buffers {
		require.NoError(t, cu.MemcpyDtoH(buffer, pointers[i]))
		require.NoError(t, cu.MemFree(pointers[i]))
	}
	return err
}
