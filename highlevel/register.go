package highlevel

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/ffi"
	"github.com/cubind/cubind/internal/interval"
	"github.com/cubind/cubind/internal/sys"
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

// registration is one range that this package has registered with the driver.
type registration struct {
	gpu    *gpu
	access Access
	users  int
	pin    runtime.Pinner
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
	return newBuffer[T]("register", dev, KindPinned, len(s), func(r *region) error { return r.register(bytesOf(s), options) })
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
		r.a.steps.Add(unmap)
		return r.register(data, options)
	})
}

func (r *region) register(data []byte, options RegisterOptions) error {
	if len(data) == 0 {
		return nil
	}
	host := cubind.HostPtr(ffi.Data(data))
	want := interval.Range{Start: uint64(host), End: uint64(host) + uint64(len(data))}

	registered := &r.a.gpu.machine.registered
	registered.Lock()
	defer registered.Unlock()
	entry, found := registered.ranges.Overlap(want)
	switch {
	case !found:
		created, err := r.a.gpu.register(data, want, options)
		if err != nil {
			return err
		}
		entry = interval.Entry[*registration]{Range: want, Value: created}
	case !entry.Contains(want):
		return because(ErrOverlap, "%#x to %#x is registered, and this is %#x to %#x", entry.Start, entry.End, want.Start, want.End)
	case entry.Value.access < options.access():
		return because(ErrUnreachable, "the range is registered already, read-only")
	}
	r.a.steps.Add(func() error {
		runtime.KeepAlive(data)
		return unregister(entry)
	})
	if entry.Value != nil {
		entry.Value.users++
	}
	return r.adoptPinned(host, options.access())
}

// register returns nil for memory that other code has pinned.
func (g *gpu) register(data []byte, want interval.Range, options RegisterOptions) (*registration, error) {
	switch info, err := classify(cudadrv.DevicePtr(want.Start), len(data)); {
	case err != nil:
		return nil, err
	case info.Kind != KindPageable && info.Kind != KindPinned:
		return nil, invalid("this is %v, which needs no registration: see Borrow", info.Kind)
	case !info.Whole:
		return nil, because(ErrOverlap, "other code has pinned one end of it")
	case info.Kind == KindPinned:
		return nil, nil
	}
	flags := cudadrv.MemHostRegisterPortable | cudadrv.MemHostRegisterDeviceMap
	if options.ReadOnly {
		flags |= cudadrv.MemHostRegisterReadOnly
	}
	if err := errors.Join(g.require(g.Can.Register, "host registration"),
		g.require(!options.ReadOnly || g.Can.RegisterReadOnly, "read-only host registration; Upload copies such memory")); err != nil {
		return nil, err
	}
	created := &registration{gpu: g, access: options.access()}
	err := cudadrv.MemHostRegister(cubind.Pin(&created.pin, data), uint64(len(data)), flags)
	if err == nil {
		g.retain() // the registration dies with the context; the caller has a reference
		g.machine.registered.ranges.Add(want, created)
		return created, nil
	}
	created.pin.Unpin()
	if errors.Is(err, cudadrv.ErrHostMemoryAlreadyRegistered) {
		return nil, because(ErrOverlap, "%w", err)
	} else if errors.Is(err, cudadrv.ErrInvalidValue) && !options.ReadOnly {
		return nil, fmt.Errorf("%w (a read-only mapping needs RegisterOptions.ReadOnly)", err)
	}
	return nil, err
}

func unregister(entry interval.Entry[*registration]) error {
	reg := entry.Value
	if reg == nil {
		return nil
	}
	registered := &reg.gpu.machine.registered
	registered.Lock()
	defer registered.Unlock()
	if reg.users--; reg.users > 0 {
		return nil
	}
	registered.ranges.Remove(entry.Range)
	err := reg.gpu.cleanUp(func() error { return cudadrv.MemHostUnregister(cubind.HostPtr(entry.Start)) })
	reg.pin.Unpin()
	return joined(err, reg.gpu.release())
}

// adoptPinned points r at pinned host memory. Where the GPU's address of it is
// not the host's, it is valid on that GPU alone.
func (r *region) adoptPinned(host cubind.HostPtr, access Access) (err error) {
	if r.ptr, err = cudadrv.MemHostGetDevicePointer(host, 0); err != nil {
		return err
	}
	r.a.onHost, r.a.hostOffset, r.a.rights = true, cudadrv.DevicePtr(host)-r.ptr, rightsForAll(access)
	if r.a.hostOffset != 0 {
		r.a.rights = rightsFor(r.a.gpu, access)
	}
	return nil
}
