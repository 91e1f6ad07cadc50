//go:build linux && (amd64 || arm64)

package sim

import (
	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/ccall"
)

func (c *call) pointerGetAttribute() {
	r, attribute := c.find(c.a[2]), cu.PointerAttribute(c.uint(1))
	valid(r != nil)
	value, applies := c.attribute(r, attribute, c.a[2])
	valid(applies)
	putAttribute(c.a[0], attribute, value)
}

func (c *call) pointerGetAttributes() {
	n, address := uint64(c.uint(0)), c.a[3]
	valid(n > 0 && c.a[1] != 0 && c.a[2] != 0)
	r, outputs := c.find(address), ccall.Slice[uint64](c.a[2], n)
	for i, attribute := range ccall.Slice[cu.PointerAttribute](c.a[1], n) {
		valid(attribute > 0 && attribute <= cu.PointerAttributeIsHWDecompressCapable)
		var value uint64
		if r != nil {
			value, _ = c.attribute(r, attribute, address)
		} else {
			value = c.unknownAttribute(attribute, address)
		}
		putAttribute(outputs[i], attribute, value)
	}
}

func putAttribute(address uint64, attribute cu.PointerAttribute, value uint64) {
	switch attribute {
	case cu.PointerAttributeMemoryType, cu.PointerAttributeSyncMemOps, cu.PointerAttributeIsManaged,
		cu.PointerAttributeDeviceOrdinal, cu.PointerAttributeIsLegacyCUDAIPCCapable, cu.PointerAttributeMapped,
		cu.PointerAttributeIsGPUDirectRDMACapable, cu.PointerAttributeAccessFlags, cu.PointerAttributeIsHWDecompressCapable:
		put(address, uint32(value))
	default:
		put(address, value)
	}
}

// unknownAttribute describes an address that has no memory of CUDA's behind it.
func (c *call) unknownAttribute(attribute cu.PointerAttribute, address uint64) uint64 {
	switch attribute {
	case cu.PointerAttributeDeviceOrdinal:
		return uint64(int64(cu.DeviceInvalid) + 1<<32)
	case cu.PointerAttributeHostPointer:
		return address
	case cu.PointerAttributeRangeStartAddr:
		if r := c.reservation(address); r != nil {
			return r.base
		}
	case cu.PointerAttributeRangeSize:
		if r := c.reservation(address); r != nil {
			return r.size
		}
	}
	return 0
}

func (c *call) attribute(r *region, attribute cu.PointerAttribute, address uint64) (value uint64, applies bool) {
	base, size := r.base, r.size
	if r.reservation != nil {
		base, size = r.reservation.base, r.reservation.size
	}
	is := func(b bool) (uint64, bool) { return uint64(flag(b)), true }
	switch attribute {
	case cu.PointerAttributeContext:
		if r.ctx != nil {
			value = r.ctx.handle
		}
	case cu.PointerAttributeMemoryType:
		value = uint64(cu.MemoryTypeDevice)
		if r.onHost() {
			value = uint64(cu.MemoryTypeHost)
		}
	case cu.PointerAttributeDevicePointer:
		value = address
	case cu.PointerAttributeHostPointer:
		if !r.hostCanReach() {
			return 0, false
		}
		value = address
	case cu.PointerAttributeSyncMemOps:
		return is(r.syncMemOps)
	case cu.PointerAttributeBufferID, cu.PointerAttributeMemoryBlockID:
		value = r.serial
	case cu.PointerAttributeIsManaged:
		return is(r.managed())
	case cu.PointerAttributeDeviceOrdinal:
		if r.dev != nil {
			value = uint64(r.dev.ordinal)
		}
	case cu.PointerAttributeIsLegacyCUDAIPCCapable:
		return is(r.kind == deviceMemory && r.dev.has(LegacyIPC))
	case cu.PointerAttributeRangeStartAddr:
		value = base
	case cu.PointerAttributeRangeSize:
		value = size
	case cu.PointerAttributeMapped:
		value = 1
	case cu.PointerAttributeAllowedHandleTypes:
		return is(r.block.store != nil && r.block.store.kind != heapStore)
	case cu.PointerAttributeIsGPUDirectRDMACapable:
		return is(r.kind == deviceMemory && r.dev.has(DMABuf))
	case cu.PointerAttributeAccessFlags:
		if ctx := c.top(); ctx != nil {
			value = uint64(r.rights(ctx, serials.Load()))
		}
	case cu.PointerAttributeMemPoolHandle:
		if r.pool != nil {
			value = r.pool.handle
		}
	case cu.PointerAttributeMappingSize:
		value = r.size
	case cu.PointerAttributeMappingBaseAddr:
		value = r.base
	case cu.PointerAttributeIsHWDecompressCapable:
	default:
		return 0, false
	}
	return value, true
}

func (c *call) pointerSetAttribute() {
	r := c.find(c.a[2])
	valid(r != nil && cu.PointerAttribute(c.uint(1)) == cu.PointerAttributeSyncMemOps)
	need(r.kind != mappedMemory, cu.ErrNotSupported)
	r.syncMemOps = get[uint32](c.a[0]) != 0
}
