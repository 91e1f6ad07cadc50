package ipcmap

import (
	"sync"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/highlevel/internal/lease"
	"github.com/cubind/cubind/highlevel/internal/undo"
)

// The driver gives a process one handle for a pool that it imports, and one pointer for each of the
// pool's buffers, however often it is asked and for whichever GPU. It counts neither, so this file does.

// poolID names another process's pool. Unlike a CUDA handle, it is never reused.
type poolID struct {
	process ipcwire.ID
	number  uint64
}

// importedPool is another process's pool.
type importedPool struct {
	id    poolID
	users int // the mappings, and those being opened; the lock of Pools guards this

	mu       sync.Mutex         // held across driver calls
	handle   cudadrv.MemoryPool // 0 while it has no buffer
	mappings map[cudadrv.DevicePtr]int
	peers    map[cudadrv.MemLocation]bool // the GPUs that were granted it, other than its own
}

// Pools lists the pools that one loaded driver has imported. The zero value is empty.
type Pools struct {
	mu sync.Mutex
	of map[poolID]*importedPool
}

func (ps *Pools) join(id poolID) *importedPool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.of == nil {
		ps.of = map[poolID]*importedPool{}
	}
	p := ps.of[id]
	if p == nil {
		p = &importedPool{id: id, mappings: map[cudadrv.DevicePtr]int{}, peers: map[cudadrv.MemLocation]bool{}}
		ps.of[id] = p
	}
	p.users++
	return p
}

// leave frees a buffer after its last mapping, and the pool after its last buffer. ptr is 0 after a failure to open one.
func (ps *Pools) leave(p *importedPool, ptr cudadrv.DevicePtr) (err error) {
	p.mu.Lock()
	if p.mappings[ptr]--; p.mappings[ptr] <= 0 {
		if delete(p.mappings, ptr); ptr != 0 {
			err = cudadrv.MemFree(ptr)
		}
	}
	if len(p.mappings) == 0 && p.handle != 0 {
		for peer := range p.peers {
			err = errs.Join(err, driver.RevokePoolGrant(p.handle, peer))
		}
		err = errs.Join(err, driver.MemPoolDestroy(p.handle))
		p.handle = 0
		clear(p.peers)
	}
	p.mu.Unlock()

	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p.users--; p.users == 0 {
		delete(ps.of, p.id)
	}
	return err
}

// open returns the pointer of one of the pool's buffers, for a GPU to use.
func (p *importedPool) open(g *GPU, grant *lease.Grant) (ptr cudadrv.DevicePtr, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.handle == 0 {
		handle, err := cudadrv.MemPoolImportFromFD(int32(grant.Files[0].Fd()), 0)
		if err != nil {
			return 0, err
		}
		p.handle = handle
	}
	// The exporter's grants do not carry over, and what the driver reports may be an earlier pool's.
	if err := cudadrv.MemPoolSetAccess(p.handle, []cudadrv.MemAccessDesc{g.grant(false)}); err != nil {
		return 0, err
	}
	if grant.Key.GPU != g.UUID {
		p.peers[g.location()] = true
	}
	if ptr, err = cudadrv.MemPoolImportPointer(p.handle, &cudadrv.MemPoolPtrExportData{Reserved: grant.Grant.Handle}); err != nil {
		return 0, err
	}
	p.mappings[ptr]++
	return ptr, nil
}

func (m *Mapping) openPooled(g *GPU, grant *lease.Grant, steps *undo.List) (err error) {
	p := g.Pools.join(poolID{grant.Key.Process, grant.Grant.Pool})
	steps.Add(func() error { return g.Pools.leave(p, m.Base) })
	if m.Base, err = p.open(g, grant); err != nil {
		return err
	}
	extent, err := cudadrv.PointerGetAttributes([]cudadrv.PointerAttribute{cudadrv.PointerAttributeRangeStartAddr, cudadrv.PointerAttributeRangeSize}, m.Base)
	if err == nil {
		m.Size = min(m.Size, int(extent[0]+extent[1]-uint64(m.Base)))
	}
	return err
}
