package wrapper

import (
	"hash/crc32"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
)

// No call here waits by name. The simulator runs work only when something waits for it, and
// fails the test if anything is released, read or written with no such wait.
func TestTheWrappersWorkIsTrackedLikeAnyOther(t *testing.T) {
	cudatest.Simulate(t, cudatest.GPUs(2))
	gpus, err := highlevel.OpenAll()
	require.NoError(t, err)
	var ranks []Rank
	var buffers []*highlevel.Buffer[byte]
	for _, gpu := range gpus {
		stream, err := gpu.NewStream()
		require.NoError(t, err)
		defer stream.Close()
		buffer, err := highlevel.Alloc[byte](gpu, 3)
		require.NoError(t, err)
		defer buffer.Close()
		ranks, buffers = append(ranks, Rank{stream, buffer.View}), append(buffers, buffer)
		require.NoError(t, gpu.Close())
	}
	pinned, err := highlevel.AllocPinned[byte](ranks[0].Stream.Device(), 3)
	require.NoError(t, err)
	defer pinned.Close()

	require.NoError(t, Broadcast(ranks, 7))
	got := make([]byte, 3)
	require.NoError(t, ranks[1].Out.Download(t.Context(), got))
	assert.Equal(t, []byte{7, 7, 7}, got)

	plan, err := NewPlan(ranks[0].Out)
	require.NoError(t, err)
	require.NoError(t, plan.Copy(ranks[0].Stream, pinned.View, ranks[0].Out))
	sum, err := Checksum(t.Context(), pinned.View)
	require.NoError(t, err)
	assert.Equal(t, crc32.ChecksumIEEE(got), sum)

	require.ErrorIs(t, plan.Copy(ranks[0].Stream, pinned.View, ranks[1].Out), highlevel.ErrUnreachable)
	require.NoError(t, plan.Copy(ranks[0].Stream, pinned.View, ranks[0].Out))
	require.NoError(t, plan.Close())
	require.ErrorIs(t, plan.Copy(ranks[0].Stream, pinned.View, ranks[0].Out), highlevel.ErrClosed)

	require.NoError(t, Broadcast(ranks, 8))
	require.NoError(t, buffers[1].Close())
	require.ErrorIs(t, Broadcast(ranks, 9), highlevel.ErrClosed)
	require.NoError(t, ranks[0].Out.Download(t.Context(), got))
	assert.Equal(t, []byte{8, 8, 8}, got)
}
