package highlevel_test

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
)

// late fills v with value on a stream that a gate holds up.
func (r *rig) late(v highlevel.View[int32], value int32) *gate {
	r.t.Helper()
	stream := own(r.NewStream())(r.t)
	gate := r.shut(stream)
	require.NoError(r.t, v.Fill(stream, value))
	return gate
}

// sees asserts that a copy of v on r's stream waits for the gate, and then has a value.
func (r *rig) sees(gate *gate, v highlevel.View[int32], value int32) {
	r.t.Helper()
	got := r.numbered(1, -1)
	require.NoError(r.t, got.CopyFrom(r.stream, v.Slice(0, 1)))
	wait := blocked(r.t, waiting(r.t, r.stream.Wait))
	gate.open()
	allSucceed(r.t, wait)
	holds(r.t, got.View, value)
}

func TestABufferThatIsSentDownAChannelHasWhatWasWritten(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		n, rounds := 64*mib, int32(200)
		if r.sim != nil {
			n, rounds = 1000, 20
		}
		x, last, producer := own(highlevel.Alloc[int32](r.Device, n))(t), r.numbered(1, 0), own(r.NewStream())(t)
		filled, taken := make(chan error), make(chan bool)
		go func() {
			for i := range rounds {
				filled <- x.Fill(producer, i+1)
				<-taken
			}
		}()
		for i := range rounds {
			assert.NoError(t, errors.Join(<-filled, last.CopyFrom(r.stream, x.Slice(n-1, n))))
			taken <- true // so the next fill must wait for the copy
			holds(t, last.View, i+1)
		}
	})
}

func TestEveryKindOfWorkFollowsAnEarlierWrite(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		x, got := r.numbered(4, 0), r.numbered(4, 0)
		copying := func(s *highlevel.Stream) error { return got.CopyFrom(s, x) }
		foreign := func(s cudadrv.Stream) error { return cudadrv.MemcpyAsync(got.Ptr(), x.Ptr(), 16, s) }
		value := int32(0)
		for name, work := range map[string]work{
			"a launch": func(s *highlevel.Stream) error {
				return r.kernel("copy").Launch(s, highlevel.Cover(4, 4), got, highlevel.Reads(x), int32(4))
			},
			"a box": func(s *highlevel.Stream) error { return got.Rect(2, 2, 2).CopyFrom(s, x.Rect(2, 2, 2)) },
			"pages": func(s *highlevel.Stream) error {
				return got.CopyScattered(s, x, highlevel.Pages(2, []int{0, 1}, []int{1, 0}))
			},
			"via host": func(s *highlevel.Stream) error { return got.CopyViaHost(s, x) },
			"Enqueue": func(s *highlevel.Stream) error {
				return s.Enqueue(foreign, highlevel.Reads(x), highlevel.Overwrites(got))
			},
			"Do":        func(s *highlevel.Stream) error { return s.Do(foreign, highlevel.Reads(x), got) },
			"a replay":  own(r.Capture(copying))(t).Launch,
			"unordered": func(s *highlevel.Stream) error { return got.CopyFrom(s, x.Unordered()) },
		} {
			value++
			gate := r.late(x.View, value)
			require.NoError(t, work(r.stream), name)
			wait := blocked(t, waiting(t, r.stream.Wait))
			gate.open()
			allSucceed(t, wait)
			assert.Equal(t, slices.Repeat([]int32{value}, 4), download(t, got.View), name)
		}
	})
}

func TestWorkFollowsAReplayAndSoDoesAnotherGraph(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		x, streams := r.numbered(1, 0), r.newStreams(2)
		first, second := own(r.Capture(func(s *highlevel.Stream) error { return x.Fill(s, 5) }))(t), own(r.Capture(r.adding(x.View, 2)))(t)
		gate := r.shut(streams[0])
		require.NoError(t, errors.Join(first.Launch(streams[0]), second.Launch(streams[1])))
		r.sees(gate, x.View, 7)
	})
}

// A kernel on one stream ends only when one on the other has run, so they must overlap in time.
func TestWorkOnSeparateSlicesOverlaps(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		x, weights, counter, other := r.numbered(8, 0), r.numbered(4, 100), r.numbered(1, 0), own(r.NewStream())(t)
		gate := r.newGate()
		uses := func(half int) []highlevel.Use {
			return []highlevel.Use{highlevel.Writes(x.Slice(4*half, 4*half+4)), highlevel.Reads(weights), highlevel.Writes(counter.Unordered())}
		}
		require.NoError(t, r.kernel("gate").LaunchUsing(other, one, uses(0), highlevel.Reads(gate.flag)))
		require.NoError(t, r.kernel("copy").LaunchUsing(r.stream, highlevel.Cover(4, 4), uses(1), x.Slice(4, 8), highlevel.Reads(weights), int32(4)))
		succeeds(t, waiting(t, r.stream.Wait))
		assert.False(t, r.idle(other))
		r.sees(gate, counter.View, 0)
		assert.Equal(t, []int32{0, 1, 2, 3, 100, 101, 102, 103}, download(t, x.View))
	})
}

func TestWorkWithNoConflictGetsNoEvent(t *testing.T) {
	r := simulate(t, cudatest.GPUs(1))[0]
	x, streams := r.numbered(2, 0), r.newStreams(2)
	readOnly := own(highlevel.Register(r.Device, numbers(5, 1), highlevel.RegisterOptions{ReadOnly: true}))(t)
	before := r.sim.Calls("cuEventRecord") + r.sim.Calls("cuStreamWaitEvent")
	for i := range 20 {
		require.NoError(t, r.kernel("copy").Launch(streams[i%2], one, x.Slice(i%2, i%2+1), readOnly, int32(1)))
	}
	assert.Equal(t, before, r.sim.Calls("cuEventRecord")+r.sim.Calls("cuStreamWaitEvent"))
}

func TestOrderHoldsAcrossGPUs(t *testing.T) {
	rigs := simulate(t, cudatest.GPUs(2))
	x := rigs[0].numbered(1, 0)
	require.NoError(t, rigs[1].EnablePeer(rigs[0].Device))
	rigs[1].sees(rigs[0].late(x.View, 3), x.View, 3)
}

func TestBranchesThatConflictRunInTurn(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		x, y := r.numbered(1, 0), r.numbered(1, 0)
		slowly := inTurn(func(s *highlevel.Stream) error { return r.kernel("sleep").Launch(s, one, time.Millisecond) }, r.adding(x.View, 4))
		nested := func(s *highlevel.Stream) error {
			return s.Fork(inTurn(), func(s *highlevel.Stream) error { return y.CopyFrom(s, x) })
		}
		graph := own(r.Capture(func(s *highlevel.Stream) error { return s.Fork(slowly, nested, r.adding(x.View, 1)) }))(t)
		require.NoError(t, graph.Launch(r.stream))
		holds(t, x.View, 5)
		holds(t, y.View, 4)
	})
}

func TestAKernelFollowsACopyToItsModulesGlobal(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		global := must(highlevel.Global[int32](r.module, "table"))(t)
		gate := r.late(global, 6)
		require.NoError(t, r.kernel("nothing").Launch(r.stream, one))
		wait := blocked(t, waiting(t, r.stream.Wait))
		gate.open()
		allSucceed(t, wait)
		r.sees(r.late(own(highlevel.Borrow[int32](r.Device, global.Ptr(), 1))(t).View, 7), global, 7)
	})
}

func TestOrderHoldsThroughABorrowedRange(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		for _, k := range kinds {
			x := own(k.alloc(r, 8))(t)
			borrowed := own(highlevel.Borrow[int32](r.Device, x.Slice(4, 8).Ptr(), 4))(t)
			r.sees(r.late(borrowed.View, 1), x.Slice(4, 8), 1)
			gate := r.late(x.View, 2)
			got := blocked(t, waiting(t, reading(t, borrowed.Slice(0, 1), 2)))
			gate.open()
			assert.NoError(t, got.ends(), k.name)
		}
		var ptr cudadrv.DevicePtr
		require.NoError(t, r.Do(func() (err error) {
			ptr, err = cudadrv.MemAlloc(64)
			return err
		}))
		t.Cleanup(func() { assert.NoError(t, r.Do(func() error { return cudadrv.MemFree(ptr) })) })
		first, second := own(highlevel.Borrow[int32](r.Device, ptr, 8))(t), own(highlevel.Borrow[int32](r.Device, ptr+16, 8))(t)
		r.sees(r.late(first.View, 3), second.View, 3)
	})
}

func TestOrderingMissesNoDeadlineBehindAFullQueue(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		x, y, idle, streams := r.numbered(1, 0), r.numbered(1, 0), r.numbered(1, 9), r.newStreams(2)
		gate := r.shut(streams[0])
		var queued atomic.Int32
		producer := begin(t, func() (err error) {
			for ; queued.Load() < 1500 && err == nil; queued.Add(1) {
				err = errors.Join(r.adding(x.View, 1)(streams[0]), y.CopyFrom(streams[1], x))
			}
			return err
		})
		until(t, "a queue was full", func() bool {
			before := queued.Load()
			time.Sleep(5 * pause)
			return before > 0 && before == queued.Load()
		})
		follower := begin(t, func() error { return r.add(x.View, 0) })
		giveUp(t, calls{"the first": streams[0].Wait, "the second": streams[1].Wait, "a download": reading(t, y.View, 0)})
		getThrough(t, calls{"another download": reading(t, idle.View, 9)})
		succeeds(t, func() error { return closing(highlevel.Alloc[int32](r.Device, 1)) })
		gate.open()
		allSucceed(t, producer, follower)
		holds(t, y.View, 1500)
	})
}

func TestAGraphsPlainArgumentCountsAsWrittenOnceItCanBe(t *testing.T) {
	r := simulate(t, cudatest.GPUs(1))[0]
	x, other := own(highlevel.AllocStriped[int32](1, highlevel.Striping{Resident: devices(r), ReadOnly: devices(r)}))(t), own(r.NewStream())(t)
	graph := own(r.Capture(r.adding(x.View, 5)))(t)
	require.NoError(t, x.SetAccess(t.Context(), r.Device, highlevel.ReadWrite))
	gate := r.shut(other)
	require.NoError(t, graph.Launch(other))
	r.sees(gate, x.View, 5)
}
