package highlevel_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
	"github.com/cubind/cubind/internal/testenv/testkernels"
)

// promiseWaiters is calls by name, none of which can finish yet.
type promiseWaiters map[string]func(context.Context) error

// leave asserts that each call returns when its context ends.
func (w promiseWaiters) leave(t *testing.T) {
	t.Helper()
	for _, ending := range promiseEndings {
		ctx, cancel := ending.start(t.Context())
		defer cancel()
		calls := map[string]*promiseCall{}
		for name, call := range w {
			calls[name] = promiseStart(t, func() error { return call(ctx) })
		}
		for name, call := range calls {
			promiseFails(t, call.result(), ending.err, name+", by "+ending.name)
		}
	}
}

// start starts each call with a context that does not end.
func (w promiseWaiters) start(t *testing.T) (calls []*promiseCall) {
	for _, call := range w {
		calls = append(calls, promiseStart(t, func() error { return call(context.WithoutCancel(t.Context())) }))
	}
	return calls
}

// promiseOverfill has other code queue work through the handle of a blocked stream, until the driver blocks that code.
func promiseOverfill(t *testing.T, r *rig, stream *highlevel.Stream, scratch highlevel.View[int32]) *promiseCall {
	t.Helper()
	handle, calls := stream.Handle(), r.sim.Calls("cuMemsetD8Async")
	fill := promiseStart(t, func() error {
		return r.Do(func() (err error) {
			for i := 0; i < 1100 && err == nil; i++ {
				err = cudadrv.MemsetD8Async(scratch.Ptr(), 1, 1, handle)
			}
			return err
		})
	})
	promiseUntil(t, "the queue filled", func() bool { return r.sim.Calls("cuMemsetD8Async") > calls+1000 })
	time.Sleep(promisePause)
	return fill
}

func TestAContextEndsAWaitWhateverElseIsWaiting(t *testing.T) {
	// Each case starts other calls that wait for the same blocked stream.
	type scene struct {
		*rig
		waiters promiseWaiters
		scratch highlevel.View[int32]
		gate    *promiseGate // it opens when the stream goes on
	}
	for name, obstruct := range map[string]func(*testing.T, scene) []*promiseCall{
		"nothing":        func(*testing.T, scene) []*promiseCall { return nil },
		"the same calls": func(t *testing.T, s scene) []*promiseCall { return s.waiters.start(t) },
		"the stream's Close": func(t *testing.T, s scene) []*promiseCall {
			return []*promiseCall{promiseStart(t, s.stream.Close)}
		},
		"a module's load": func(t *testing.T, s scene) []*promiseCall {
			return []*promiseCall{promiseStart(t, func() error { return closing(s.LoadModule(testkernels.PTX)) })}
		},
		"a function in Stream.Do": func(t *testing.T, s scene) []*promiseCall {
			defer soon(t, s.gate.reached)
			return []*promiseCall{promiseStart(t, func() error { return s.stream.Do(func(cudadrv.Stream) error { return s.gate.pass() }) })}
		},
		"a free by other code": func(t *testing.T, s scene) []*promiseCall {
			return []*promiseCall{promiseStallDriver(t, s.rig)}
		},
		"a fill that a free holds up": func(t *testing.T, s scene) []*promiseCall {
			return []*promiseCall{promiseStallDriver(t, s.rig), promiseStart(t, func() error { return s.scratch.Fill(s.stream, 1) })}
		},
		"other code in a full queue": func(t *testing.T, s scene) []*promiseCall {
			return []*promiseCall{promiseOverfill(t, s.rig, s.stream, s.scratch)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			rigs := simulate(t, cudatest.GPUs(2))
			r, x, leaving := rigs[0], newExporter(t, highlevel.ExporterOptions{}), newExporter(t, highlevel.ExporterOptions{})
			striped, lowered, shrunk := own(highlevel.AllocStriped[int32](1, promiseAlone(r)))(t), promiseGrowable(t, r, 1), promiseGrowable(t, r, 2)
			peerPool, scratch := own(rigs[1].NewPool(highlevel.PoolOptions{}))(t), own(highlevel.Alloc[int32](r.Device, 1))(t)
			require.NoError(t, peerPool.SetAccess(t.Context(), r.Device, highlevel.ReadWrite))
			key, imported := promiseLease(t, r, leaving, own(highlevel.Alloc[int32](r.Device, 1))(t))
			gate := promiseNewGate()
			defer gate.open()
			open := promiseBlock(t, r.stream)
			defer open()
			pooled := own(kinds[1].alloc(r, 1))(t)
			for _, view := range []highlevel.View[int32]{striped.View, lowered.View(), shrunk.View(), imported.View} {
				require.NoError(t, view.Fill(r.stream, 7))
			}
			waiters := promiseWaiters{
				"Export":             func(ctx context.Context) error { return second(x.Export(ctx, pooled)) },
				"Revoke":             func(ctx context.Context) error { return leaving.Revoke(ctx, key) },
				"Shutdown":           leaving.Shutdown,
				"Pool.SetAccess":     func(ctx context.Context) error { return peerPool.SetAccess(ctx, r.Device, highlevel.NoAccess) },
				"Striped.SetAccess":  func(ctx context.Context) error { return striped.SetAccess(ctx, r.Device, highlevel.ReadOnly) },
				"Growable.SetAccess": func(ctx context.Context) error { return lowered.SetAccess(ctx, r.Device, highlevel.ReadOnly) },
				"Resize":             func(ctx context.Context) error { return shrunk.Resize(ctx, 1) },
			}
			others := obstruct(t, scene{r, waiters, scratch.View, gate})
			others = append(others, promiseStart(t, imported.Close))
			promiseWaiting(t, others...)

			waiters.leave(t)

			gate.open()
			open()
			promiseSucceed(t, others...)
			promiseSucceed(t, waiters.start(t)...)
			holds(t, shrunk.View(), 7)
		})
	}
}

// No other waiter is there to meet the blocked driver first, and the context has no deadline.
func TestCancellingEndsALoneWaitOnAStreamThatOtherCodeHasFilled(t *testing.T) {
	r := simulate(t, cudatest.GPUs(1))[0]
	growable, scratch := promiseGrowable(t, r, 1), own(highlevel.Alloc[int32](r.Device, 1))(t)
	open := promiseBlock(t, r.stream)
	defer open()
	require.NoError(t, growable.View().Fill(r.stream, 1))
	fill := promiseOverfill(t, r, r.stream, scratch.View)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	shrink := promiseStart(t, func() error { return growable.Resize(ctx, 0) })
	promiseWaiting(t, shrink)
	cancel()
	promiseFails(t, shrink.result(), context.Canceled, "Resize")
	open()
	promiseSucceed(t, fill)
}

func TestACancelledChangeChangesNothing(t *testing.T) {
	rigs := simulate(t, cudatest.GPUs(2))
	r, growable, pool := rigs[0], promiseGrowable(t, rigs[0], mib), own(rigs[1].NewPool(highlevel.PoolOptions{}))(t)
	require.NoError(t, pool.SetAccess(t.Context(), r.Device, highlevel.ReadWrite))
	pooled, view := own(highlevel.AllocAsync[int32](pool, rigs[1].stream, 1))(t), growable.View()
	open := promiseBlock(t, r.stream)
	defer open()
	require.NoError(t, view.Slice(0, 1).Fill(r.stream, 1))
	promiseWaiters{
		"Resize":             func(ctx context.Context) error { return growable.Resize(ctx, 0) },
		"Growable.SetAccess": func(ctx context.Context) error { return growable.SetAccess(ctx, r.Device, highlevel.NoAccess) },
		"Pool.SetAccess":     func(ctx context.Context) error { return pool.SetAccess(ctx, r.Device, highlevel.NoAccess) },
	}.leave(t)
	assert.Equal(t, []int{mib, 2}, []int{growable.Len(), len(growable.Stripes())})
	assert.Equal(t, highlevel.ReadWrite, must(pool.Access(r.Device))(t))
	assert.NoError(t, errors.Join(view.Slice(mib-1, mib).Fill(r.stream, 2), pooled.Fill(r.stream, 3)))
}

func TestAContextEndsAWaitBehindAnotherKindOfChangeOrATransferOrAClose(t *testing.T) {
	r := simulate(t, cudatest.GPUs(1))[0]
	growable, source := promiseGrowable(t, r, 2), promiseNewGate()
	defer source.open()
	view := growable.View()
	load := promiseStart(t, func() error { return view.Load(t.Context(), source, highlevel.LoadOptions{}) })
	soon(t, source.reached)
	lower := func(ctx context.Context) error { return growable.SetAccess(ctx, r.Device, highlevel.ReadOnly) }
	promiseWaiters{"lowering": lower}.leave(t)

	shrink := promiseStart(t, func() error { return growable.Resize(t.Context(), 1) })
	promiseUntil(t, "Resize began", func() bool { return view.Err() != nil })
	grow := func(ctx context.Context) error { return growable.Resize(ctx, mib) }
	promiseWaiters{"lowering": lower, "growing": grow}.leave(t)

	closed := promiseStart(t, growable.Close)
	promiseAwaitClosed(t, view)
	ctx, cancel := context.WithTimeout(t.Context(), promisePause)
	defer cancel()
	err := promiseReturns(t, func() error { return grow(ctx) })
	assert.True(t, errors.Is(err, highlevel.ErrClosed) || errors.Is(err, context.DeadlineExceeded), "%v", err)
	source.open()
	promiseSucceed(t, load, shrink, closed)
}

func TestGrowingGrantingAndExportingWaitForNoQueuedWork(t *testing.T) {
	rigs := simulate(t, cudatest.GPUs(2))
	r, ctx, x := rigs[0], t.Context(), newExporter(t, highlevel.ExporterOptions{})
	growable, pool := promiseGrowable(t, r, 1), own(r.NewPool(highlevel.PoolOptions{}))(t)
	views := []highlevel.View[int32]{growable.View()}
	for _, k := range kinds[:shareableKinds] {
		views = append(views, own(k.alloc(r, 1))(t).View)
	}
	open := promiseBlock(t, r.stream)
	defer open()
	for _, view := range views {
		require.NoError(t, view.Fill(r.stream, 1))
	}
	calls := promiseWaiters{
		"Resize":             func(ctx context.Context) error { return growable.Resize(ctx, mib) },
		"Growable.SetAccess": func(ctx context.Context) error { return growable.SetAccess(ctx, rigs[1].Device, highlevel.ReadWrite) },
		"Pool.SetAccess":     func(ctx context.Context) error { return pool.SetAccess(ctx, rigs[1].Device, highlevel.ReadWrite) },
	}.start(t)
	for _, view := range views[1:] {
		calls = append(calls, promiseStart(t, func() error {
			key, err := x.Export(ctx, view)
			if err != nil {
				return err
			}
			return errors.Join(closing(r.importKey(key)), x.Revoke(ctx, key))
		}))
	}
	promiseSucceed(t, calls...)
}

func TestAContextEndsAGrowthThatWaitsForAQueuedFree(t *testing.T) {
	machine := cudatest.GPUs(1)
	machine.Devices[0].Memory = 128 * mib
	r := simulate(t, machine)[0]
	growable := own(highlevel.AllocGrowable[byte](80*mib, promiseAlone(r)))(t)
	hog := own(highlevel.AllocAsync[byte](own(r.DefaultPool())(t), r.stream, 80*mib))(t)
	open := promiseBlock(t, r.stream)
	defer open()
	require.NoError(t, hog.Free(r.stream))
	grow := promiseWaiters{"Resize": func(ctx context.Context) error { return growable.Resize(ctx, 80*mib) }}
	grow.leave(t)
	assert.Equal(t, []int{0, 0}, []int{growable.Len(), len(growable.Stripes())})
	open()
	promiseSucceed(t, grow.start(t)...)
}

func TestAContextEndsAWaitBehindASlowRelease(t *testing.T) {
	r := simulate(t, cudatest.GPUs(1))[0]
	x, buffer, mapping := newExporter(t, highlevel.ExporterOptions{}), own(highlevel.Alloc[int32](r.Device, 1))(t), promiseNewGate()
	defer mapping.open()
	require.NoError(t, second(highlevel.MapDMA(buffer, mapping)))
	key, imported := promiseLease(t, r, x, buffer)
	// Whichever Close ends the mapping is held up there.
	open := promiseBlock(t, r.stream)
	defer open()
	require.NoError(t, imported.Fill(r.stream, 1))
	closes := []*promiseCall{promiseStart(t, buffer.Close), promiseStart(t, imported.Close)}
	soon(t, imported.Revoked())
	open()
	soon(t, mapping.reached)
	for _, ending := range promiseEndings {
		ctx, cancel := ending.start(t.Context())
		defer cancel()
		for _, call := range []func() error{func() error { return x.Revoke(ctx, key) }, func() error { return x.Shutdown(ctx) }} {
			if err := promiseReturns(t, call); err != nil { // the lease itself may have ended
				promiseFails(t, err, ending.err, ending.name)
			}
		}
	}
	mapping.open()
	promiseSucceed(t, closes...)
}
