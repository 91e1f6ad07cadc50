package highlevel

import (
	"context"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// poolBuffer is one Go allocation.
type poolBuffer[T any] struct {
	buffer Buffer[T]
	a      allocation
}

// AllocAsync allocates n elements from a pool, in the stream's order. They hold
// arbitrary bytes. Another stream that uses them is made to wait for the allocation.
// Release them with [Buffer.Free], or with Close, which waits.
//
// AllocAsync waits only if memory has run out, as [Alloc] does.
func AllocAsync[T any](pool *Pool, stream *Stream, n int) (*Buffer[T], error) {
	const op = "allocate from a pool"
	size, err := bytesFor[T](n)
	if err == nil {
		err = stream.checkRuns("allocate the buffer before the capture")
	}
	if err == nil {
		err = pool.ref()
	}
	if err != nil {
		return nil, wrap(op, nil, size, err)
	}
	p := pool.p
	both := new(poolBuffer[T])
	r, a := &both.buffer.r, &both.a
	a.gpu, a.traits, a.rights = p.gpu, &p.traits, &p.grants.rights
	r.a, r.size, both.buffer.owned = a, size, a
	if err = stream.begin(track.Bookkeeping); err == nil {
		// The usual case calls the driver from here and not through allocOn, for speed: a driver
		// call leaves the CPU unable to predict returns, so each function in between costs time.
		if stream.driver.NeedsContext || size == 0 {
			err = a.allocOn(stream, size)
		} else if r.ptr, err = driver.MemAllocFromPoolAsync(size, p.handle, stream.driver.Handle); err == nil {
			a.noteAllocated(stream, r.ptr, size)
		}
		stream.q.End(track.Bookkeeping)
	}
	if err != nil {
		if err = a.retryAlloc(stream, size, err); err != nil {
			_, closeErr := a.close()
			return nil, r.wrap(op, joined(err, closeErr))
		}
	}
	r.ptr = a.whole.ptr
	a.track()
	return &both.buffer, nil
}

// allocOn queues the allocation. The caller has begun the stream.
func (a *allocation) allocOn(stream *Stream, size int) error {
	if size == 0 {
		return nil
	}
	return stream.driver.Call(func() error {
		ptr, err := driver.MemAllocFromPoolAsync(size, a.pool.handle, stream.driver.Handle)
		if err == nil {
			a.noteAllocated(stream, ptr, size)
		}
		return err
	})
}

func (a *allocation) noteAllocated(stream *Stream, ptr cudadrv.DevicePtr, size int) {
	a.whole = extent{ptr, size}
	a.SetAllocation(stream.q.Here())
	stream.q.MarkSoon() // so that another stream can wait for the allocation, and not for the work after it
}

func (a *allocation) retryAlloc(stream *Stream, size int, failure error) error {
	return a.gpu.retryAllocation(context.Background(), failure, func() error {
		if err := stream.begin(track.Bookkeeping); err != nil {
			return err
		}
		defer stream.q.End(track.Bookkeeping)
		return a.allocOn(stream, size)
	})
}

// addPoolSteps prepares a release by the host. A free in stream order needs no
// steps, so the allocation does not pay for them.
func (a *allocation) addPoolSteps() {
	a.Steps.Add(a.pool.Unref)
	if a.whole.ptr != 0 {
		a.onRelease(func() error { return a.gpu.freeNow(a.whole.ptr, a.whole.size) })
	}
}

// Free is Close for pool memory that does not wait: the memory returns to its
// pool in the stream's order, after its queued uses on every stream. If that
// cannot be queued, if the buffer was ever exported or mapped for DMA, or for a part
// or any other memory, it waits as Close does.
func (b *Buffer[T]) Free(stream *Stream) error {
	if b == nil || b.owned == nil || b.owned.pool == nil || b.owned.parent != nil {
		return b.Close()
	}
	if err := stream.checkRuns("free the buffer after the graph's last Launch"); err != nil {
		return b.r.wrap("free", err)
	}
	a := b.owned
	return wrap("free", a.gpu, b.r.size, b.closer.Run(func(retry bool) (kept bool, err error) {
		if !retry && !a.disown() {
			return false, nil
		}
		// Importers and other devices must let go before the free is queued.
		if err = a.MarkClosed(); !a.HadHooks() && len(a.mappings.list) == 0 {
			freed, freeErr := a.queueFree(stream)
			if err = joined(err, freeErr); freed {
				a.unindex()
				return false, joined(err, a.pool.Unref())
			}
		}
		kept, closeErr := a.close()
		return kept, joined(err, closeErr)
	}))
}

// queueFree frees closed memory on a stream, after its uses on all others.
func (a *allocation) queueFree(stream *Stream) (freed bool, err error) {
	if stream.isNil() {
		return false, errNilStream
	}
	var room [4]track.Point
	uses := a.Pending(room[:0], true)
	kind := track.Bookkeeping
	for _, p := range uses {
		if p.Queue() != &stream.q {
			kind = track.Delay
			// This may take a moment, so it comes before the stream is locked.
			if err := p.EnsureMark(); err != nil {
				return false, err
			}
		}
	}
	if err := stream.begin(kind); err != nil {
		return false, err
	}
	defer stream.q.End(kind)
	for _, p := range uses {
		if err := stream.q.Follow(p); err != nil {
			return false, err
		}
	}
	if a.whole.ptr == 0 {
		return true, nil
	}
	stream.q.NoteFree()
	if err := stream.q.Use(&a.pool.Resource, true); err != nil {
		return false, err
	}
	err = stream.driver.Call(func() error {
		err := stream.gpu.machine.Orphans.Precede(stream.driver.Handle, a.whole.addresses(), true)
		if err == nil {
			err = driver.MemFreeAsync(a.whole.ptr, stream.driver.Handle)
		}
		freed = err == nil
		return err
	})
	return freed, err
}
