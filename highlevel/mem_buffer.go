package highlevel

import (
	"sync/atomic"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
)

// Buffer owns memory, and is a [View] of all of it.
type Buffer[T any] struct {
	View[T]
	owned  *allocation // whatever a caller assigns to View
	closed atomic.Bool
}

func (b *Buffer[T]) region() region {
	if b == nil {
		return region{}
	}
	return b.r
}

// Close waits for the queued work that uses the memory, and releases it. It
// revokes the memory's keys; the release then waits for their leases, but Close
// does so only for borrowed memory.
func (b *Buffer[T]) Close() error {
	if !b.disown() {
		return nil
	}
	a := b.owned
	if a.pool != nil {
		a.addPoolSteps()
	}
	err := a.close()
	if a.borrowed { // its owner may free it next
		for _, e := range a.liveExports() {
			<-e.Ended()
		}
	}
	return wrap("close a buffer", a.gpu, b.r.size, err)
}

// disown gives up b's share, and reports whether it was the last.
func (b *Buffer[T]) disown() bool {
	if b == nil || b.owned == nil || b.closed.Swap(true) {
		return false
	}
	l := b.owned.kept.Load()
	if l == nil {
		return true
	}
	if l.owners.Add(-1) >= 0 {
		return false
	}
	b.owned.untrack()
	return true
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
	if b.owned == nil {
		return false
	}
	l := b.owned.ledger() // before closed is read, so that a Close beside this counts the owners
	return !b.closed.Load() && addIfAbove(&l.owners, -1)
}

// newBuffer makes a buffer of n elements. It runs build with the context current;
// build sets the region's address, and adds the steps that release it.
func newBuffer[T any](op string, dev *Device, kind Kind, n int, build func(r *region) error) (*Buffer[T], error) {
	size, err := bytesFor[T](n)
	r := region{a: &allocation{traits: &traits{kind: kind}}, size: size}
	if err == nil {
		err = r.a.open(dev, func() error {
			r.a.rights = &r.a.gpu.plain
			return build(&r)
		})
	}
	if err != nil {
		return nil, r.wrap(op, err)
	}
	r.a.track()
	return &Buffer[T]{View: View[T]{r}, owned: r.a}, nil
}

// Alloc allocates n elements of GPU memory, which hold arbitrary bytes. T must
// hold no Go pointers.
func Alloc[T any](dev *Device, n int) (*Buffer[T], error) {
	return newBuffer[T]("allocate", dev, KindDevice, n, func(r *region) (err error) {
		r.ptr, err = r.a.allocDevice(r.size)
		return err
	})
}

func (a *allocation) allocDevice(size int) (cudadrv.DevicePtr, error) {
	if size == 0 {
		return 0, nil
	}
	ptr, err := cudadrv.MemAlloc(uint64(size))
	if err == nil {
		a.onRelease(func() error { return cudadrv.MemFree(ptr) })
	}
	return ptr, err
}

// AllocPinned allocates n elements of page-locked host memory, which hold
// arbitrary bytes. Every GPU can use it, and [View.Host] gives it as a slice.
func AllocPinned[T any](dev *Device, n int) (*Buffer[T], error) {
	return newBuffer[T]("allocate pinned memory", dev, KindPinned, n, func(r *region) (err error) {
		r.ptr, err = r.a.allocPinned(r.size)
		return err
	})
}

func (a *allocation) allocPinned(size int) (cudadrv.DevicePtr, error) {
	a.onHost, a.rights = true, rightsForAll(ReadWrite)
	if size == 0 {
		return 0, nil
	}
	ptr, err := allocPortable(size)
	if err == nil {
		a.ownPinned(ptr, size)
	}
	// With unified addressing, the host's address of this memory is every GPU's too.
	return cudadrv.DevicePtr(ptr), err
}

func allocPortable(size int) (cubind.HostPtr, error) {
	return cudadrv.MemHostAlloc(uint64(size), cudadrv.MemHostAllocPortable|cudadrv.MemHostAllocDeviceMap)
}

// AllocManaged allocates n elements that the driver moves between the host and
// the GPUs on demand. [View.Host] gives them as a slice.
func AllocManaged[T any](dev *Device, n int) (*Buffer[T], error) {
	return newBuffer[T]("allocate managed memory", dev, KindManaged, n, func(r *region) (err error) {
		a := r.a
		a.onHost, a.rights = true, rightsForAll(ReadWrite)
		if err := a.gpu.require(a.gpu.Can.Managed, "managed memory"); err != nil || r.size == 0 {
			return err
		}
		if r.ptr, err = cudadrv.MemAllocManaged(uint64(r.size), cudadrv.MemAttachGlobal); err == nil {
			a.onRelease(func() error { return cudadrv.MemFree(r.ptr) })
		}
		return err
	})
}
