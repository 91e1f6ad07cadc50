package highlevel_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
)

// longUpload goes round the engine's ring more than once, and ends inside a cell.
const longUpload = 65*mib + 12_345

// withCoresForTheRing lets long uploads use the ring, even on a small machine.
func withCoresForTheRing(t *testing.T) {
	before := runtime.GOMAXPROCS(max(16, runtime.GOMAXPROCS(0)))
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
}

func TestLongUploadsArriveTogetherAndAfterACancelledOne(t *testing.T) {
	withCoresForTheRing(t)
	data := randomBytes(9, longUpload+1)
	onBoth(t, func(t *testing.T, r *rig) {
		ctx, got := t.Context(), make([]byte, longUpload)
		a, b := own(highlevel.Alloc[byte](r.Device, longUpload))(t), own(highlevel.Alloc[byte](r.Device, longUpload))(t)
		allSucceed(t, begin(t, func() error { return a.Upload(ctx, data[1:]) }), begin(t, func() error { return b.Upload(ctx, data[:longUpload]) }))
		require.NoError(t, a.Download(ctx, got))
		sameBytes(t, data[1:], got)
		for _, hasty := range contexts(t, 500*time.Microsecond) {
			if err := a.Upload(hasty, got); err != nil {
				require.True(t, interrupted(err), err)
			}
		}
		require.NoError(t, errors.Join(b.Download(ctx, got), a.Upload(ctx, got), a.Download(ctx, got)))
		sameBytes(t, data[:longUpload], got)
	})
}

func TestALongUploadSurvivesFailures(t *testing.T) {
	withCoresForTheRing(t)
	r, data := simulate(t, cudatest.GPUs(1))[0], randomBytes(10, longUpload)
	ctx, x := context.Background(), own(highlevel.Alloc[byte](r.Device, longUpload))(t)
	for _, c := range []struct {
		call string
		code cudadrv.Result
		want error
	}{
		{"cuMemHostAlloc", cudadrv.ErrOutOfMemory, nil}, // the lanes do the work
		{"cuEventCreate", cudadrv.ErrUnknown, cudadrv.ErrUnknown},
		{"cuMemcpyHtoDAsync", cudadrv.ErrUnknown, cudadrv.ErrUnknown},
		{"cuEventRecord", cudadrv.ErrUnknown, cudadrv.ErrUnknown},
	} {
		r.sim.FailNamed(c.call, map[bool]int{true: 1, false: 3}[c.want == nil], c.code)
		require.ErrorIs(t, x.Upload(ctx, data), c.want, c.call)
	}
	require.NoError(t, x.Upload(ctx, data))
	sameBytes(t, data, download(t, x.View))
	assert.Equal(t, 1, r.live("pinned host memory of 33554432 bytes"), "the ring")
}
