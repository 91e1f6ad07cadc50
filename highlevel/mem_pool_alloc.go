package highlevel

import (
	"context"
	"unsafe"

	"github.com/cubind/cubind/cudadrv"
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
func AllocAsync[T any](pool *Pool, stream *Stream, n int) (*Buffer[T], error) {
	const op = "allocate from a pool"
	size, err := bytesFor[T](n)
	if err == nil {
		err = pool.hold()
	}
	if err != nil {
		return nil, wrap(op, nil, size, err)
	}
	p := pool.p
	both := new(poolBuffer[T])
	r, a := &both.buffer.r, &both.a
	a.gpu, a.traits, a.rights = p.gpu, &p.traits, p.rights
	r.a, r.size, both.buffer.owned = a, size, a
	if err = stream.begin(); err == nil {
		if size > 0 {
			r.ptr, err = cudadrv.MemAllocFromPoolAsync(uint64(size), p.handle, stream.handle)
		}
		a.pooled.ptr, a.pooled.size = r.ptr, size
		a.born = stream.queued.Load() + 1
		a.first = useBy(stream, a.born)
		err = stream.end(err)
	}
	if err != nil {
		a.addPoolSteps()
		return nil, r.wrap(op, joined(err, a.close()))
	}
	a.track()
	return &both.buffer, nil
}

// addPoolSteps prepares a release by the host. A free in stream order needs no
// steps, so the allocation does not pay for them.
func (a *allocation) addPoolSteps() {
	l := a.ledger()
	l.mu.Lock()
	defer l.mu.Unlock()
	later := l.steps
	l.steps = nil
	l.steps.Add(a.pool.drop)
	if a.pooled.ptr != 0 {
		a.onRelease(a.freeNow)
	}
	l.steps = append(l.steps, later...)
}

// freeNow frees on a stream of the engine's, because cuMemFree leaves the bytes
// in the pool's count of used memory. It falls back on cuMemFree rather than leak.
func (a *allocation) freeNow() error {
	queued := false
	err := a.gpu.engine.Run(context.Background(), func(stream cudadrv.Stream) error {
		err := cudadrv.MemFreeAsync(a.pooled.ptr, stream)
		queued = err == nil
		return err
	})
	if !queued {
		return joined(err, cudadrv.MemFree(a.pooled.ptr))
	}
	return err
}

// Free is Close for pool memory that does not wait: the memory returns to its
// pool in the stream's order, after its queued uses on every stream. If that
// cannot be queued, if the buffer was ever exported or mapped for DMA, or for any
// other memory, it waits as Close does.
func (b *Buffer[T]) Free(stream *Stream) error {
	if b == nil || b.owned == nil || b.owned.pool == nil {
		return b.Close()
	}
	if !b.disown() {
		return nil
	}
	return wrap("free", b.owned.gpu, b.r.size, b.owned.free(stream))
}

func (a *allocation) free(stream *Stream) error {
	_, err := a.shut()
	// Importers and third-party mappings must let go before the free is queued.
	if l := a.kept.Load(); l == nil || l.exports == nil && len(l.steps) == 0 {
		var freed bool
		if freed, err = a.queueFree(stream); freed {
			return joined(err, a.pool.drop())
		}
	}
	a.addPoolSteps()
	return joined(err, a.drop())
}

func (a *allocation) queueFree(stream *Stream) (freed bool, err error) {
	err = a.eachPending(stream, func(other *Stream, number uint64) error {
		if err := stream.begin(); err != nil {
			return err
		}
		return stream.end(stream.follow(other, number))
	})
	if err == nil {
		err = stream.begin()
	}
	if err != nil {
		return false, err
	}
	if a.pooled.ptr != 0 {
		err = cudadrv.MemFreeAsync(a.pooled.ptr, stream.handle)
	}
	if !stream.freed.Load() {
		stream.freed.Store(true)
	}
	return err == nil, stream.end(err)
}
