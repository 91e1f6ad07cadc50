package highlevel

import (
	"errors"
	"fmt"
	"os"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/highlevel/internal/lease"
	"github.com/cubind/cubind/highlevel/internal/undo"
)

// opener opens other processes' memory and events on one GPU. It implements
// [lease.Opener], whose calls never overlap, so it needs no lock.
type opener struct {
	gpu       *gpu
	pools     map[poolID]*importedPool
	reachable map[UUID]error
}

// importers holds each GPU's leases and mappings.
var importers = newPerGPU(func(g *gpu) (*lease.Importer, error) {
	importer := lease.NewImporter(&opener{g, map[poolID]*importedPool{}, map[UUID]error{}})
	g.steps.Add(importer.Close)
	return importer, nil
})

// poolID names another process's pool. Unlike a CUDA handle, it is never reused.
type poolID struct {
	process ipcwire.ID
	number  uint64
}

// mapping is another process's allocation or event, opened here. It implements [lease.Mapping].
type mapping struct {
	gpu        *gpu
	base       cudadrv.DevicePtr
	size       int
	kind       Kind
	rights     *rights
	event      cudadrv.Event
	lastRecord lastRecord
	steps      undo.List
}

func (m *mapping) Size() int     { return m.size }
func (m *mapping) IsEvent() bool { return m.event != 0 }
func (m *mapping) Close() error  { return m.gpu.ctx.CleanUp(m.steps.Run) }

// importedPool is another process's pool, which its mappings share.
type importedPool struct {
	handle   cudadrv.MemoryPool
	mappings int
}

func (o *opener) Open(key ipcwire.Key, grant ipcwire.Grant, files []*os.File) (lease.Mapping, error) {
	want := map[ipcwire.Kind]int{ipcwire.Pool: 1, ipcwire.Striped: max(len(grant.Stripes), 1)}[key.Kind]
	if len(files) != want {
		return nil, because(ErrNoExporter, "%d descriptors arrived, not %d; this process may be out of them", len(files), want)
	}
	gpus := grant.Stripes
	if key.Kind != ipcwire.Striped {
		gpus = []ipcwire.ID{key.GPU}
	}
	for _, uuid := range gpus {
		if err := o.checkReach(UUID(uuid), key.Kind); err != nil {
			return nil, err
		}
	}
	g := o.gpu
	m := &mapping{gpu: g, size: int(key.Size), rights: rightsFor(g, ReadWrite)}
	err := g.ctx.Do(func() (err error) {
		switch key.Kind {
		case ipcwire.Plain:
			m.kind = KindDevice
			m.base, m.size, err = openLegacy(g, &m.steps, grant.Handle)
		case ipcwire.Pool:
			err = o.openPooled(m, poolID{key.Process, grant.Pool}, grant, files)
		case ipcwire.Striped:
			err = m.openStriped(g, files)
		default:
			if err := g.require(g.Can.ShareEvents, "interprocess events"); err != nil {
				return err
			}
			if m.event, err = cudadrv.IPCOpenEventHandle(cudadrv.IPCEventHandle{Reserved: grant.Handle}); err == nil {
				m.steps.Add(func() error { return cudadrv.EventDestroy(m.event) })
			}
		}
		return err
	})
	if errors.Is(err, cudadrv.ErrAlreadyMapped) || errors.Is(err, cudadrv.ErrOutOfMemory) {
		err = because(lease.ErrNoRoom, "%w", err)
	}
	if err != nil {
		return nil, joined(err, m.Close())
	}
	return m, nil
}

// checkReach says whether this GPU can use memory on another. It remembers a yes
// or a no, but not a failure to find out.
func (o *opener) checkReach(uuid UUID, kind ipcwire.Kind) error {
	g := o.gpu
	if uuid == (UUID{}) {
		return g.require(g.Can.StripeHost, "stripes in host memory")
	}
	err, known := o.reachable[uuid]
	if !known && uuid != g.UUID {
		var ordinal int
		if ordinal, err = findUUID(uuid); err == nil {
			err = checkAccess(g.Ordinal, ordinal)
		}
		if err == nil || errors.Is(err, ErrUnreachable) {
			o.reachable[uuid] = err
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
	steps.Add(func() error {
		return whenQuiet([]*gpu{g}, pauseForRelease, func() error { return cudadrv.IPCCloseMemHandle(ptr) })
	})
	base, size, err := cudadrv.MemGetAddressRange(ptr)
	return ptr, int(base + cudadrv.DevicePtr(size) - ptr), err
}

func (o *opener) openPooled(m *mapping, id poolID, grant ipcwire.Grant, files []*os.File) (err error) {
	g := o.gpu
	if err := g.require(g.Can.SharePool, "pools that processes can share"); err != nil {
		return err
	}
	p := o.pools[id]
	if p == nil {
		p = new(importedPool)
		if p.handle, err = cudadrv.MemPoolImportFromFD(int32(files[0].Fd()), 0); err != nil {
			return err
		}
		o.pools[id] = p
	}
	p.mappings++
	m.steps.Add(func() error {
		if p.mappings--; p.mappings > 0 {
			return nil
		}
		delete(o.pools, id)
		return driver.MemPoolDestroy(p.handle)
	})
	// The exporter's grants do not carry over.
	flags, err := cudadrv.MemPoolGetAccess(p.handle, new(g.location()))
	if err == nil && accessOf(flags) != ReadWrite {
		err = cudadrv.MemPoolSetAccess(p.handle, []cudadrv.MemAccessDesc{g.grant(ReadWrite)})
	}
	if err != nil {
		return err
	}
	if m.base, err = cudadrv.MemPoolImportPointer(p.handle, &cudadrv.MemPoolPtrExportData{Reserved: grant.Handle}); err != nil {
		return err
	}
	m.steps.Add(func() error { return cudadrv.MemFree(m.base) })
	info, err := classifyByte(m.base)
	m.kind, m.size = KindPool, min(m.size, int(info.end()-m.base))
	return err
}

func (m *mapping) openStriped(g *gpu, files []*os.File) (err error) {
	if err := g.require(g.Can.ShareStriped, "striped memory that processes can share"); err != nil {
		return err
	}
	length := m.size / len(files)
	if length == 0 {
		return because(ErrBadKey, "%d bytes cannot have %d stripes", m.size, len(files))
	}
	m.kind, m.size = KindVirtual, length*len(files)
	// The stripe's length suits every device, so its power of two is enough alignment.
	if m.base, err = reserveRange(&m.steps, m.size, min(length&-length, 1<<30), 0); err != nil {
		return err
	}
	for i, file := range files {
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
