package highlevel

import (
	"errors"
	"fmt"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/highlevel/internal/undo"
)

// objectID names another process's allocation, pool or event. Unlike an address
// or a CUDA handle, it is never reused.
type objectID struct {
	process ipcwire.ID
	number  uint64
}

// mapping is another process's allocation or event, opened here.
type mapping struct {
	id     objectID
	base   cudadrv.DevicePtr
	size   int
	kind   Kind
	rights *rights
	event  cudadrv.Event
	steps  undo.List

	leases int // guarded by the importer's mapping
	// Guarded by the importer's mu: the leases that are not yet due, and those in use.
	kept, busy int
}

// importedPool is another process's pool, which its mappings share.
type importedPool struct {
	handle   cudadrv.MemoryPool
	mappings int
}

// mapGranted gives a lease the mapping of its allocation, opening it if need be.
func (im *importer) mapGranted(l *lease, granted answer) error {
	key := l.key.wire.Value()
	id := objectID{key.Process, key.Object}
	im.mapping.Lock()
	defer im.mapping.Unlock()
	m := im.mappings[id]
	if m == nil {
		var err error
		if m, err = im.open(id, key, granted); errors.Is(err, cudadrv.ErrAlreadyMapped) || errors.Is(err, cudadrv.ErrOutOfMemory) {
			// An idle mapping may be in the way.
			im.mu.Lock()
			im.evict(ImportCache{})
			im.mu.Unlock()
			im.sweep()
			m, err = im.open(id, key, granted)
		}
		if err != nil {
			return err
		}
		im.mappings[id] = m
	}
	m.leases++
	im.mu.Lock()
	defer im.mu.Unlock()
	l.mapping = m
	im.changeMapping(m, func() { m.kept++ })
	im.count(l)
	if key.Offset+key.Length > uint64(m.size) || (key.Kind == ipcwire.Event) != (m.event != 0) {
		return because(ErrBadKey, "it claims %d bytes at offset %d, and %d are mapped", key.Length, key.Offset, m.size)
	}
	return nil
}

func (im *importer) unmap(m *mapping) error {
	if m == nil {
		return nil
	}
	if m.leases--; m.leases > 0 {
		return nil
	}
	delete(im.mappings, m.id)
	return im.gpu.cleanUp(m.steps.Run)
}

func (im *importer) open(id objectID, key ipcwire.Key, granted answer) (*mapping, error) {
	want := map[ipcwire.Kind]int{ipcwire.Pool: 1, ipcwire.Striped: max(len(granted.grant.Stripes), 1)}[key.Kind]
	if len(granted.files) != want {
		return nil, because(ErrNoExporter, "%d descriptors arrived, not %d; this process may be out of them", len(granted.files), want)
	}
	gpus := granted.grant.Stripes
	if key.Kind != ipcwire.Striped {
		gpus = []ipcwire.ID{key.GPU}
	}
	for _, uuid := range gpus {
		if err := im.checkReach(UUID(uuid), key.Kind); err != nil {
			return nil, err
		}
	}
	g := im.gpu
	m := &mapping{id: id, size: int(key.Size), rights: rightsFor(g, ReadWrite)}
	err := g.do(func() (err error) {
		switch key.Kind {
		case ipcwire.Plain:
			m.kind = KindDevice
			m.base, m.size, err = openLegacy(g, &m.steps, granted.grant.Handle)
		case ipcwire.Pool:
			err = im.openPooled(m, granted)
		case ipcwire.Striped:
			err = m.openStriped(g, granted)
		default:
			if m.event, err = cudadrv.IPCOpenEventHandle(cudadrv.IPCEventHandle{Reserved: granted.grant.Handle}); err == nil {
				m.steps.Add(func() error { return cudadrv.EventDestroy(m.event) })
			}
		}
		return err
	})
	if err != nil {
		return nil, joined(err, g.cleanUp(m.steps.Run))
	}
	return m, nil
}

// checkReach says whether this GPU can use memory on another. It remembers a yes
// or a no, but not a failure to find out.
func (im *importer) checkReach(uuid UUID, kind ipcwire.Kind) error {
	g := im.gpu
	if uuid == (UUID{}) {
		return g.require(g.Can.StripeHost, "stripes in host memory")
	}
	err, known := im.reachable[uuid]
	if !known && uuid != g.UUID {
		var ordinal int
		if ordinal, err = findUUID(uuid); err == nil {
			err = checkAccess(g.Ordinal, ordinal)
		}
		if err == nil || errors.Is(err, ErrUnreachable) {
			im.reachable[uuid] = err
		}
	}
	if kind == ipcwire.Event && errors.Is(err, ErrUnreachable) { // waiting needs no access
		return nil
	}
	return err
}

// openLegacy returns the size that the driver really mapped.
func openLegacy(g *gpu, steps *undo.List, handle [64]byte) (cudadrv.DevicePtr, int, error) {
	if err := g.require(g.Can.SharePlain, "sharing of plain memory"); err != nil {
		return 0, 0, err
	}
	ptr, err := cudadrv.IPCOpenMemHandle(cudadrv.IPCMemHandle{Reserved: handle}, cudadrv.IPCMemLazyEnablePeerAccess)
	if err != nil {
		return 0, 0, err
	}
	steps.Add(func() error { return cudadrv.IPCCloseMemHandle(ptr) })
	base, size, err := cudadrv.MemGetAddressRange(ptr)
	return ptr, int(base + cudadrv.DevicePtr(size) - ptr), err
}

func (im *importer) openPooled(m *mapping, granted answer) (err error) {
	g, id := im.gpu, objectID{m.id.process, granted.grant.Pool}
	if err := g.require(g.Can.SharePool, "pools that processes can share"); err != nil {
		return err
	}
	p := im.pools[id]
	if p == nil {
		p = new(importedPool)
		if p.handle, err = cudadrv.MemPoolImportFromFD(int32(granted.files[0].Fd()), 0); err != nil {
			return err
		}
		im.pools[id] = p
	}
	p.mappings++
	m.steps.Add(func() error {
		if p.mappings--; p.mappings > 0 {
			return nil
		}
		delete(im.pools, id)
		return cudadrv.MemPoolDestroy(p.handle)
	})
	// The exporter's grants do not carry over.
	flags, err := cudadrv.MemPoolGetAccess(p.handle, new(g.location()))
	if err == nil && accessOf(flags) != ReadWrite {
		err = cudadrv.MemPoolSetAccess(p.handle, []cudadrv.MemAccessDesc{g.grant(ReadWrite)})
	}
	if err != nil {
		return err
	}
	if m.base, err = cudadrv.MemPoolImportPointer(p.handle, &cudadrv.MemPoolPtrExportData{Reserved: granted.grant.Handle}); err != nil {
		return err
	}
	m.steps.Add(func() error { return cudadrv.MemFree(m.base) })
	info, err := classifyByte(m.base)
	m.kind, m.size = KindPool, min(m.size, int(info.end()-m.base))
	return err
}

func (m *mapping) openStriped(g *gpu, granted answer) (err error) {
	if err := g.require(g.Can.ShareStriped, "striped memory that processes can share"); err != nil {
		return err
	}
	length := m.size / len(granted.files)
	if length == 0 {
		return because(ErrBadKey, "%d bytes cannot have %d stripes", m.size, len(granted.files))
	}
	m.kind, m.size = KindVirtual, length*len(granted.files)
	// The stripe's length suits every device, so its power of two is enough alignment.
	if m.base, err = reserveRange(&m.steps, m.size, min(length&-length, 1<<30), 0); err != nil {
		return err
	}
	for i, file := range granted.files {
		ptr := m.base + cudadrv.DevicePtr(i*length)
		handle, err := cudadrv.MemImportFromFD(int32(file.Fd()))
		if err == nil {
			var mapped bool
			if mapped, err = mapHandle(ptr, length, handle); mapped {
				m.steps.Add(func() error { return cudadrv.MemUnmap(ptr, uint64(length)) })
			}
		}
		if err != nil {
			return fmt.Errorf("stripe %d: %w", i, err)
		}
	}
	return cudadrv.MemSetAccess(m.base, uint64(m.size), []cudadrv.MemAccessDesc{g.grant(ReadWrite)})
}
