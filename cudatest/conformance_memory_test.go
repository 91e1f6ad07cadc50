//go:build linux && (amd64 || arm64)

package cudatest_test

import (
	"bytes"
	"syscall"

	"github.com/stretchr/testify/assert"

	"github.com/cubind/cubind"
	cu "github.com/cubind/cubind/cudadrv"
)

func conformAllocation(r *rig) {
	p := r.alloc(1000)
	r.equal(0, p%256)
	base, size, err := cu.MemGetAddressRange(p + 999)
	r.ok(err)
	r.equal(p, base)
	r.equal(1000, size)
	r.is(cu.ErrNotFound, errOf2(cu.MemGetAddressRange(4096)))
	r.invalid(errOf(cu.MemAlloc(0)))
	r.is(cu.ErrOutOfMemory, errOf(cu.MemAlloc(1<<46)))
	r.invalid(cu.MemFree(p + 256))
	r.ok(cu.MemFree(0))

	first := must(cu.MemAlloc(4 * mib))(r)
	id := must(cu.PointerGetAttribute(cu.PointerAttributeBufferID, first))(r)
	r.ok(cu.MemFree(first))
	r.invalid(cu.MemFree(first))
	r.equal(first, r.alloc(4*mib))
	assert.Greater(r, must(cu.PointerGetAttribute(cu.PointerAttributeBufferID, first))(r), id)

	host := r.pinned(64)
	r.equal(host+8, must(cu.MemHostGetDevicePointer(host+8, 0))(r))
	r.invalid(errOf(cu.MemHostGetDevicePointer(r.pageable(readWrite), 0)))
	r.invalid(cu.MemFreeHost(host + 8))
	r.invalid(cu.MemFreeHost(cubind.HostPtr(p)))
	r.equal(0, must(cu.MemAllocHost(0))(r))
	r.ok(cu.MemFreeHost(0))

	r.invalid(errOf(cu.MemAllocManaged(64, 0)))
	r.invalid(errOf(cu.MemAllocManaged(0, cu.MemAttachGlobal)))
	managed := must(cu.MemAllocManaged(64, cu.MemAttachGlobal))(r)
	add := r.kernel("add")
	for _, shared := range []cubind.HostPtr{host, cubind.HostPtr(managed)} {
		copy(ints(shared, 2), []int32{1, 2})
		r.ok(launch(add, 0, 2, arg(shared), arg(int32(10)), arg(int32(2))))
		r.ok(cu.CtxSynchronize())
		r.equal([]int32{11, 12}, ints(shared, 2))
	}
	r.ok(cu.MemFree(managed))
}

func conformCopies(r *rig) {
	s, p, host, pageable := r.stream(), r.alloc(1024), r.pinned(64), r.pageable(readWrite)
	r.write(p, 1, 2)
	r.ok(cu.MemcpyDtoD(p+8, p, 8))
	r.ok(cu.Memcpy(cu.DevicePtr(host), p+4, 8))
	r.equal([]int32{2, 1}, ints(host, 2))
	r.ok(cu.MemcpyHtoDAsync(p+16, host, 8, s))
	r.ok(cu.MemcpyAsync(p+24, p+16, 4, s))
	r.ok(cu.MemcpyPeerAsync(p+28, r.ctx, p, r.ctx, 4, s))
	r.ok(cu.MemcpyDtoHAsync(pageable, p, 32, s))
	r.equal([]int32{1, 2, 1, 2, 2, 1, 2, 1}, ints(pageable, 8))
	r.ok(cu.Memcpy(cu.DevicePtr(pageable+32), cu.DevicePtr(pageable), 8))
	r.equal([]int32{1, 2}, ints(pageable+32, 2))

	r.ok(cu.MemcpyDtoD(0, 0, 0))
	r.ok(cu.MemcpyHtoD(p, nil))
	r.invalid(cu.MemcpyHtoD(p+1020, make([]byte, 8)))
	r.invalid(cu.MemcpyDtoH(make([]byte, 8), p+1020))
	r.invalid(cu.MemcpyDtoD(p, 0, 4))
	r.invalid(cu.MemcpyHtoDAsync(p, host, 128, s))

	large, want := r.alloc(3*mib), bytes.Repeat([]byte{1, 2, 3}, mib)
	got := make([]byte, len(want))
	r.ok(cu.MemcpyHtoD(large, want))
	r.ok(cu.MemcpyDtoH(got, large))
	r.equal(true, bytes.Equal(want, got))
}

// Pageable memory is read before the call returns, and pinned memory when the
// stream gets there.
func conformLateCopies(r *rig) {
	s, p, pinned, pageable := r.stream(), r.alloc(8), r.pinned(8), r.pageable(readWrite)
	ints(pageable, 1)[0], ints(pinned, 2)[0], ints(pinned, 2)[1] = 1, 2, 3
	r.ok(cu.MemcpyHtoDAsync(p, pageable, 4, s))
	release := r.stall(s)
	r.ok(cu.MemcpyHtoDAsync(p, pageable, 4, s))
	r.ok(cu.MemcpyHtoDAsync(p+4, pinned, 4, s))
	r.ok(cu.MemcpyDtoHAsync(pinned+4, p, 4, s))
	ints(pageable, 1)[0], ints(pinned, 1)[0] = 10, 20
	r.equal([]int32{20, 3}, ints(pinned, 2))
	release()
	r.ok(cu.StreamSynchronize(s))
	r.holds(p, 1, 20)
	r.equal([]int32{20, 1}, ints(pinned, 2))

	// Calls that look synchronous return while the legacy stream is held up.
	release = r.stall(0)
	r.ok(cu.MemsetD32(p, 4, 1))
	r.ok(cu.MemcpyDtoD(p+4, p, 4))
	release()
	r.holds(p, 4, 4)
}

func conformFills(r *rig) {
	s, p := r.stream(), r.alloc(512)
	r.ok(cu.MemsetD8(p, 1, 4))
	r.ok(cu.MemsetD16(p+4, 0x0203, 2))
	r.ok(cu.MemsetD32(p+8, 0x04050607, 1))
	r.ok(cu.MemsetD8Async(p+12, 8, 4, s))
	r.ok(cu.MemsetD16Async(p+16, 0x090a, 2, s))
	r.ok(cu.MemsetD32Async(p+20, 11, 2, s))
	r.ok(cu.CtxSynchronize())
	r.holds(p, 0x01010101, 0x02030203, 0x04050607, 0x08080808, 0x090a090a, 11, 11)
	r.ok(cu.MemsetD8(p, 1, 0))
	r.invalid(cu.MemsetD16(p+1, 1, 1))
	r.invalid(cu.MemsetD32(p+2, 1, 1))
	r.invalid(cu.MemsetD8(p, 1, 513))
	r.invalid(cu.MemsetD8(cu.DevicePtr(r.pageable(readWrite)), 1, 1))
}

func conformRegistration(r *rig) {
	p, host := r.alloc(4096), r.pageable(readWrite)
	r.ok(cu.MemHostRegister(host+100, 100, cu.MemHostRegisterPortable))
	r.ok(cu.MemHostRegister(host+300, 100, cu.MemHostRegisterDeviceMap))
	r.is(cu.ErrHostMemoryAlreadyRegistered, cu.MemHostRegister(host+100, 100, 0))
	r.is(cu.ErrHostMemoryAlreadyRegistered, cu.MemHostRegister(host+50, 51, 0))
	r.ok(errOf(cu.MemHostGetDevicePointer(host+300, 0)))
	r.ok(cu.MemcpyHtoD(p, (host + 100).Slice(100)))
	r.invalid(cu.MemcpyHtoD(p, (host + 100).Slice(101)))
	r.ok(cu.MemcpyHtoD(p, host.Slice(250)))
	r.invalid(cu.MemHostUnregister(host + 101))
	r.ok(cu.MemHostUnregister(host + 100))
	r.ok(cu.MemHostUnregister(host + 300))
	r.is(cu.ErrHostMemoryNotRegistered, cu.MemHostUnregister(host+100))
	r.invalid(cu.MemHostRegister(host, 0, 0))
	r.invalid(cu.MemHostRegister(0, 64, 0))
	r.invalid(cu.MemHostRegister(r.pinned(4096), 4096, 0))

	readOnly := r.pageable(syscall.PROT_READ)
	r.invalid(cu.MemHostRegister(readOnly, 4096, 0))
	r.needs(cu.DeviceAttributeReadOnlyHostRegisterSupported)
	r.ok(cu.MemHostRegister(readOnly, 4096, cu.MemHostRegisterReadOnly))
	r.ok(cu.MemcpyHtoD(p, readOnly.Slice(4096)))
	r.ok(cu.MemHostUnregister(readOnly))
}

func conformPointerAttributes(r *rig) {
	pool, registered := r.pool(poolOn(0, 0)), r.pageable(readWrite)
	r.ok(cu.MemHostRegister(registered, 4096, 0))
	r.later(func() error { return cu.MemHostUnregister(registered) })
	managed := must(cu.MemAllocManaged(4096, cu.MemAttachGlobal))(r)
	r.later(func() error { return cu.MemFree(managed) })
	plain, vmm := r.alloc(4096), r.mapped(r.physical(onDevice(0), 0))
	ctx, nowhere := uint64(r.ctx), uint64(1<<32-2)
	attributes := []cu.PointerAttribute{
		cu.PointerAttributeMemoryType, cu.PointerAttributeIsManaged, cu.PointerAttributeContext,
		cu.PointerAttributeMemPoolHandle, cu.PointerAttributeIsLegacyCUDAIPCCapable, cu.PointerAttributeDeviceOrdinal,
		cu.PointerAttributeRangeSize, cu.PointerAttributeMapped, cu.PointerAttributeAccessFlags,
	}
	for _, c := range []struct {
		name         string
		p            cu.DevicePtr
		want         []uint64
		device, host bool // whether it has an address for each
		retains      bool
	}{
		{"pageable", cu.DevicePtr(r.pageable(readWrite)), []uint64{0, 0, 0, 0, 0, nowhere, 0, 0, 0}, false, true, false},
		{"reserved", r.reserve(2 * mib), []uint64{0, 0, 0, 0, 0, nowhere, 2 * mib, 0, 0}, false, true, false},
		{"pinned", cu.DevicePtr(r.pinned(4096)), []uint64{1, 0, ctx, 0, 0, 0, 4096, 1, 3}, true, true, false},
		{"registered", cu.DevicePtr(registered), []uint64{1, 0, ctx, 0, 0, 0, 4096, 1, 3}, true, true, false},
		{"plain", plain, []uint64{2, 0, ctx, 0, 1, 0, 4096, 1, 3}, true, false, false},
		{"managed", managed, []uint64{2, 1, ctx, 0, 0, 0, 4096, 1, 3}, true, true, false},
		{"pool", r.pooled(pool, 4096), []uint64{2, 0, 0, uint64(pool), 0, 0, 4096, 1, 3}, true, false, false},
		{"VMM", vmm, []uint64{2, 0, 0, 0, 0, 0, 4 * mib, 1, 3}, true, false, true},
		{"VMM on the host", r.mapped(r.physical(onHost, 0)), []uint64{1, 0, 0, 0, 0, 0, 4 * mib, 1, 3}, true, false, true},
	} {
		inside := c.p + 8
		r.equal([]any{c.name, c.want}, []any{c.name, must(cu.PointerGetAttributes(attributes, inside))(r)})
		got := must(cu.PointerGetAttributes([]cu.PointerAttribute{
			cu.PointerAttributeDevicePointer, cu.PointerAttributeHostPointer, cu.PointerAttributeRangeStartAddr,
		}, inside))(r)
		r.equal([]any{c.name, c.device, c.host, c.want[6] != 0},
			[]any{c.name, got[0] == uint64(inside), got[1] == uint64(inside), got[2] == uint64(c.p)})
		r.equal([]any{c.name, c.device}, []any{c.name, errOf(cu.PointerGetAttribute(cu.PointerAttributeMemoryType, inside)) == nil})
		h, err := cu.MemRetainAllocationHandle(inside)
		if r.equal([]any{c.name, c.retains}, []any{c.name, err == nil}); err == nil {
			r.ok(cu.MemRelease(h))
		} else {
			r.invalid(err)
		}
	}
	r.invalid(errOf(cu.PointerGetAttribute(cu.PointerAttributeHostPointer, plain)))
	freed := must(cu.MemAlloc(4 * mib))(r)
	r.ok(cu.MemFree(freed))
	r.equal([]uint64{0, 0, 0, 0, 0, nowhere}, must(cu.PointerGetAttributes(attributes[:6], freed))(r))

	r.equal(0, must(cu.PointerGetAttribute(cu.PointerAttributeSyncMemOps, plain))(r))
	r.ok(cu.PointerSetAttribute(1, cu.PointerAttributeSyncMemOps, plain))
	r.equal(1, must(cu.PointerGetAttribute(cu.PointerAttributeSyncMemOps, plain))(r))
	r.invalid(cu.PointerSetAttribute(1, cu.PointerAttributeIsManaged, plain))
	r.is(cu.ErrNotSupported, cu.PointerSetAttribute(1, cu.PointerAttributeSyncMemOps, vmm))
}

func conformVMMRules(r *rig) {
	prop, rw := physicalOn(onDevice(0), 0), grant(onDevice(0), cu.MemAccessFlagsProtReadWrite)
	r.equal(2*mib, must(cu.MemGetAllocationGranularity(prop, cu.MemAllocGranularityMinimum))(r))
	r.equal(2*mib, must(cu.MemGetAllocationGranularity(physicalOn(onHost, 0), cu.MemAllocGranularityMinimum))(r))
	r.invalid(errOf(cu.MemAddressReserve(4096, 0, 0, 0)))
	r.invalid(errOf(cu.MemAddressReserve(0, 0, 0, 0)))
	r.invalid(errOf(cu.MemAddressReserve(2*mib, 3*mib, 0, 0)))
	r.invalid(errOf(cu.MemAddressReserve(2*mib, 0, 0, 1)))
	r.invalid(errOf(cu.MemCreate(3*mib, prop, 0)))
	r.invalid(errOf(cu.MemCreate(0, prop, 0)))
	r.is(cu.ErrOutOfMemory, errOf(cu.MemCreate(1<<40, prop, 0)))
	r.is(cu.ErrInvalidDevice, errOf(cu.MemCreate(2*mib, physicalOn(onDevice(63), 0), 0)))
	r.invalid(errOf(cu.MemCreate(2*mib, physicalOn(cu.MemLocation{Type: cu.MemLocationTypeHostNUMACurrent}, 0), 0)))

	p, small, large := must(cu.MemAddressReserve(8*mib, 1<<30, 0, 0))(r), r.physical(onDevice(0), 0), must(cu.MemCreate(4*mib, prop, 0))(r)
	r.equal(0, p%(1<<30))
	r.is(cu.ErrNotSupported, cu.MemMap(p, 4*mib, 0, small, 0))
	r.is(cu.ErrNotSupported, cu.MemMap(p, 2*mib, 2*mib, large, 0))
	r.invalid(cu.MemMap(p+4096, 2*mib, 0, small, 0))
	r.ok(cu.MemMap(p, 4*mib, 0, large, 0))
	r.invalid(cu.MemMap(p+2*mib, 2*mib, 0, small, 0))
	r.ok(cu.MemMap(p+6*mib, 2*mib, 0, small, 0))
	r.equal(cu.MemAccessFlagsProtNone, must(cu.MemGetAccess(&rw[0].Location, p))(r))
	r.invalid(cu.MemcpyHtoD(p, []byte{1}))
	r.faulted("access without a grant")
	r.invalid(cu.MemSetAccess(p, 6*mib, rw))
	r.ok(cu.MemSetAccess(p, 8*mib, rw))
	r.faulted("illegal address")
	r.invalid(cu.MemSetAccess(p, 2*mib, rw))
	r.is(cu.ErrNotSupported, cu.MemSetAccess(p, 4*mib, grant(onHost, cu.MemAccessFlagsProtReadWrite)))
	r.ok(cu.MemSetAccess(p, 4*mib, grant(onDevice(0), cu.MemAccessFlagsProtRead)))
	r.equal(cu.MemAccessFlagsProtRead, must(cu.MemGetAccess(&rw[0].Location, p))(r))
	r.ok(cu.MemcpyDtoH(make([]byte, 4), p))
	r.invalid(cu.MemUnmap(p, 2*mib))
	r.invalid(cu.MemAddressFree(p, 8*mib))
	r.ok(cu.MemUnmap(p+6*mib, 2*mib))
	r.ok(cu.MemUnmap(p, 4*mib))
	r.invalid(cu.MemAddressFree(p, 4*mib))
	r.ok(cu.MemAddressFree(p, 8*mib))
	r.ok(cu.MemRelease(large))
	r.invalid(errOf(cu.MemExportToFD(small, 0)))
}

func conformVMMStripes(r *rig) {
	first, host := r.physical(onDevice(0), 0), r.physical(onHost, 0)
	p, alias := r.mapped(first, host, r.physical(onDevice(0), 0)), r.mapped(first)
	stripe := func(inside, want cu.DevicePtr) {
		r.Helper()
		base, size, err := cu.MemGetAddressRange(inside)
		r.ok(err)
		r.equal(want, base)
		r.equal(2*mib, size)
	}
	stripe(p+5*mib, p+4*mib)
	stripe(p+3*mib, 0)
	r.equal(onHost, must(cu.MemGetAllocationPropertiesFromHandle(host))(r).Location)

	seam := p + 2*mib - 8
	r.write(seam, 1, 2, 3, 4)
	r.ok(launch(r.kernel("add"), 0, 4, arg(seam), arg(int32(10)), arg(int32(4))))
	r.holds(seam, 11, 12, 13, 14)
	r.holds(alias+2*mib-8, 11, 12)
	r.ok(cu.MemsetD32(p+4*mib-4, 5, 2))
	r.holds(p+4*mib-4, 5, 5)
	r.invalid(cu.MemcpyHtoD(p+6*mib-4, make([]byte, 8)))

	r.ok(cu.MemSetAccess(p+2*mib, 2*mib, grant(onHost, cu.MemAccessFlagsProtReadWrite)))
	r.equal([]int32{13, 14}, ints(cubind.HostPtr(p+2*mib), 2))
	stripe(p+3*mib, 0)
}

func conformVMMLifetime(r *rig) {
	h := must(cu.MemCreate(2*mib, physicalOn(onDevice(0), 0), 0))(r)
	p := r.mapped(h)
	r.ok(cu.MemRelease(h))
	r.write(p, 8)
	r.equal(h, must(cu.MemRetainAllocationHandle(p+100))(r))
	r.ok(cu.MemUnmap(p, 2*mib))
	r.ok(cu.MemMap(p, 2*mib, 0, h, 0))
	r.ok(cu.MemRelease(h))
	r.equal(cu.MemAccessFlagsProtNone, must(cu.MemGetAccess(new(onDevice(0)), p))(r))
	r.ok(cu.MemSetAccess(p, 2*mib, grant(onDevice(0), cu.MemAccessFlagsProtReadWrite)))
	r.holds(p, 8)
}

func conformDMABuf(r *rig) {
	r.needs(cu.DeviceAttributeDMABufSupported)
	page := cu.DevicePtr(pageSize)
	for _, p := range []cu.DevicePtr{(r.alloc(4*mib) + page - 1) &^ (page - 1), r.mapped(r.physical(onDevice(0), 0))} {
		r.invalid(errOf(cu.MemGetHandleForAddressRange(p+256, mib, cu.MemRangeHandleTypeDMABufFD, 0)))
		r.invalid(errOf(cu.MemGetHandleForAddressRange(p, 100, cu.MemRangeHandleTypeDMABufFD, 0)))
		if fd, err := cu.MemGetHandleForAddressRange(p, 2*mib, cu.MemRangeHandleTypeDMABufFD, 0); assert.NoError(r, err) {
			r.ok(syscall.Close(int(fd)))
		}
	}
}

func conformPools(r *rig) {
	s, standard, pool := r.stream(), must(cu.DeviceGetDefaultMemPool(0))(r), must(cu.MemPoolCreate(poolOn(0, 0)))(r)
	r.equal(standard, must(cu.DeviceGetMemPool(0))(r))
	r.invalid(cu.MemPoolDestroy(standard))
	r.invalid(errOf(cu.MemPoolExportToFD(standard, 0)))
	r.invalid(errOf(cu.MemPoolExportToFD(pool, 0)))
	r.invalid(errOf(cu.MemPoolCreate(poolOn(63, 0))))
	r.equal(cu.MemAccessFlagsProtReadWrite, must(cu.MemPoolGetAccess(pool, new(onDevice(0))))(r))
	r.ok(cu.MemPoolSetAccess(pool, grant(onDevice(0), cu.MemAccessFlagsProtReadWrite)))
	r.is(cu.ErrInvalidDevice, cu.MemPoolSetAccess(pool, grant(onDevice(0), cu.MemAccessFlagsProtNone)))
	r.equal(0, must(cu.MemAllocAsync(0, s))(r))
	r.ok(cu.MemFreeAsync(0, s))
	r.ok(cu.MemFreeAsync(must(cu.MemAlloc(64))(r), s))

	r.ok(cu.DeviceSetMemPool(0, pool))
	first := must(cu.MemAllocAsync(64, s))(r)
	r.equal(pool, must(cu.PointerGetAttribute(cu.PointerAttributeMemPoolHandle, first))(r))
	r.invalid(errOf(cu.MemPoolExportPointer(first)))
	r.ok(cu.MemsetD32Async(first, 1, 1, s))
	r.ok(cu.MemFreeAsync(first, s))
	p := must(cu.MemAllocAsync(64, s))(r)
	r.equal(first, p)
	r.ok(cu.MemsetD32Async(p, 2, 1, s))
	r.ok(cu.MemPoolDestroy(pool))
	r.equal(standard, must(cu.DeviceGetMemPool(0))(r))
	r.ok(cu.StreamSynchronize(s))
	r.holds(p, 2)
	r.ok(cu.MemFree(p))
}

func conformPoolAccounting(r *rig) {
	props := poolOn(0, 0)
	props.MaxSize = 64 * mib
	s, pool := r.stream(), r.pool(props)
	get := func(attribute cu.MemPoolAttribute) uint64 { return must(cu.MemPoolGetAttribute(pool, attribute))(r) }
	cycle := func() {
		p := must(cu.MemAllocFromPoolAsync(32*mib, pool, s))(r)
		r.ok(cu.MemPoolTrimTo(pool, 0))
		r.equal(32*mib, get(cu.MemPoolAttrUsedMemCurrent))
		r.equal(32*mib, get(cu.MemPoolAttrReservedMemCurrent))
		r.ok(cu.MemFreeAsync(p, s))
		r.ok(cu.StreamSynchronize(s))
		r.equal(0, get(cu.MemPoolAttrUsedMemCurrent))
	}
	r.equal(0, get(cu.MemPoolAttrReleaseThreshold))
	cycle()
	r.equal(0, get(cu.MemPoolAttrReservedMemCurrent))
	r.ok(cu.MemPoolSetAttribute(pool, cu.MemPoolAttrReleaseThreshold, 1<<64-1))
	cycle()
	r.equal(32*mib, get(cu.MemPoolAttrReservedMemCurrent))
	r.ok(cu.MemPoolTrimTo(pool, 0))
	r.equal(0, get(cu.MemPoolAttrReservedMemCurrent))

	for _, mark := range []cu.MemPoolAttribute{cu.MemPoolAttrUsedMemHigh, cu.MemPoolAttrReservedMemHigh} {
		r.equal(32*mib, get(mark))
		r.invalid(cu.MemPoolSetAttribute(pool, mark, 1))
		r.ok(cu.MemPoolSetAttribute(pool, mark, 0))
		r.equal(0, get(mark))
	}
	r.invalid(cu.MemPoolSetAttribute(pool, cu.MemPoolAttrUsedMemCurrent, 0))
	r.equal(1, get(cu.MemPoolAttrReuseAllowOpportunistic))
	r.ok(cu.MemPoolSetAttribute(pool, cu.MemPoolAttrReuseAllowOpportunistic, 0))
	r.equal(0, get(cu.MemPoolAttrReuseAllowOpportunistic))
	r.is(cu.ErrOutOfMemory, errOf(cu.MemAllocFromPoolAsync(128*mib, pool, s)))
}
