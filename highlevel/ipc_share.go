package highlevel

import (
	"context"
	"os"
	"slices"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/highlevel/internal/sys"
)

// source is something that can be exported, in the form that CUDA shares it.
type source struct {
	resource  *resource
	region    region // of memory
	event     *Event
	hook      *closeHook    // revokes the key
	described ipcwire.Fixed // its kind, GPU, object and extent
	grant     ipcwire.Grant
	// prepare runs for each import, and returns the descriptors that go with the grant.
	prepare func() ([]*os.File, error)
}

func notShareable(format string, args ...any) error { return because(ErrNotShareable, format, args...) }

// share picks the mechanism for r's kind. The caller holds r.
func (r region) share(ctx context.Context) (source, error) {
	a := r.a
	s := source{resource: &a.resource, region: r, described: ipcwire.Fixed{GPU: ipcwire.ID(a.gpu.UUID), Length: uint64(r.size)}}
	s.described.Object = a.root().identity()
	var base cudadrv.DevicePtr
	var err error
	switch {
	case r.size == 0:
		err = invalid("the view is empty")
	case a.imported:
		err = notShareable("this memory is imported: pass on its key instead")
	case a.kind == KindDevice:
		base, err = s.sharePlain()
	case a.pool != nil:
		base, err = s.sharePooled(ctx)
	case a.stripes != nil:
		base, err = s.shareStriped(a.stripes)
	case a.kind == KindPinned || a.kind == KindManaged:
		err = notShareable("CUDA has no way for %v: use Alloc, or AllocStriped with HostNodes and Shareable", a.kind)
	default:
		err = notShareable("this is borrowed %v: use a pool with PoolOptions.Shareable, or Striping.Shareable", a.kind)
	}
	if err != nil {
		return s, err
	}
	s.described.Offset = uint64(r.ptr - base)
	return s, r.awaitOrphans(ctx, false) // an importer's work could not be made to follow them
}

// legacyHandle returns the handle of the allocation that holds r, and that allocation.
func (r region) legacyHandle() (handle cudadrv.IPCMemHandle, info MemoryInfo, err error) {
	g := r.a.gpu
	if r.a.global {
		return handle, info, notShareable("CUDA has no way for a module's global: copy it to memory from Alloc")
	}
	if err := g.require(g.Can.SharePlain, "sharing of plain memory"); err != nil {
		return handle, info, err
	}
	if info, err = classifyByte(r.ptr); err != nil {
		return handle, info, err
	}
	if info.Device != g.Ordinal {
		return handle, info, notShareable("the memory is borrowed from GPU %d: borrow it there", info.Device)
	}
	err = g.ctx.Do(func() (err error) {
		handle, err = cudadrv.IPCGetMemHandle(info.Base)
		return err
	})
	return handle, info, err
}

func (s *source) sharePlain() (cudadrv.DevicePtr, error) {
	handle, info, err := s.region.legacyHandle()
	s.described.Kind, s.described.Size, s.grant.Handle = ipcwire.Plain, uint64(info.Size), handle.Reserved
	s.prepare = func() ([]*os.File, error) {
		// The owner of borrowed memory can free it, and the handle would then open its successor.
		now, err := classifyByte(info.Base)
		if err == nil && now.bufferID != info.bufferID {
			err = because(ErrRevoked, "its owner has freed the memory")
		}
		return nil, err
	}
	return info.Base, err
}

func (s *source) sharePooled(ctx context.Context) (base cudadrv.DevicePtr, err error) {
	a := s.region.a.root()
	if !a.pool.shareable {
		return 0, notShareable("this pool memory needs a pool made with PoolOptions.Shareable")
	}
	if err := a.allocation().await(ctx); err != nil {
		return 0, err
	}
	a.index() // this process may import the key
	s.described.Kind, s.described.Size, s.grant.Pool = ipcwire.Pool, uint64(a.whole.size), a.pool.identity()
	s.prepare = func() ([]*os.File, error) {
		return exportFiles(a.gpu, 1, func(int) (int32, error) { return cudadrv.MemPoolExportToFD(a.pool.handle, 0) })
	}
	if !a.pool.exported.Load() { // the driver exports no pointer of a pool that never was
		files, err := s.prepare()
		if ipcsock.CloseFiles(files); err != nil {
			return 0, err
		}
		a.pool.exported.Store(true)
	}
	return a.whole.ptr, a.gpu.ctx.Do(func() error {
		data, err := cudadrv.MemPoolExportPointer(a.whole.ptr)
		s.grant.Handle = data.Reserved
		return err
	})
}

func (s *source) shareStriped(stripes *stripes) (cudadrv.DevicePtr, error) {
	if stripes.growable {
		return 0, notShareable("importers could not follow a growable buffer: use AllocStriped with Striping.Shareable")
	} else if !stripes.shareable {
		return 0, notShareable("this striped memory needs Striping.Shareable")
	}
	for _, p := range stripes.places {
		s.grant.Stripes = append(s.grant.Stripes, ipcwire.ID(p.uuid))
	}
	if i := slices.IndexFunc(s.grant.Stripes, func(id ipcwire.ID) bool { return id != ipcwire.ID{} }); i >= 0 {
		s.described.GPU = s.grant.Stripes[i]
	}
	s.described.Kind, s.described.Size = ipcwire.Striped, uint64(stripes.reserved)
	s.prepare = func() ([]*os.File, error) {
		return exportFiles(stripes.a.gpu, len(stripes.places), func(i int) (int32, error) {
			handle, err := cudadrv.MemRetainAllocationHandle(stripes.at(i))
			if err != nil {
				return -1, err
			}
			fd, err := cudadrv.MemExportToFD(handle, 0)
			if err != nil {
				fd = -1
			}
			return fd, joined(err, cudadrv.MemRelease(handle))
		})
	}
	return stripes.base, nil
}

// exportFiles collects n descriptors, or none. One that comes with an error is closed if it is above 0.
func exportFiles(g *gpu, n int, export func(i int) (int32, error)) (files []*os.File, err error) {
	err = g.ctx.Do(func() error {
		for i := range n {
			fd, err := export(i)
			if err == nil || fd > 0 {
				files = append(files, sys.Own(fd, "exported"))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		ipcsock.CloseFiles(files)
		return nil, err
	}
	return files, nil
}

func (e *Event) share() (source, error) {
	s := source{resource: &e.resource, event: e, described: ipcwire.Fixed{Kind: ipcwire.Event, GPU: ipcwire.ID(e.gpu.UUID)}}
	s.described.Object = e.identity()
	s.prepare = func() ([]*os.File, error) { return nil, nil }
	if e.revoked != nil {
		return s, notShareable("this event is imported: pass on its key instead")
	} else if !e.options.Shareable {
		return s, notShareable("this event needs EventOptions.Shareable")
	}
	err := e.gpu.ctx.Do(func() error {
		handle, err := cudadrv.IPCGetEventHandle(e.handle)
		s.grant.Handle = handle.Reserved
		return err
	})
	return s, err
}
