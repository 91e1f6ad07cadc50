package highlevel

import (
	"context"

	"github.com/cubind/cubind/cudadrv"
)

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
	both := new(struct { // one Go allocation
		buffer Buffer[T]
		a      allocation
	})
	r, a := &both.buffer.r, &both.a
	a.gpu, a.kind, a.rights, a.pool = p.gpu, KindPool, p.rights, p
	r.a, r.size, both.buffer.owned = a, size, a
	if err = stream.begin(); err == nil {
		if size > 0 {
			r.ptr, err = cudadrv.MemAllocFromPoolAsync(uint64(size), p.handle, stream.handle)
		}
		a.pooled.ptr, a.pooled.size = r.ptr, size
		a.born = stream.queued + 1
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
	a.mu.Lock()
	defer a.mu.Unlock()
	a.needLedger()
	later := a.steps
	a.steps = nil
	a.steps.Add(a.pool.drop)
	if a.pooled.ptr != 0 {
		a.onRelease(a.freeNow)
	}
	a.steps = append(a.steps, later...)
}

// freeNow frees on a stream of the engine's, because cuMemFree leaves the bytes
// in the pool's count of used memory. It falls back on cuMemFree rather than leak.
func (a *allocation) freeNow() error {
	queued := false
	err := a.gpu.engine.run(context.Background(), func(stream cudadrv.Stream) error {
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
	if !a.shared.Load() && (a.ledger == nil || len(a.steps) == 0) {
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
