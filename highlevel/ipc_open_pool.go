package highlevel

import (
	"sync"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/highlevel/internal/lease"
)

// The driver gives a process one handle for a pool that it imports, and one pointer for each of the
// pool's buffers, however often it is asked and for whichever GPU. It counts neither, so this file does.

// poolID names another process's pool. Unlike a CUDA handle, it is never reused.
type poolID struct {
	machine *machine
	process ipcwire.ID
	number  uint64
}

// importedPool is another process's pool.
type importedPool struct {
	id    poolID
	users int // the mappings, and those being opened; the lock of importedPools guards this

	mu       sync.Mutex         // held across driver calls
	handle   cudadrv.MemoryPool // 0 while it has no buffer
	mappings map[cudadrv.DevicePtr]int
	peers    map[cudadrv.MemLocation]bool // the GPUs that were granted it, other than its own
}

var importedPools = struct {
	sync.Mutex
	of map[poolID]*importedPool
}{of: map[poolID]*importedPool{}}

func joinPool(id poolID) *importedPool {
	importedPools.Lock()
	defer importedPools.Unlock()
	p := importedPools.of[id]
	if p == nil {
		p = &importedPool{id: id, mappings: map[cudadrv.DevicePtr]int{}, peers: map[cudadrv.MemLocation]bool{}}
		importedPools.of[id] = p
	}
	p.users++
	return p
}

// leave frees a buffer after its last mapping, and the pool after its last buffer. ptr is 0 after a failure to open one.
func (p *importedPool) leave(ptr cudadrv.DevicePtr) (err error) {
	p.mu.Lock()
	if p.mappings[ptr]--; p.mappings[ptr] <= 0 {
		if delete(p.mappings, ptr); ptr != 0 {
			err = cudadrv.MemFree(ptr)
		}
	}
	if len(p.mappings) == 0 && p.handle != 0 {
		for peer := range p.peers {
			err = joined(err, revokePoolGrant(p.handle, peer))
		}
		err = joined(err, driver.MemPoolDestroy(p.handle))
		p.handle = 0
		clear(p.peers)
	}
	p.mu.Unlock()

	importedPools.Lock()
	defer importedPools.Unlock()
	if p.users--; p.users == 0 {
		delete(importedPools.of, p.id)
	}
	return err
}

// open returns the pointer of one of the pool's buffers, for a GPU to use.
func (p *importedPool) open(g *gpu, grant *lease.Grant) (ptr cudadrv.DevicePtr, err error) {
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
	if err := cudadrv.MemPoolSetAccess(p.handle, []cudadrv.MemAccessDesc{g.grant(ReadWrite)}); err != nil {
		return 0, err
	}
	if UUID(grant.Key.GPU) != g.UUID {
		p.peers[g.location()] = true
	}
	if ptr, err = cudadrv.MemPoolImportPointer(p.handle, &cudadrv.MemPoolPtrExportData{Reserved: grant.Grant.Handle}); err != nil {
		return 0, err
	}
	p.mappings[ptr]++
	return ptr, nil
}

func (m *mapping) openPooled(grant *lease.Grant) (err error) {
	g := m.gpu
	if err := g.require(g.Can.SharePool, "pools that processes can share"); err != nil {
		return err
	}
	p := joinPool(poolID{g.machine, grant.Key.Process, grant.Grant.Pool})
	m.steps.Add(func() error { return p.leave(m.base) })
	if m.base, err = p.open(g, grant); err != nil {
		return err
	}
	info, err := classifyByte(m.base)
	m.kind, m.size = KindPool, min(m.size, int(info.end()-m.base))
	return err
}
