package highlevel

import (
	"context"
	"unsafe"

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
	if err = a.queueAlloc(stream, size); err != nil {
		if err = a.gpu.retryAllocation(context.Background(), err, func() error { return a.queueAlloc(stream, size) }); err != nil {
			_, closeErr := a.close()
			return nil, r.wrap(op, joined(err, closeErr))
		}
	}
	r.ptr = a.whole.ptr
	a.track()
	return &both.buffer, nil
}

func (a *allocation) queueAlloc(stream *Stream, size int) error {
	if err := stream.begin(bookkeeping); err != nil {
		return err
	}
	var err error
	if size > 0 {
		err = stream.call(func() error {
			ptr, err := driver.MemAllocFromPoolAsync(size, a.pool.handle, stream.handle)
			if err == nil {
				a.whole, a.allocatedIn = extent{ptr, size}, stream.batch.Load()
				a.first = allocationBy(stream, a.allocatedIn)
			}
			return err
		})
		stream.wantMark() // so that another stream can wait for the allocation, and not for the work after it
	}
	stream.end(bookkeeping)
	return err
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
	return wrap("free", b.owned.gpu, b.r.size, b.closer.run(func(retry bool) (bool, error) {
		if !retry && !b.owned.disown() {
			return false, nil
		}
		return b.owned.free(stream)
	}))
}

func (a *allocation) free(stream *Stream) (kept bool, err error) {
	err = a.markClosed()
	// Importers and third-party mappings must let go before the free is queued.
	if x := a.more.Load(); x == nil || x.hooks == nil && x.mappings == nil {
		var freed bool
		if freed, err = a.queueFree(stream); freed {
			return false, joined(err, a.pool.unref())
		}
	}
	kept, closeErr := a.close()
	return kept, joined(err, closeErr)
}

func (a *allocation) queueFree(stream *Stream) (freed bool, err error) {
	var room [2]point
	uses := a.pending(room[:0], true)
	for _, p := range uses {
		if p.stream != stream { // this may take a moment, so it comes before the stream is locked
			if err := p.ensureMark(); err != nil {
				return false, err
			}
		}
	}
	if err := stream.begin(bookkeeping); err != nil {
		return false, err
	}
	defer stream.end(bookkeeping)
	for _, p := range uses {
		if err := stream.follow(p); err != nil {
			return false, err
		}
	}
	if !a.gpu.machine.orphans.Empty() {
		if err := stream.followOrphans(a.whole, true); err != nil {
			return false, err
		}
	}
	a.unindex()
	if a.whole.ptr == 0 {
		return true, nil
	}
	if batch := stream.batch.Load(); stream.freed.Load() != batch {
		stream.freed.Store(batch)
	}
	err = stream.call(func() error {
		err := driver.MemFreeAsync(a.whole.ptr, stream.handle)
		freed = err == nil
		return err
	})
	return freed, err
}
