package highlevel

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/poll"
)

// CUDA allows a pool to be destroyed while its frees are still queued. But driver 580 then
// crashes some calls later: a C program with one thread shows it within about 30 pools.
// So a pool is destroyed only once each of its frees has been synchronized. Neither Free
// nor a pool's Close may wait for that, so a goroutine does.

// dyingPools lists a machine's pools that are waiting for their frees.
type dyingPools struct {
	pending atomic.Bool // the list is not empty, or there is a failure
	mu      sync.Mutex
	list    []*dyingPool
	failure error // that no wait has reported yet
}

type dyingPool struct {
	frees []point
	gone  chan struct{}
}

// destroy is a pool's release step. Each free in stream order has counted as a use of the pool.
func (p *pool) destroy() error {
	frees := p.pending(nil, true)
	if len(frees) == 0 {
		return p.destroyNow()
	}
	g, dying := p.gpu, &dyingPool{frees: frees, gone: make(chan struct{})}
	g.retain() // the pool still has its own reference, so this cannot fail
	all := &g.machine.dyingPools
	all.change(func() { all.list = append(all.list, dying) })
	go func() {
		var err error
		for _, free := range frees {
			over, drainErr := free.drain()
			// A drain that leaves the free pending is tried again. Its error is not kept: either the
			// stream is being captured, which ends, or a wait for the stream reports the same failure.
			if over {
				err = joined(err, drainErr)
			}
			for ; !over; over, _ = free.drain() {
				time.Sleep(quietInterval)
			}
		}
		err = joined(joined(err, p.destroyNow()), g.release())
		all.change(func() {
			all.list = slices.DeleteFunc(all.list, func(d *dyingPool) bool { return d == dying })
			all.failure = cmp.Or(all.failure, err)
		})
		close(dying.gone)
	}()
	return nil
}

// destroyNow runs once the pool's frees have finished.
func (p *pool) destroyNow() error {
	var err error
	for _, g := range p.gpu.machine.open() {
		for _, s := range g.active.snapshot() {
			// A failure here loses the pool, so it counts only if a second try fails too.
			if s.freed.Load() != 0 && s.synchronize() != nil {
				err = joined(err, s.synchronize())
			}
		}
	}
	if err != nil && !driver.Stopped(err) {
		return err // the pool is lost, which is better than a crash
	}
	return p.gpu.ctx.CleanUp(func() error {
		// Trimming is the slow part of destroying a pool, and holds up no wait if it is done first.
		return errors.Join(p.revokeGrants(), cudadrv.MemPoolTrimTo(p.handle, 0), driver.MemPoolDestroy(p.handle))
	})
}

// revokeGrants takes back what peers were granted, by this package or through the pool's handle.
// The driver uses a destroyed pool's handle again, and the new pool can inherit the old one's grants.
func (p *pool) revokeGrants() error {
	count, err := cudadrv.DeviceGetCount()
	for ordinal := range count {
		if int(ordinal) == p.gpu.Ordinal {
			continue
		}
		// A GPU that cannot be asked has no pools, and so no grant.
		peer := cudadrv.MemLocation{Type: cudadrv.MemLocationTypeDevice, ID: ordinal}
		if flags, askErr := cudadrv.MemPoolGetAccess(p.handle, &peer); askErr == nil && accessOf(flags) != NoAccess {
			err = joined(err, driver.RevokePoolGrant(p.handle, peer))
		}
	}
	return err
}

func (d *dyingPools) change(fn func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	fn()
	d.pending.Store(len(d.list) > 0 || d.failure != nil)
}

// await waits for the pools whose frees have all finished. So when a wait for a
// stream returns, the pools that were waiting only for that stream have gone.
func (d *dyingPools) await(ctx context.Context) (err error) {
	if !d.pending.Load() {
		return nil
	}
	d.mu.Lock()
	list := slices.Clone(d.list)
	d.mu.Unlock()
	for _, dying := range list {
		if slices.ContainsFunc(dying.frees, func(p point) bool { return !p.reached() }) {
			continue
		}
		if poll.Await(ctx, dying.gone) != nil {
			break // what the caller asked for has happened
		}
	}
	d.change(func() { err, d.failure = d.failure, nil })
	return err
}
