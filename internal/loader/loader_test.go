//go:build linux && (amd64 || arm64)

package loader

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/internal/testenv"
)

// soname belongs to no real library, so that the tests hold on a GPU host too.
const soname = "libcubindtest.so.1"

func versioned(t *testing.T, symbol string, version int) string {
	t.Helper()
	return testenv.Library(t, soname, fmt.Sprintf("int %s(int *v) { *v = %d; return 0; }", symbol, version))
}

func driverIn(folders ...string) *spec {
	s := Driver.spec
	s.sonames, s.folders = []string{soname}, func(func(string) string) []string { return folders }
	return &s
}

func env(pairs ...string) func(string) string {
	return func(key string) string {
		for i := 0; i < len(pairs); i += 2 {
			if pairs[i] == key {
				return pairs[i+1]
			}
		}
		return ""
	}
}

func TestFindsTheSonameOnTheSearchPath(t *testing.T) {
	if !testenv.Isolated(t, func() []string {
		return []string{"LD_LIBRARY_PATH=" + filepath.Dir(versioned(t, "cuDriverGetVersion", 12040))}
	}) {
		return
	}
	source, err := driverIn().open(env())
	require.NoError(t, err)
	assert.Equal(t, "12.4", source.Version)
	assert.True(t, filepath.IsAbs(source.Path), source.Path)
}

func TestFindsTheDriverInAFallbackFolder(t *testing.T) {
	path := versioned(t, "cuDriverGetVersion", 13000)
	source, err := driverIn(t.TempDir(), filepath.Dir(path)).open(env())
	require.NoError(t, err)
	assert.Equal(t, path, source.Path)
	assert.Contains(t, Driver.spec.candidates(env()), "/usr/lib/wsl/lib/libcuda.so.1")
}

func TestAFailureListsEveryCandidateAndItsReason(t *testing.T) {
	whole := testenv.ReadFile(t, versioned(t, "cuDriverGetVersion", 13000))
	empty, text, cut, pipe := t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()
	testenv.WriteFile(t, filepath.Join(text, soname), "INPUT(libcuda.so)")
	testenv.WriteFile(t, filepath.Join(cut, soname), string(whole[:4200]))
	require.NoError(t, syscall.Mkfifo(filepath.Join(pipe, soname), 0o600))

	_, err := driverIn(empty, text, cut, pipe).open(env())
	var failure *cubind.LoadError
	require.ErrorAs(t, err, &failure)
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.Len(t, failure.Candidates, 5)
	for i, reason := range []string{"cannot open shared object", "no such file", "not a whole", "not a whole", "not a regular file"} {
		require.ErrorContains(t, failure.Candidates[i].Err, reason)
		require.ErrorContains(t, err, failure.Candidates[i].Path)
	}
	assert.ErrorContains(t, err, "install the NVIDIA driver")
}

func TestANamedFileIsTheOnlyCandidate(t *testing.T) {
	good := filepath.Dir(versioned(t, "cuDriverGetVersion", 13000))
	_, err := driverIn(good).open(env("CUBIND_DRIVER_LIBRARY", "/absent/libcuda.so"))
	var failure *cubind.LoadError
	require.ErrorAs(t, err, &failure)
	assert.Len(t, failure.Candidates, 1)
	assert.ErrorContains(t, err, "correct CUBIND_DRIVER_LIBRARY")
}

func TestSearchesToolkitsAndWheelsButNeverTheWorkingDirectory(t *testing.T) {
	venv := t.TempDir()
	testenv.WriteFile(t, filepath.Join(venv, "lib/python3.12/site-packages/x"), "")
	names := Runtime(13).spec.candidates(env("CUDA_HOME", ".", "CUDA_PATH", "/toolkit", "CONDA_PREFIX", "env", "VIRTUAL_ENV", venv))
	assert.Equal(t, "libcudart.so.13", names[0])
	assert.Contains(t, names, "/toolkit/lib64/libcudart.so.13")
	assert.Contains(t, names, venv+"/lib/python3.12/site-packages/nvidia/cu13/lib/libcudart.so.13")
	for _, name := range names[1:] {
		assert.True(t, strings.HasPrefix(name, "/"), name)
	}
}

func TestRefusesARuntimeOfAnUnknownLayout(t *testing.T) {
	for reason, path := range map[string]string{
		"it is version 12.9": versioned(t, "cudaRuntimeGetVersion", 12090),
		"it is version 14.0": versioned(t, "cudaRuntimeGetVersion", 14000),
		"does not report":    versioned(t, "other", 13000),
	} {
		_, err := Runtime(13).spec.open(env("CUBIND_RUNTIME_LIBRARY", path))
		require.ErrorContains(t, err, reason)
		require.ErrorContains(t, err, path)
	}
}

func TestLoadsOnceAndAMissingSymbolFailsAlone(t *testing.T) {
	path := versioned(t, "cuDriverGetVersion", 12040)
	library := &Library{spec: *driverIn(filepath.Dir(path))}
	var wg sync.WaitGroup
	var cache atomic.Uintptr
	for range 32 {
		wg.Go(func() {
			_, err := library.Resolve("cuNew", "13.2", new(atomic.Uintptr))
			assert.EqualError(t, err, "cuNew: not in "+path+" (CUDA 12.4); it needs CUDA 13.2 or later: update the NVIDIA driver")
			_, err = library.Resolve("cuDriverGetVersion", "", &cache)
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	assert.Len(t, library.resolved, 1)

	restore := library.Use(&Source{Lookup: func(string) uintptr { return 7 }})
	assert.Zero(t, cache.Load(), "another source must not be called at the old addresses")
	restore()
	got, err := library.Path()
	require.NoError(t, err)
	assert.Equal(t, path, got)
}
