package highlevel

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/interval"
	"github.com/cubind/cubind/highlevel/internal/sys"
	"github.com/cubind/cubind/highlevel/internal/undo"
	"github.com/cubind/cubind/internal/ffi"
)

// RegisterOptions adjusts [Register] and [MapFile].
type RegisterOptions struct {
	// ReadOnly lets GPUs only read the memory. A read-only mapping needs it.
	ReadOnly bool
}

func (o RegisterOptions) access() Access {
	if o.ReadOnly {
		return ReadOnly
	}
	return ReadWrite
}

// registration is one range that this package has pinned, by allocating or
// registering it. Every buffer in the range is a user, and the last runs the steps.
type registration struct {
	interval.Range
	access Access
	users  int
	steps  undo.List
}

// registrations also keeps Go memory alive whose buffer was dropped without a Close.
type registrations struct {
	sync.Mutex
	ranges interval.Set[*registration]
}

// Register page-locks the memory of s until Close, so that GPUs can use it in
// place and copy it asynchronously.
//
// Registrations are counted: a range inside a registered one shares it. Memory
// that other code pinned is used as it is, and never unpinned. A range of which
// only a part is pinned fails with [ErrOverlap].
func Register[T any](dev *Device, s []T, options RegisterOptions) (*Buffer[T], error) {
	return newBuffer[T]("register", dev, KindPinned, len(s), func(r *region) error { return r.register(bytesOf(s), options.access(), nil) })
}

// MapFile maps a whole file, shared, and registers it. The file must not shrink
// meanwhile. Linux lets few file systems besides tmpfs be pinned for writing.
func MapFile[T any](dev *Device, file *os.File, options RegisterOptions) (*Buffer[T], error) {
	return newBuffer[T]("map a file", dev, KindPinned, 0, func(r *region) error {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		if r.size = int(info.Size()); !info.Mode().IsRegular() {
			return invalid("%s is not a regular file", file.Name())
		}
		if err := checkElements[T](0, r.size); err != nil || r.size == 0 {
			return err
		}
		data, unmap, err := sys.Map(file, r.size, !options.ReadOnly)
		if err != nil {
			return fmt.Errorf("%s, with %v: %w", file.Name(), options.access(), err)
		}
		return r.register(data, options.access(), undo.List{unmap})
	})
}

// register points r at host memory, pinning it if nobody has. It takes over the
// steps that release the memory itself. With NoAccess, r gets what access there is.
func (r *region) register(data []byte, access Access, steps undo.List) error {
	if len(data) == 0 {
		return nil
	}
	a, host := r.a, cubind.HostPtr(ffi.Data(data))
	want := interval.Range{Start: uint64(host), End: uint64(host) + uint64(len(data))}
	registered := &a.gpu.machine.registered
	registered.Lock()
	defer registered.Unlock()
	entry, found := registered.ranges.Overlap(want)
	reg := entry.Value
	if !found {
		reg = &registration{Range: want, access: access, steps: steps}
		if foreign, err := a.gpu.pin(reg, data); err != nil {
			return reg.steps.Fail(err)
		} else if !foreign {
			registered.ranges.Add(want, reg)
		}
	} else if *a.steps() = append(*a.steps(), steps...); !entry.Contains(want) {
		return because(ErrOverlap, "%#x to %#x is registered, and this is %#x to %#x", entry.Start, entry.End, want.Start, want.End)
	}
	a.join(reg)
	if reg.access < access {
		return because(ErrUnreachable, "the range is registered already, read-only")
	}
	var err error
	r.ptr, err = cudadrv.MemHostGetDevicePointer(host, 0) // the same on every GPU
	a.onHost, a.hostOffset, a.rights = true, cudadrv.DevicePtr(host)-r.ptr, rightsForAll(cmp.Or(access, reg.access))
	return err
}

// pin registers data with the driver, unless other code has pinned it.
func (g *gpu) pin(reg *registration, data []byte) (foreign bool, err error) {
	pinner := new(runtime.Pinner)
	host := cubind.Pin(pinner, data)
	reg.steps.Add(func() error { pinner.Unpin(); return nil })
	switch info, err := classify(cudadrv.DevicePtr(host), len(data)); {
	case err != nil:
		return false, err
	case info.Kind != KindPageable && info.Kind != KindPinned:
		return false, invalid("this is %v, which needs no registration: see Borrow", info.Kind)
	case !info.Whole:
		return false, because(ErrOverlap, "other code has pinned one end of it")
	case info.Kind == KindPinned:
		flags, err := cudadrv.PointerGetAttribute(cudadrv.PointerAttributeAccessFlags, cudadrv.DevicePtr(host))
		if reg.access = ReadWrite; accessOf(cudadrv.MemAccessFlags(flags)) == ReadOnly {
			reg.access = ReadOnly
		}
		return true, err
	}
	flags, readOnly := cudadrv.MemHostRegisterPortable|cudadrv.MemHostRegisterDeviceMap, reg.access == ReadOnly
	if readOnly {
		flags |= cudadrv.MemHostRegisterReadOnly
	}
	if err := joined(g.require(g.Can.Register, "host registration"),
		g.require(!readOnly || g.Can.RegisterReadOnly, "read-only host registration; Upload copies such memory")); err != nil {
		return false, err
	}
	switch err = cudadrv.MemHostRegister(host, uint64(len(data)), flags); {
	case err == nil:
		reg.releaseOn(g, func() error { return cudadrv.MemHostUnregister(host) })
	case errors.Is(err, cudadrv.ErrHostMemoryAlreadyRegistered):
		err = because(ErrOverlap, "%w", err)
	case errors.Is(err, cudadrv.ErrInvalidValue):
		err = fmt.Errorf("%w (a read-only mapping needs RegisterOptions.ReadOnly, and ranges on one page must agree in that option)", err)
	}
	return false, err
}

// releaseOn adds the step that unpins the range. It holds the GPU, whose context the pinning belongs to.
func (reg *registration) releaseOn(g *gpu, unpin func() error) {
	g.retain() // the caller has a reference, so this cannot fail
	reg.steps.Add(func() error { return joined(g.ctx.CleanUp(unpin), g.release()) })
}

// ownPinned lists newly allocated pinned memory, so that a registration inside it keeps it alive.
func (a *allocation) ownPinned(ptr cubind.HostPtr, size int) {
	reg := &registration{Range: interval.Range{Start: uint64(ptr), End: uint64(ptr) + uint64(size)}, access: ReadWrite}
	reg.releaseOn(a.gpu, func() error { return cudadrv.MemFreeHost(ptr) })
	registered := &a.gpu.machine.registered
	registered.Lock()
	defer registered.Unlock()
	registered.ranges.Add(reg.Range, reg)
	a.join(reg)
}

// join makes a a user of reg until its release. The caller holds the lock.
func (a *allocation) join(reg *registration) {
	reg.users++
	a.steps().Add(func() error {
		registered := &a.gpu.machine.registered
		registered.Lock()
		defer registered.Unlock()
		if reg.users--; reg.users > 0 {
			return nil
		}
		if entry, _ := registered.ranges.Overlap(reg.Range); entry.Value == reg {
			registered.ranges.Remove(reg.Range)
		}
		return reg.steps.Run()
	})
}
