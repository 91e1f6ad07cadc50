package highlevel_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
)

// clearWith returns work that declares a resource, and clears a view.
func clearWith(resource *highlevel.Resource, v highlevel.View[int32]) func(*highlevel.Stream) error {
	return func(s *highlevel.Stream) error {
		return s.Enqueue(func(s cudadrv.Stream) error { return cudadrv.MemsetD8Async(v.Ptr(), 0, uint64(v.Size()), s) }, resource.Use(), highlevel.Writes(v))
	}
}

func TestAFailedResourceSpoilsOnlyTheWorkThatWasUnfinished(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		broke, resource := errors.New("it broke"), own(r.NewResource(func() error { return nil }))(t)
		replaying, idle := own(r.NewStream())(t), own(r.NewStream())(t)
		spare := []*highlevel.Stream{own(r.NewStream())(t), own(r.NewStream())(t), own(r.NewStream())(t)}
		var x [4]highlevel.View[int32]
		for i := range x {
			x[i] = own(highlevel.Alloc[int32](r.Device, 1))(t).View
		}
		finished, queued, replayed, later := x[0], x[1], x[2], x[3]
		graph := own(r.Capture(clearWith(resource, replayed)))(t)
		require.NoError(t, clearWith(resource, finished)(idle))
		require.NoError(t, idle.Wait(t.Context()))
		gate := r.shut(r.stream, replaying)
		require.NoError(t, errors.Join(clearWith(resource, queued)(r.stream), later.Fill(r.stream, 1), graph.Launch(replaying)))
		event, followers := own(r.NewEvent(highlevel.EventOptions{}))(t), []*highlevel.Stream{r.stream, spare[0], spare[1], spare[2]}
		follow := func(i int) { require.NoError(t, errors.Join(followers[i-1].Record(event), followers[i].After(event))) }
		follow(1)
		follow(2)

		assert.True(t, resource.Fail(broke))
		assert.False(t, resource.Fail(errors.New("only the first counts")))
		follow(3)
		gate.open()
		holds(t, finished, 0)
		for _, err := range []error{
			queued.Download(t.Context(), []int32{0}), replayed.Download(t.Context(), []int32{0}), later.Download(t.Context(), []int32{0}),
			clearWith(resource, queued)(idle), graph.Launch(idle), second(r.Capture(clearWith(resource, queued))),
			highlevel.Hold(t.Context(), func() error { return nil }, resource.Use()), r.stream.Wait(t.Context()), replaying.Wait(t.Context()),
			spare[2].Wait(t.Context()), spare[1].Wait(t.Context()), spare[0].Wait(t.Context()),
		} {
			assert.ErrorIs(t, err, broke)
		}
		assert.NoError(t, errors.Join(idle.Wait(t.Context()), r.stream.Wait(t.Context()), resource.Close()))
		assert.ErrorIs(t, graph.Launch(idle), broke)
		assert.ErrorIs(t, later.Download(t.Context(), []int32{0}), broke, "a Wait makes nothing sound")
		require.NoError(t, later.Trust())
		holds(t, later, 1)
	})
}

func TestAWaitForEarlierWorkDoesNotUseUpTheReportOfAFailure(t *testing.T) {
	r := simulate(t, cudatest.GPUs(1))[0]
	broke, resource := errors.New("it broke"), own(r.NewResource(func() error { return nil }))(t)
	x := own(highlevel.Alloc[int32](r.Device, 1))(t).View
	gate, queries := r.shut(r.stream), r.sim.Calls("cuStreamQuery")
	early := make(chan error)
	go func() { early <- r.stream.Wait(t.Context()) }()
	require.Eventually(t, func() bool { return r.sim.Calls("cuStreamQuery") > queries }, patience, time.Millisecond)
	require.NoError(t, clearWith(resource, x)(r.stream))
	resource.Fail(broke)
	gate.open()
	t.Log("the earlier wait may report it too:", <-early)
	assert.ErrorIs(t, x.Download(t.Context(), []int32{0}), broke)
	assert.ErrorIs(t, r.stream.Wait(t.Context()), broke)
}

func TestAResourceOutlivesTheDriversCopiesOfItsGraphs(t *testing.T) {
	r := simulate(t, cudatest.GPUs(1))[0]
	x := own(highlevel.Alloc[int32](r.Device, 1))(t).View
	resource := own(r.NewResource(func() error {
		for _, line := range r.sim.Live() {
			assert.NotContains(t, line, "graph")
		}
		return nil
	}))(t)
	graph := own(r.Capture(clearWith(resource, x)))(t)
	require.NoError(t, errors.Join(graph.Launch(r.stream), graph.Update(clearWith(resource, x)), graph.Launch(r.stream), resource.Close()))
	require.NoError(t, graph.Update(func(s *highlevel.Stream) error { return x.Fill(s, 5) }))
	require.NoError(t, graph.Launch(r.stream))
	holds(t, x, 5)
}

func TestScratchMemoryBelongsToOneStreamOrGraph(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		stream := own(r.NewStream())(t)
		small, large := must(stream.Scratch(10))(t), must(stream.Scratch(3*mib))(t)
		assert.Equal(t, []int{10, 3 * mib, 0}, []int{small.Len(), large.Len(), int(large.Ptr() % 256)})
		assert.Equal(t, large.Ptr(), must(stream.Scratch(4*mib))(t).Ptr())
		require.NoError(t, small.Fill(stream, 1), "what has been outgrown stays")

		var ended *highlevel.Stream
		var captured []highlevel.View[byte]
		use := func(s *highlevel.Stream) error {
			ended, captured = s, append(captured, must(s.Scratch(8))(t))
			return captured[len(captured)-1].Fill(s, 1)
		}
		graph := own(r.Capture(func(s *highlevel.Stream) error { return errors.Join(use(s), s.Fork(use, use), s.Fork(use)) }))(t)
		assert.Len(t, map[cudadrv.DevicePtr]bool{large.Ptr(): true, captured[0].Ptr(): true, captured[1].Ptr(): true, captured[2].Ptr(): true}, 4)
		assert.Equal(t, captured[1].Ptr(), captured[3].Ptr())

		require.NoError(t, errors.Join(graph.Launch(stream), graph.Close(), stream.Close()))
		for _, err := range []error{small.Err(), large.Err(), captured[2].Err(), second(stream.Scratch(1)), second(ended.Scratch(1))} {
			assert.ErrorIs(t, err, highlevel.ErrClosed)
		}
		refused(t, second(r.stream.Scratch(-1)), highlevel.ErrInvalid, "from 0 to 1 TiB")

		require.NoError(t, r.Do(func() error {
			require.NoError(t, cudadrv.StreamBeginCapture(r.stream.Handle(), cudadrv.StreamCaptureModeRelaxed))
			refused(t, second(r.stream.Scratch(1)), cudadrv.ErrStreamCaptureUnsupported, "Device.Capture")
			return cudadrv.GraphDestroy(must(cudadrv.StreamEndCapture(r.stream.Handle()))(t))
		}))
	})
}
