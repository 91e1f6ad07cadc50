package highlevel

import (
	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
)

// Borrow wraps n elements that other code allocated, after checking that they lie
// in one allocation that dev can reach. Close frees nothing. It waits for this
// package's work on them, and for any importers; call it before their owner frees them,
// or takes away a GPU's access to them. Work is ordered with that on any other name for the same bytes.
func Borrow[T any](dev *Device, ptr cudadrv.DevicePtr, n int) (*Buffer[T], error) {
	return newBuffer[T]("borrow memory", dev, KindDevice, n, func(r *region) error {
		r.a.borrowed = true
		if r.ptr = ptr; r.size == 0 {
			return nil
		}
		info, err := classify(ptr, r.size)
		switch {
		case err != nil:
			return err
		case info.Kind == KindPageable:
			return invalid("CUDA knows no memory at %#x; for host memory, see Register", uint64(ptr))
		case !info.Whole:
			return invalid("the allocation at %#x ends after %d bytes", uint64(ptr), info.end()-ptr)
		}
		if err := joined(checkElements[T](ptr, r.size), r.adopt(info)); err != nil {
			return err
		}
		if !r.a.rights.allows(r.a.gpu, ReadOnly) {
			return because(ErrUnreachable, "this %v of GPU %d has not been granted to GPU %d", info.Kind, info.Device, r.a.gpu.Ordinal)
		}
		if info.Kind == KindPinned { // its registration has named it
			return nil
		}
		return r.nameByAddress()
	})
}

// adopt gives r the kind and the rights of foreign memory.
func (r *region) adopt(info MemoryInfo) error {
	a, ptr := r.a, r.ptr
	a.kind = info.Kind
	var ask func(*cudadrv.MemLocation) (cudadrv.MemAccessFlags, error)
	switch info.Kind {
	case KindPinned:
		host, err := cudadrv.PointerGetAttribute(cudadrv.PointerAttributeHostPointer, ptr)
		if err != nil {
			return err
		}
		return r.register(cubind.HostPtr(host).Slice(r.size), NoAccess, nil, nil)
	case KindManaged:
		a.onHost, a.rights = true, rightsForAll(ReadWrite)
		return nil
	case KindPool:
		ask = func(at *cudadrv.MemLocation) (cudadrv.MemAccessFlags, error) {
			return cudadrv.MemPoolGetAccess(info.pool, at)
		}
	case KindVirtual:
		ask = func(at *cudadrv.MemLocation) (cudadrv.MemAccessFlags, error) { return cudadrv.MemGetAccess(at, ptr) }
	default:
		a.rights = new(rights)
		if owner := a.gpu.machine.gpus[max(info.Device, 0)].Load(); owner != nil {
			a.rights = &owner.plain
		}
		return nil
	}
	a.rights = new(rights)
	a.askDriver = func(g *gpu) error {
		return a.gpu.ctx.Do(func() error {
			flags, err := ask(new(g.location()))
			if err == nil {
				a.rights.set(g, accessOf(flags))
			}
			return err
		})
	}
	return a.askDriver(a.gpu)
}
