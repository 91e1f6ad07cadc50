//go:build linux && (amd64 || arm64)

package nvrtc_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/internal/ffi"
	"github.com/cubind/cubind/internal/testenv"
	"github.com/cubind/cubind/nvrtc"
)

const source = `#include "factor.h"
extern "C" __global__ void scale(int *x) { *x *= FACTOR + EXTRA; }`

func TestTheRealCompilerAnswers(t *testing.T) {
	for version, major := range map[string]int32{testenv.Pinned(t): 13, "12.4": 12} {
		t.Run("CUDA"+version, func(t *testing.T) {
			if !testenv.Isolated(t, func() []string {
				return []string{"CUBIND_NVRTC_LIBRARY=" + testenv.Toolkit(t, version) + "/lib/libnvrtc.so"}
			}) {
				return
			}
			got, _, err := nvrtc.Version()
			require.NoError(t, err)
			assert.Equal(t, major, got)
			path, err := nvrtc.LibraryPath()
			require.NoError(t, err)
			assert.Equal(t, os.Getenv("CUBIND_NVRTC_LIBRARY"), path)
			name, err := nvrtc.GetErrorString(nvrtc.ErrCompilation)
			require.NoError(t, err)
			assert.Equal(t, nvrtc.ErrCompilation.String(), name)
			archs, err := nvrtc.GetSupportedArchs()
			require.NoError(t, err)
			assert.Contains(t, archs, int32(90))
			checkCompile(t)
			if major > 12 {
				checkCancel(t)
			}
		})
	}
}

func checkCompile(t *testing.T) {
	t.Helper()
	options := nvrtc.Options{Name: "scale.cu", Headers: map[string]string{"factor.h": "#define FACTOR 1230"}, Flags: []string{"-DEXTRA=4"}}
	ptx, err := nvrtc.Compile(source, options)
	require.NoError(t, err)
	assert.Contains(t, string(ptx), ", 1234;")
	assert.NotContains(t, ptx, byte(0))

	options.Arch = "sm_90"
	cubin, err := nvrtc.Compile(source, options)
	require.NoError(t, err)
	assert.Equal(t, "\x7fELF", string(cubin[:4]))

	_, err = nvrtc.Compile(source+"\nnonsense here;", options)
	var failure *nvrtc.CompileError
	require.ErrorAs(t, err, &failure)
	require.ErrorIs(t, err, nvrtc.ErrCompilation)
	assert.Contains(t, failure.Log, "scale.cu(3)")
	require.ErrorContains(t, err, "nonsense")

	_, err = nvrtc.Compile(source, nvrtc.Options{Arch: "sm_1"})
	require.ErrorIs(t, err, nvrtc.ErrInvalidOption)
	_, err = nvrtc.Compile("int a;\x00int b;", options)
	require.ErrorContains(t, err, "has a NUL at byte 6")
}

func checkCancel(t *testing.T) {
	t.Helper()
	program, err := nvrtc.CreateProgram("__global__ void k() {}", "k.cu", nil, nil)
	require.NoError(t, err)
	require.NoError(t, nvrtc.SetFlowCallback(program, func() int32 { return 1 }))
	require.ErrorIs(t, nvrtc.CompileProgram(program, nil), nvrtc.ErrCancelled)
	require.NoError(t, nvrtc.DestroyProgram(program))
	assert.Zero(t, ffi.LiveCallbacks())
}
