package highlevel

import (
	"context"
	"unsafe"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
)

// poolBuffer is one Go allocation.
type poolBuffer[T any] struct {
	buffer Buffer[T]
	a      allocation
}

// This compiles only while it fits two cache lines. Each byte more costs an
// allocation and free up to a nanosecond.
const _ = 128 - unsafe.Sizeof(poolBuffer[byte]{})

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
	if err = stream.begin(bookkeeping); err == nil {
		// The usual case calls the driver from here and not through allocOn, for speed: a driver
		// call leaves the CPU unable to predict returns, so each function in between costs time.
		if stream.needsContext || size == 0 {
			err = a.allocOn(stream, size)
		} else if r.ptr, err = driver.MemAllocFromPoolAsync(size, p.handle, stream.handle); err == nil {
			a.noteAllocated(stream, r.ptr, size)
		}
		stream.end(bookkeeping)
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
	return stream.call(func() error {
		ptr, err := driver.MemAllocFromPoolAsync(size, a.pool.handle, stream.handle)
		if err == nil {
			a.noteAllocated(stream, ptr, size)
		}
		return err
	})
}

func (a *allocation) noteAllocated(stream *Stream, ptr cudadrv.DevicePtr, size int) {
	batch := stream.batch.Load()
	a.whole.ptr, a.whole.size, a.allocatedIn = ptr, size, batch
	a.first.setAllocated(stream, batch)
	stream.markDue = true // so that another stream can wait for the allocation, and not for the work after it
}

func (a *allocation) retryAlloc(stream *Stream, size int, failure error) error {
	return a.gpu.retryAllocation(context.Background(), failure, func() error {
		if err := stream.begin(bookkeeping); err != nil {
			return err
		}
		defer stream.end(bookkeeping)
		return a.allocOn(stream, size)
	})
}

// addPoolSteps prepares a release by the host. A free in stream order needs no
// steps, so the allocation does not pay for them.
func (a *allocation) addPoolSteps() {
	x := a.extra()
	x.mu.Lock()
	defer x.mu.Unlock()
	later := x.steps
	x.steps = nil
	x.steps.Add(a.pool.unref)
	if a.whole.ptr != 0 {
		a.onRelease(func() error { return a.gpu.freeNow(a.whole.ptr, a.whole.size) })
	}
	x.steps = append(x.steps, later...)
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
	proceed, retry := b.closer.begin()
	if !proceed {
		return nil
	}
	a := b.owned
	if !retry && !a.disown() {
		b.closer.end(false)
		return nil
	}
	if retry || !a.usedOnlyBy(stream) {
		return b.freeSlowly(stream, nil)
	}
	// The usual case is spelled out, as in AllocAsync.
	err := stream.begin(bookkeeping)
	if err == nil {
		if err = stream.noteFree(a.pool); err == nil {
			err = driver.MemFreeAsync(a.whole.ptr, stream.handle)
		}
		stream.end(bookkeeping)
	}
	if err != nil {
		return b.freeSlowly(nil, err)
	}
	err = a.pool.unref()
	b.closer.end(false)
	return wrap("free", a.gpu, b.r.size, err)
}

// usedOnlyBy reports whether freeing closed memory on a stream takes nothing but the driver's call.
func (a *allocation) usedOnlyBy(s *Stream) bool {
	return a.more.Load() == nil && a.whole.ptr != 0 && a.first.by() == s && !s.needsContext && s.machine.orphans.Empty()
}

func (s *Stream) noteFree(p *pool) error {
	if batch := s.batch.Load(); s.freed.Load() != batch {
		s.freed.Store(batch)
	}
	return s.use(&p.resource, true)
}

// freeSlowly is the rest of Free for the last owner. With a failure, it goes straight to waiting as Close does.
func (b *Buffer[T]) freeSlowly(stream *Stream, failure error) error {
	a, kept := b.owned, false
	defer func() { b.closer.end(kept) }()
	err := joined(failure, a.markClosed())
	// Importers and other devices must let go before the free is queued.
	if x := a.more.Load(); failure == nil && (x == nil || x.hooks == nil && x.mappings == nil) {
		freed, freeErr := a.queueFree(stream)
		if err = joined(err, freeErr); freed {
			a.unindex()
			return wrap("free", a.gpu, b.r.size, joined(err, a.pool.unref()))
		}
	}
	kept, closeErr := a.close()
	return wrap("free", a.gpu, b.r.size, joined(err, closeErr))
}

// queueFree frees closed memory on a stream, after its uses on all others.
func (a *allocation) queueFree(stream *Stream) (freed bool, err error) {
	var room [4]point
	uses := a.pending(room[:0], true)
	kind := bookkeeping
	for _, p := range uses {
		if p.stream != stream {
			kind = delay
			// This may take a moment, so it comes before the stream is locked.
			if err := p.ensureMark(); err != nil {
				return false, err
			}
		}
	}
	if err := stream.begin(kind); err != nil {
		return false, err
	}
	defer stream.end(kind)
	for _, p := range uses {
		if err := stream.follow(p); err != nil {
			return false, err
		}
	}
	if a.whole.ptr == 0 {
		return true, nil
	}
	if err := stream.noteFree(a.pool); err != nil {
		return false, err
	}
	err = stream.call(func() error {
		err := stream.machine.orphans.Precede(stream.handle, a.whole.addresses(), true)
		if err == nil {
			err = driver.MemFreeAsync(a.whole.ptr, stream.handle)
		}
		freed = err == nil
		return err
	})
	return freed, err
}
