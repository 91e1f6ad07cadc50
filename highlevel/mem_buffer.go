package highlevel

import (
	"context"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/layout"
	"github.com/cubind/cubind/highlevel/internal/reap"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// Buffer owns memory, and is a [View] of all of it.
type Buffer[T any] struct {
	View[T]
	owned  *allocation // whatever a caller assigns to View
	closer track.Closer
}

// Close waits for the queued work that uses the memory, and releases it. It does not wait
// for other work, or hold up other goroutines. If the memory has other owners, from
// [Buffer.Retain] or [View.Part], Close only gives up this one's share, and its views go on working.
//
// Close revokes the memory's keys. The release then waits for their leases, but Close does so
// only for borrowed memory. Pinned and managed memory goes back to the system once the GPU
// is idle, and Close waits for that only if more than 1 GiB, or 1,024 buffers, are waiting.
// Registered memory is unregistered before Close returns: see [Register].
//
// If the driver refuses to say whether the work is over, Close keeps the memory and returns
// an error. The buffer stays closed, and a later Close tries again.
func (b *Buffer[T]) Close() error {
	if b == nil || b.owned == nil {
		return nil
	}
	return wrap("close a buffer", b.owned.gpu, b.r.size, b.closer.Run(func(retry bool) (bool, error) {
		if !retry && !b.owned.disown() {
			return false, nil
		}
		return b.owned.close()
	}))
}

// Retain returns a second owner. The memory stays open until every owner is closed.
func (b *Buffer[T]) Retain() (*Buffer[T], error) {
	r := b.region()
	err := r.check()
	if err == nil && !b.addOwner() {
		err = ErrClosed
	}
	if err != nil {
		return nil, r.wrap("retain a buffer", err)
	}
	return &Buffer[T]{View: b.View, owned: b.owned}, nil
}

func (b *Buffer[T]) addOwner() bool {
	return b.owned != nil && !b.closer.Started() && b.owned.addOwner()
}

// newBuffer makes a buffer of n elements. It runs build with the context current;
// build sets the region's address, adds the steps that release it, and names it.
func newBuffer[T any](op string, dev *Device, kind Kind, n int, build func(r *region) error) (*Buffer[T], error) {
	size, err := bytesFor[T](n)
	r := region{a: &allocation{traits: &traits{kind: kind}}, size: size}
	if err == nil {
		err = r.a.open(dev, func() error {
			r.a.rights = &r.a.gpu.plain
			err := build(&r)
			if err == nil && r.a.Place().Memory == nil { // it is empty
				r.own(track.Point{})
			}
			return err
		})
	}
	if err != nil {
		if r.a.Place().Memory != nil {
			r.a.Unname()
		}
		return nil, r.wrap(op, err)
	}
	r.a.track()
	return &Buffer[T]{View: View[T]{r}, owned: r.a}, nil
}

// Alloc allocates n zeroed elements of GPU memory. T must hold no Go pointers. The
// zeroing is queued as the buffer's first write, so Alloc does not wait for it.
//
// If the GPU is full, Alloc waits up to 5 seconds for pool buffers that have been freed in
// stream order, and tries again. So do the other functions that allocate.
func Alloc[T any](dev *Device, n int) (*Buffer[T], error) {
	return newBuffer[T]("allocate", dev, KindDevice, n, func(r *region) (err error) {
		if r.ptr, err = r.a.allocDevice(r.size); err != nil {
			return err
		}
		return r.ownZeroed(r.size)
	})
}

func (a *allocation) allocDevice(size int) (ptr cudadrv.DevicePtr, err error) {
	if size == 0 {
		return 0, nil
	}
	err = a.gpu.allocating(context.Background(), func() (err error) {
		ptr, err = cudadrv.MemAlloc(uint64(size))
		return err
	})
	if err == nil {
		a.onRelease(func() error { return a.gpu.freeNow(ptr, size) })
	}
	return ptr, err
}

// AllocPinned allocates n zeroed elements of page-locked host memory.
// Every GPU can use it, and [View.Host] gives it as a slice.
func AllocPinned[T any](dev *Device, n int) (*Buffer[T], error) {
	return newBuffer[T]("allocate pinned memory", dev, KindPinned, n, func(r *region) error {
		return r.allocPinned(r.size, 1)
	})
}

// allocPinned allocates and zeroes size bytes, and points r at the first multiple of align in them.
func (r *region) allocPinned(size, align int) error {
	a := r.a
	a.onHost, a.rights = true, rightsForAll(ReadWrite)
	if size == 0 {
		return nil
	}
	// On a GPU that is never idle, this reuse keeps the deferred frees from piling up.
	block, found := a.gpu.deferred.Take(func(f reap.Free) bool { return f.Pinned != 0 && size <= f.Size && f.Size <= size+size/4 })
	if !found {
		var host cubind.HostPtr
		err := a.gpu.allocating(context.Background(), func() (err error) {
			host, err = cudadrv.MemHostAlloc(uint64(size), cudadrv.MemHostAllocPortable|cudadrv.MemHostAllocDeviceMap)
			return err
		})
		if err != nil {
			return err
		}
		block = a.gpu.freeOf(size, func() error { return cudadrv.MemFreeHost(host) })
		block.Pinned = uint64(host)
	}
	clear(cubind.HostPtr(block.Pinned).Slice(size))
	// With unified addressing, the host's address of this memory is every GPU's too.
	r.ptr = cudadrv.DevicePtr(layout.AlignUp(block.Pinned, align))
	r.name(a.ownPinned(block))
	return nil
}

// AllocManaged allocates n zeroed elements that the driver moves between the host and
// the GPUs on demand. [View.Host] gives them as a slice.
//
// On a GPU that lacks Capabilities.ConcurrentManaged, touching that slice while any kernel is
// running, even one that does not use it, ends the process. There, wait for every stream first,
// or use [View.Upload] and [View.Download], which leave the copying to the GPU.
func AllocManaged[T any](dev *Device, n int) (*Buffer[T], error) {
	return newBuffer[T]("allocate managed memory", dev, KindManaged, n, func(r *region) (err error) {
		a := r.a
		a.onHost, a.rights = true, rightsForAll(ReadWrite)
		if err := a.gpu.require(a.gpu.Can.Managed, "managed memory"); err != nil || r.size == 0 {
			return err
		}
		err = a.gpu.allocating(context.Background(), func() (err error) {
			r.ptr, err = cudadrv.MemAllocManaged(uint64(r.size), cudadrv.MemAttachGlobal)
			return err
		})
		if err != nil {
			return err
		}
		ptr := r.ptr
		block := a.gpu.freeOf(r.size, func() error { return cudadrv.MemFree(ptr) })
		a.Steps.Add(func() error { return a.gpu.deferred.Add(block) })
		if err := r.ownZeroed(r.size); err != nil {
			return err
		}
		a.Place().Memory.WrittenUnseen()
		if !a.gpu.Can.ConcurrentManaged { // there, the host may touch no managed memory while the zeroing runs
			return a.Place().Memory.Ready().Await(context.Background())
		}
		return nil
	})
}
