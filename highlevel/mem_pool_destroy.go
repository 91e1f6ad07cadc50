package highlevel

import (
	"errors"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
)

// CUDA allows a pool to be destroyed while its frees are still queued. But driver 580 then
// crashes some calls later: a C program with one thread shows it within about 30 pools.
// So a pool is destroyed only once each of its frees has been synchronized. Neither Free
// nor a pool's Close may wait for that, so a goroutine does.

// destroy is a pool's release step. Each free in stream order has counted as a use of the pool.
func (p *pool) destroy() error {
	frees := p.Pending(nil, true)
	if len(frees) == 0 {
		return p.destroyNow()
	}
	g := p.gpu
	g.retain() // the pool still has its own reference, so this cannot fail
	g.machine.releases.Add(frees, func() error { return joined(p.destroyNow(), g.release()) })
	return nil
}

// destroyNow runs once the pool's frees have finished.
func (p *pool) destroyNow() error {
	var err error
	for _, g := range p.gpu.machine.open() {
		for _, free := range g.Frees() {
			// A failure here loses the pool, so it counts only if a second try fails too.
			if free.Queue().Synchronize() != nil {
				err = joined(err, free.Queue().Synchronize())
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
