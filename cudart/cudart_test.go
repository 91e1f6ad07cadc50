//go:build linux && (amd64 || arm64)

package cudart_test

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudart"
	"github.com/cubind/cubind/internal/testenv"
)

func TestTheRealRuntimeAnswers(t *testing.T) {
	if !testenv.Isolated(t, func() []string {
		return []string{"CUBIND_RUNTIME_LIBRARY=" + filepath.Join(testenv.Toolkit(t, testenv.Pinned(t)), "lib/libcudart.so.13")}
	}) {
		return
	}
	version, err := cudart.RuntimeGetVersion()
	require.NoError(t, err)
	assert.EqualValues(t, cudart.HeaderVersion, version)
	for _, code := range []cudart.Result{cudart.Success, cudart.ErrMemoryAllocation, cudart.ErrUnknown} {
		name, err := cudart.GetErrorName(code)
		require.NoError(t, err)
		assert.Equal(t, code.String(), name)
	}
	desc, err := cudart.CreateChannelDesc(8, 16, 24, 32, cudart.ChannelFormatKindFloat)
	require.NoError(t, err)
	assert.Equal(t, cudart.ChannelFormatDesc{X: 8, Y: 16, Z: 24, W: 32, F: cudart.ChannelFormatKindFloat}, desc)
	if _, err := cudart.GetDeviceCount(); errors.Is(err, cudart.ErrInsufficientDriver) {
		assert.ErrorContains(t, err, os.Getenv("CUBIND_RUNTIME_LIBRARY"))
	}
}

func TestTheRealRuntimeOfAnotherMajorVersionIsRefused(t *testing.T) {
	if !testenv.Isolated(t, func() []string {
		return []string{"CUBIND_RUNTIME_LIBRARY=" + filepath.Join(testenv.Toolkit(t, "12.9"), "lib/libcudart.so.12")}
	}) {
		return
	}
	_, err := cudart.GetDeviceProperties(0)
	var failure *cubind.LoadError
	require.ErrorAs(t, err, &failure)
	assert.ErrorContains(t, err, "it is version 12.9")
}

// The driver half says that GPU 3 has never been used.
const perThreadDevice = `
static __thread int current;
int cudaRuntimeGetVersion(int *v) { *v = 13000; return 0; }
int cudaGetDevice(int *d) { *d = current; return 0; }
int cudaSetDevice(int d) { if (d > 7) return 101; current = d; return 0; }
int cuDeviceGet(int *d, int ordinal) { *d = ordinal; return 0; }
int cuDevicePrimaryCtxGetState(int d, unsigned *flags, int *active) { *active = d != 3; return 0; }
`

func TestWithDeviceKeepsAGoroutineOnItsDevice(t *testing.T) {
	if !testenv.Isolated(t, func() []string {
		path := testenv.Library(t, "libcudart.so.13", perThreadDevice)
		return []string{"CUBIND_RUNTIME_LIBRARY=" + path, "CUBIND_DRIVER_LIBRARY=" + path}
	}) {
		return
	}
	current := func() int32 {
		device, err := cudart.GetDevice()
		assert.NoError(t, err)
		return device
	}
	var wg sync.WaitGroup
	for g := range int32(64) {
		wg.Go(func() {
			assert.NoError(t, cudart.WithDevice(g%3, func() error {
				for range 20 {
					time.Sleep(time.Microsecond)
					assert.NoError(t, cudart.WithDevice(7, func() error { return nil }))
					assert.Equal(t, g%3, current())
				}
				return nil
			}))
		})
	}
	wg.Wait()

	runtime.LockOSThread()
	require.ErrorIs(t, cudart.WithDevice(1, func() error { return os.ErrClosed }), os.ErrClosed)
	require.ErrorIs(t, cudart.WithDevice(8, func() error { panic("must not run") }), cudart.ErrInvalidDevice)
	assert.Panics(t, func() { _ = cudart.WithDevice(1, func() error { panic("planted") }) })
	assert.Zero(t, current())

	require.NoError(t, cudart.SetDevice(3))
	require.NoError(t, cudart.WithDevice(1, func() error { return nil }))
	assert.EqualValues(t, 1, current(), "an unused GPU is not selected again")
}
