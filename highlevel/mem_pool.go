package highlevel

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/cudadrv"
)

// Pool allocates and frees GPU memory in stream order, without waiting for the GPU.
type Pool struct {
	p      *pool
	closed atomic.Bool
}

// pool lives as long as its Pool or any of its buffers.
type pool struct {
	resource
	handle    cudadrv.MemoryPool
	rights    *rights
	traits    traits // of its allocations
	shareable bool
	exported  atomic.Bool
	granting  sync.Mutex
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
		p.onRelease(func() error { return cudadrv.MemPoolDestroy(p.handle) })
		p.rights = rightsFor(g, ReadWrite)
		return cudadrv.MemPoolSetAttribute(p.handle, cudadrv.MemPoolAttrReleaseThreshold, math.MaxUint64)
	})
}

// DefaultPool returns the GPU's default pool, which other libraries use too. Its
// settings and grants are the whole process's, and Close does not undo them.
func (d *Device) DefaultPool() (*Pool, error) {
	return d.makePool("get the default pool", func(p *pool) (err error) {
		p.rights = &p.gpu.defaultPool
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
func (p *Pool) Handle() cudadrv.MemoryPool { return p.p.handle }

// Close refuses new allocations. The pool goes when its last buffer does.
func (p *Pool) Close() error {
	if p == nil || p.p == nil || p.closed.Swap(true) {
		return nil
	}
	return wrap("close a pool", p.p.gpu, 0, p.p.drop())
}

// hold keeps the pool until p.p.drop.
func (p *Pool) hold() error {
	if p == nil || p.p == nil {
		return invalid("the pool is nil")
	}
	if p.closed.Load() || !addIfAbove(&p.p.ledger().holds, -1) {
		return because(ErrClosed, "the pool")
	}
	return nil
}

func (p *Pool) with(op string, fn func(*pool) error) error {
	if err := p.hold(); err != nil {
		return wrap(op, nil, 0, err)
	}
	return wrap(op, p.p.gpu, 0, joined(fn(p.p), p.p.drop()))
}

// SetAccess grants another GPU the pool's buffers, present and future, or takes
// a grant back. Taking one back first waits for that GPU's streams.
func (p *Pool) SetAccess(ctx context.Context, dev *Device, access Access) error {
	return p.with("set a pool's access", func(p *pool) (err error) {
		if err := joined(checkContext(ctx), access.check()); err != nil {
			return err
		}
		peer, err := dev.retain()
		if err != nil {
			return err
		}
		defer func() { err = joined(err, peer.release()) }()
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
		p.granting.Lock()
		defer p.granting.Unlock()
		return p.rights.change(peer, access, func() error { return peer.settle(ctx) }, func() error {
			return p.gpu.ctx.Do(func() error { return cudadrv.MemPoolSetAccess(p.handle, []cudadrv.MemAccessDesc{peer.grant(access)}) })
		})
	})
}

// Access asks the driver what a GPU may do with the pool's buffers.
func (p *Pool) Access(dev *Device) (access Access, err error) {
	err = p.with("get a pool's access", func(p *pool) error {
		peer, err := dev.retain()
		if err != nil {
			return err
		}
		flags, err := cudadrv.MemPoolGetAccess(p.handle, new(peer.location()))
		access = accessOf(flags)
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

// Trim returns unused memory to the GPU, down to keep bytes. Memory counts as
// unused once the stream that freed it has been waited for.
func (p *Pool) Trim(keep int) error { return p.withBytes("trim a pool", keep, cudadrv.MemPoolTrimTo) }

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
	err = p.with("query a pool", func(p *pool) (err error) {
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
	return stats, err
}
