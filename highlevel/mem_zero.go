package highlevel

import (
	"context"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/poll"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// New memory is zeroed on a stream that has nothing else, so that allocating does not wait for
// a busy GPU. The memory's uses wait for that on the GPU, and whatever reveals its address waits on the host.

// zeroer is that stream. It has the highest priority, and holds no reference to its GPU.
type zeroer struct {
	driver driver.Stream
	q      track.Queue
}

func (g *gpu) startZeroer() error {
	z := &g.zeroer
	z.driver = driver.Stream{Context: &g.ctx, NeedsContext: !g.ctx.Optional}
	z.q.Brief()
	return g.ctx.Do(func() error {
		_, greatest, err := cudadrv.CtxGetStreamPriorityRange()
		if err != nil {
			return err
		}
		if z.driver.Handle, err = cudadrv.StreamCreateWithPriority(cudadrv.StreamNonBlocking, greatest); err != nil {
			return err
		}
		g.steps.Add(func() error { // every buffer has waited for its own zeroing
			return g.ctx.CleanUp(func() error { return joined(z.q.Destroy(), cudadrv.StreamDestroy(z.driver.Handle)) })
		})
		return z.q.Start(&g.GPU, &z.driver)
	})
}

// zero queues the zeroing of some memory, and returns the point after it. It runs with the context current.
func (g *gpu) zero(e extent) (done track.Point, err error) {
	if e.size <= 0 {
		return done, nil
	}
	z := &g.zeroer
	err = z.q.Run(track.Entry, 1, nothing, func() error {
		if err := cudadrv.MemsetD8Async(e.ptr, 0, uint64(e.size), z.driver.Handle); err != nil {
			return err
		}
		done = z.q.Here()
		return z.q.Mark()
	})
	if err != nil {
		_, _ = done.Drain() // the caller frees the memory next, and reports the first error
	}
	return done, err
}

// ownZeroed is [region.own] for memory whose first size bytes are to be zeroed.
func (r *region) ownZeroed(size int) error {
	done, err := r.a.gpu.zero(extent{r.ptr, size})
	if err == nil {
		r.own(done)
	}
	return err
}

// awaitZeroed comes before code that this package does not track learns an address in a, which may be nil.
func (a *allocation) awaitZeroed() {
	if a == nil || a.gpu == nil {
		return
	}
	if ready := a.Place().Memory.Ready(); !ready.Reached() && ready.IsBrief() {
		// Sleep asks from another thread. This one may be in a host function, which must not call the driver.
		_ = poll.Sleep(context.Background(), ready.Query()) // a GPU that has failed reports that at its next use
	}
}
