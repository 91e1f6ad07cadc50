package highlevel

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/poll"
	"github.com/cubind/cubind/highlevel/internal/reap"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// Pool allocates and frees GPU memory in stream order, without waiting for the GPU.
type Pool struct {
	p      *pool
	closer track.Closer
}

// pool lives as long as its Pool or any of its buffers.
type pool struct {
	resource
	handle    cudadrv.MemoryPool
	grants    *poolRights
	traits    traits // of its allocations
	shareable bool
	exported  atomic.Bool
}

// poolRights is the rights to a pool's buffers.
type poolRights struct {
	rights
	turn chan struct{} // held while they change
	// imports is the set of this process's imports of the buffers, as *allocation.
	imports sync.Map
}

func (r *poolRights) start(owner *gpu) {
	r.turn = make(chan struct{}, 1)
	r.set(owner, ReadWrite)
}

// askDriver returns a GPU's access to the pool. It also corrects the record of that, unless a change is under way.
func (p *pool) askDriver(g *gpu) (Access, error) {
	idle := false
	select {
	case p.grants.turn <- struct{}{}:
		idle = true
		defer func() { <-p.grants.turn }()
	default:
	}
	var flags cudadrv.MemAccessFlags
	err := p.gpu.ctx.Do(func() (err error) {
		flags, err = cudadrv.MemPoolGetAccess(p.handle, new(g.location()))
		return err
	})
	if err == nil && idle {
		p.grants.set(g, accessOf(flags))
	}
	return accessOf(flags), err
}

// PoolOptions adjusts [Device.NewPool].
type PoolOptions struct {
	// MaxSize caps the pool, in bytes, if it is not 0. The driver may round it up.
	MaxSize int
	// Shareable lets the pool's buffers be exported.
	Shareable bool
}

// PoolStats is a pool's use of memory, in bytes.
type PoolStats struct {
	Used, UsedPeak         int // by buffers
	Reserved, ReservedPeak int // from the GPU
}

// NewPool makes a pool on the GPU. It keeps all freed memory for reuse, until
// [Pool.Trim] or [Pool.SetReleaseThreshold].
func (d *Device) NewPool(options PoolOptions) (*Pool, error) {
	return d.makePool("create a pool", func(p *pool) (err error) {
		g := p.gpu
		if options.MaxSize < 0 {
			return invalid("the size cap %d is negative", options.MaxSize)
		}
		props := cudadrv.MemPoolProps{AllocType: cudadrv.MemAllocationTypePinned, Location: g.location(), MaxSize: uint64(options.MaxSize)}
		if p.shareable = options.Shareable; p.shareable {
			props.HandleTypes = cudadrv.MemHandleTypePOSIXFileDescriptor
			if err := g.require(g.Can.SharePool, "pools that processes can share"); err != nil {
				return err
			}
		}
		if p.handle, err = cudadrv.MemPoolCreate(&props); err != nil {
			return err
		}
		p.Steps.Add(p.destroy)
		p.grants = new(poolRights)
		p.grants.start(g)
		return cudadrv.MemPoolSetAttribute(p.handle, cudadrv.MemPoolAttrReleaseThreshold, math.MaxUint64)
	})
}

// DefaultPool returns the GPU's default pool, which other libraries use too. Its
// settings and grants are the whole process's, and Close does not undo them.
func (d *Device) DefaultPool() (*Pool, error) {
	return d.makePool("get the default pool", func(p *pool) (err error) {
		p.grants = &p.gpu.defaultPool
		p.traits.askDriver = func(g *gpu) error {
			_, err := p.askDriver(g)
			return err
		}
		p.handle, err = cudadrv.DeviceGetDefaultMemPool(p.gpu.handle())
		return err
	})
}

func (d *Device) makePool(op string, build func(*pool) error) (*Pool, error) {
	p := new(pool)
	p.traits.kind, p.traits.pool = KindPool, p
	err := p.open(d, func() error {
		if err := p.gpu.require(p.gpu.Can.Pool, "memory pools"); err != nil {
			return err
		}
		return build(p)
	})
	if err != nil {
		return nil, wrap(op, p.gpu, 0, err)
	}
	return &Pool{p: p}, nil
}

// Handle returns the driver's pool.
func (p *Pool) Handle() cudadrv.MemoryPool {
	return p.p.handle
}

// Close refuses new allocations. The pool goes when its last buffer does. If that was freed
// in stream order, the pool goes once the stream has got that far.
//
// The driver can crash if a pool goes while another thread is synchronizing. This package keeps
// its own waits clear of that moment, but cannot do so for other libraries'.
func (p *Pool) Close() error {
	if p == nil || p.p == nil {
		return nil
	}
	return wrap("close a pool", p.p.gpu, 0, p.closer.Run(func(bool) (bool, error) { return false, p.p.Unref() }))
}

// ref keeps the pool until p.p.Unref.
func (p *Pool) ref() error {
	if p == nil || p.p == nil {
		return invalid("the pool is nil")
	}
	if p.closer.Started() || !p.p.Ref() {
		return because(ErrClosed, "the pool")
	}
	return nil
}

func (p *Pool) with(op string, fn func(*pool) error) error {
	if err := p.ref(); err != nil {
		return wrap(op, nil, 0, err)
	}
	return wrap(op, p.p.gpu, 0, joined(fn(p.p), p.p.Unref()))
}

// within does the same as Pool.with, for a call that has a context and may be left with the last reference.
func (p *Pool) within(ctx context.Context, op string, fn func(*pool) error) error {
	if err := p.ref(); err != nil {
		return wrap(op, nil, 0, err)
	}
	err := fn(p.p)
	if p.p.Drop() {
		err = joined(err, reap.Within(ctx, p.p.Release))
	}
	return wrap(op, p.p.gpu, 0, err)
}

// SetAccess grants another GPU the pool's buffers, present and future, or takes
// a grant back. Taking one back first waits for that GPU's streams.
func (p *Pool) SetAccess(ctx context.Context, dev *Device, access Access) error {
	return p.within(ctx, "set a pool's access", func(p *pool) (err error) {
		if err := joined(ctx.Err(), access.check()); err != nil {
			return err
		}
		peer, err := dev.retain()
		if err != nil {
			return err
		}
		defer func() { err = joined(err, peer.releaseWithin(ctx)) }()
		switch {
		case peer == p.gpu && access != ReadWrite:
			return invalid("a pool's own GPU always has %v", ReadWrite)
		case peer == p.gpu:
			return nil
		case access != NoAccess:
			if err := joined(peer.require(peer.Can.Pool, "memory pools"), checkAccess(peer.Ordinal, p.gpu.Ordinal)); err != nil {
				return err
			}
		}
		if err := poll.Lock(ctx, p.grants.turn); err != nil {
			return err
		}
		defer func() { <-p.grants.turn }()
		return p.grants.change(peer, access, func() error { return p.awaitUsesBy(ctx, peer) }, func() error {
			return p.gpu.ctx.Do(func() error { return cudadrv.MemPoolSetAccess(p.handle, []cudadrv.MemAccessDesc{peer.grant(access)}) })
		})
	})
}

// awaitUsesBy waits for all that a peer may be doing with the pool's buffers: its
// streams' work, and transfers of the buffers that were imported for it.
func (p *pool) awaitUsesBy(ctx context.Context, peer *gpu) error {
	if err := track.WaitAll(ctx, peer.Unfinished()); err != nil {
		return err
	}
	for key := range p.grants.imports.Range {
		if a := key.(*allocation); a.gpu == peer {
			if err := a.AwaitUnused(ctx, a.whole.addresses()); err != nil {
				return err
			}
		}
	}
	return nil
}

// Access asks the driver what a GPU may do with the pool's buffers.
func (p *Pool) Access(dev *Device) (access Access, err error) {
	err = p.with("get a pool's access", func(p *pool) error {
		peer, err := dev.retain()
		if err != nil {
			return err
		}
		access, err = p.askDriver(peer)
		return joined(err, peer.release())
	})
	return access, err
}

// SetReleaseThreshold sets how many bytes the pool keeps for reuse. It returns the
// rest to the GPU when a stream that freed memory is waited for.
func (p *Pool) SetReleaseThreshold(bytes int) error {
	return p.withBytes("set a pool's release threshold", bytes, func(handle cudadrv.MemoryPool, bytes uint64) error {
		return cudadrv.MemPoolSetAttribute(handle, cudadrv.MemPoolAttrReleaseThreshold, bytes)
	})
}

// Trim returns unused memory to the GPU, down to keep bytes. Memory that was freed in stream
// order counts as unused once the stream has got that far. Trim does not wait for a busy stream.
func (p *Pool) Trim(keep int) error {
	return p.withBytes("trim a pool", keep, func(handle cudadrv.MemoryPool, keep uint64) error {
		if _, err := p.p.gpu.machine.reclaim(context.Background(), reap.Patience); err != nil {
			return err
		}
		return cudadrv.MemPoolTrimTo(handle, keep)
	})
}

func (p *Pool) withBytes(op string, bytes int, fn func(cudadrv.MemoryPool, uint64) error) error {
	return p.with(op, func(p *pool) error {
		if bytes < 0 {
			return invalid("the size %d is negative", bytes)
		}
		return p.gpu.ctx.Do(func() error { return fn(p.handle, uint64(bytes)) })
	})
}

// Stats returns the pool's use of memory.
func (p *Pool) Stats() (stats PoolStats, err error) {
	err = p.with("query a pool", func(p *pool) error {
		return p.gpu.ctx.Do(func() (err error) {
			get := func(attribute cudadrv.MemPoolAttribute) int {
				value, e := cudadrv.MemPoolGetAttribute(p.handle, attribute)
				err = errors.Join(err, e)
				return int(value)
			}
			stats = PoolStats{
				get(cudadrv.MemPoolAttrUsedMemCurrent), get(cudadrv.MemPoolAttrUsedMemHigh),
				get(cudadrv.MemPoolAttrReservedMemCurrent), get(cudadrv.MemPoolAttrReservedMemHigh),
			}
			return err
		})
	})
	return stats, err
}
