package highlevel

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/ffi"
	"github.com/cubind/cubind/internal/layout"
)

// Kind is a kind of memory.
type Kind int

// The kinds of memory.
const (
	KindPageable Kind = iota // unknown to CUDA: ordinary host memory, or none at all
	KindPinned               // page-locked host memory, allocated or registered
	KindDevice               // plain GPU memory
	KindManaged              // moved by the driver on demand
	KindPool                 // from a stream-ordered pool
	KindVirtual              // mapped by virtual memory management, as striped buffers are
)

// String describes the kind.
func (k Kind) String() string {
	if k < KindPageable || k > KindVirtual {
		return fmt.Sprintf("Kind(%d)", int(k))
	}
	return [...]string{"pageable", "pinned", "device", "managed", "pool", "virtual"}[k] + " memory"
}

// MemoryInfo describes the memory at the start of a range.
type MemoryInfo struct {
	Kind Kind
	// Device is the ordinal of the GPU that holds it or pinned it, or -1.
	Device int
	// Base and Size are the extent of its allocation or registration. For virtual
	// memory they span the mappings that the range touches; for pageable memory they are 0.
	Base cudadrv.DevicePtr
	Size int
	// Whole is true if the whole range lies in that extent. For pageable memory it
	// says that the range's last byte is pageable too.
	Whole bool

	pool     cudadrv.MemoryPool
	bufferID uint64
}

// Classify says what kind of memory lies at any address, of the host or a GPU. It
// needs no open device and changes nothing. Ordinary host memory is not an error.
func Classify(ptr cudadrv.DevicePtr, size int) (MemoryInfo, error) {
	_, _, err := start()
	if err != nil {
		return MemoryInfo{}, wrap("classify", nil, size, err)
	}
	info, err := classify(ptr, size)
	return info, wrap("classify", nil, size, err)
}

// ClassifySlice is [Classify] for the memory of a slice.
func ClassifySlice[T any](s []T) (MemoryInfo, error) {
	defer runtime.KeepAlive(s)
	return Classify(cudadrv.DevicePtr(ffi.Data(s)), len(s)*sizeOf[T]())
}

var classifyAttributes = []cudadrv.PointerAttribute{
	cudadrv.PointerAttributeMemoryType, cudadrv.PointerAttributeIsManaged, cudadrv.PointerAttributeContext,
	cudadrv.PointerAttributeMemPoolHandle, cudadrv.PointerAttributeDeviceOrdinal, cudadrv.PointerAttributeRangeStartAddr,
	cudadrv.PointerAttributeRangeSize, cudadrv.PointerAttributeBufferID,
}

func classify(ptr cudadrv.DevicePtr, size int) (MemoryInfo, error) {
	end := ptr + cudadrv.DevicePtr(size)
	if size < 0 || size > layout.Max || end < ptr {
		return MemoryInfo{}, invalid("%d bytes at %#x are negative or overflow", size, uint64(ptr))
	}
	info, err := classifyByte(ptr)
	switch {
	case err != nil:
	case info.Kind == KindPageable && size > 1:
		var last MemoryInfo
		last, err = classifyByte(end - 1)
		info.Whole = last.Kind == KindPageable
	case info.Kind == KindVirtual:
		err = info.spanMappings(ptr, end, nil)
	default:
		info.Whole = info.Kind == KindPageable || end <= info.end()
	}
	return info, err
}

func (info *MemoryInfo) end() cudadrv.DevicePtr { return info.Base + cudadrv.DevicePtr(info.Size) }

func classifyByte(ptr cudadrv.DevicePtr) (MemoryInfo, error) {
	if ptr == 0 {
		return MemoryInfo{Device: -1}, nil
	}
	v, err := cudadrv.PointerGetAttributes(classifyAttributes, ptr)
	if err != nil || v[0] == 0 {
		return MemoryInfo{Device: -1}, err
	}
	info := MemoryInfo{
		Kind: KindDevice, pool: cudadrv.MemoryPool(v[3]), Device: max(int(int32(v[4])), -1),
		Base: cudadrv.DevicePtr(v[5]), Size: int(v[6]), bufferID: v[7],
	}
	switch managed, hasContext := v[1] != 0, v[2] != 0; {
	case managed:
		info.Kind = KindManaged
	case info.pool != 0:
		info.Kind = KindPool
	case !hasContext:
		info.Kind = KindVirtual
	case cudadrv.MemoryType(v[0]) == cudadrv.MemoryTypeHost:
		info.Kind = KindPinned
	}
	return info, nil
}

var mappingAttributes = []cudadrv.PointerAttribute{
	cudadrv.PointerAttributeMemoryType, cudadrv.PointerAttributeMappingBaseAddr, cudadrv.PointerAttributeMappingSize,
}

// spanMappings narrows the extent from the whole reservation, which may have
// holes, to the adjacent mappings from ptr towards end. It lists their seams, if asked.
func (info *MemoryInfo) spanMappings(ptr, end cudadrv.DevicePtr, seams *[]cudadrv.DevicePtr) error {
	reserved, lastType := info.end(), uint64(0)
	for at := ptr; at < reserved && (at == ptr || at < end); at = info.end() {
		v, err := cudadrv.PointerGetAttributes(mappingAttributes, at)
		if err != nil {
			return err
		}
		if v[0] == 0 || v[1]+v[2] <= uint64(at) {
			break
		}
		if at == ptr {
			info.Base = cudadrv.DevicePtr(v[1])
		} else if seams != nil && v[0] != lastType {
			*seams = append(*seams, at)
		}
		lastType = v[0]
		info.Size = int(v[1] + v[2] - uint64(info.Base))
	}
	info.Whole = end <= info.end()
	return nil
}

// Borrow wraps n elements that other code allocated, after checking that they lie
// in one allocation that dev can reach. Close waits for this package's work on
// them and frees nothing; call it before their owner frees them.
func Borrow[T any](dev *Device, ptr cudadrv.DevicePtr, n int) (*Buffer[T], error) {
	return newBuffer[T]("borrow memory", dev, KindDevice, n, func(r *region) error {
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
		if err := errors.Join(checkElements[T](ptr, r.size), r.adopt(info)); err != nil {
			return err
		}
		if !r.a.rights.allows(r.a.gpu, ReadOnly) {
			return because(ErrUnreachable, "this %v of GPU %d has not been granted to GPU %d", info.Kind, info.Device, r.a.gpu.Ordinal)
		}
		return nil
	})
}

// adopt gives r the kind and the rights of foreign memory.
func (r *region) adopt(info MemoryInfo) (err error) {
	a, g := r.a, r.a.gpu
	a.kind = info.Kind
	flags := cudadrv.MemAccessFlagsProtNone
	switch info.Kind {
	case KindPinned:
		return r.adoptPinned(cubind.HostPtr(r.ptr), ReadWrite)
	case KindManaged:
		a.onHost, a.rights = true, rightsForAll(ReadWrite)
		return nil
	case KindPool:
		flags, err = cudadrv.MemPoolGetAccess(info.pool, new(g.location()))
	case KindVirtual:
		a.more = new(details)
		flags, err = cudadrv.MemGetAccess(new(g.location()), r.ptr)
		err = joined(err, info.spanMappings(r.ptr, r.ptr+cudadrv.DevicePtr(r.size), &a.more.seams))
	default:
		if owner := g.machine.gpus[max(info.Device, 0)].Load(); owner != nil {
			a.rights = &owner.plain
			return nil
		}
	}
	a.rights = rightsFor(g, accessOf(flags))
	return err
}
