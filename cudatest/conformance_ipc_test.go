//go:build linux && (amd64 || arm64)

package cudatest_test

import (
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cubind/cubind"
	cu "github.com/cubind/cubind/cudadrv"
)

const descriptor = cu.MemHandleTypePOSIXFileDescriptor

func open(h cu.IPCMemHandle) (cu.DevicePtr, error) {
	return cu.IPCOpenMemHandle(h, cu.IPCMemLazyEnablePeerAccess)
}

func conformLegacyHandles(r *rig) {
	p := r.alloc(1024)
	h := must(cu.IPCGetMemHandle(p))(r)
	r.equal(h, must(cu.IPCGetMemHandle(p+512))(r))
	assert.NotEqual(r, h, must(cu.IPCGetMemHandle(r.alloc(1024)))(r))
	r.invalid(errOf(cu.IPCGetMemHandle(r.pooled(r.pool(poolOn(0, 0)), 64))))
	r.invalid(errOf(cu.IPCGetMemHandle(r.mapped(r.physical(onDevice(0), 0)))))
	r.invalid(errOf(cu.IPCGetMemHandle(cu.DevicePtr(r.pinned(64)))))
	r.invalid(errOf(open(cu.IPCMemHandle{})))
	r.is(cu.ErrInvalidContext, errOf(open(h)))
	r.invalid(cu.IPCCloseMemHandle(0))

	e := r.event(cu.EventInterprocess | cu.EventDisableTiming)
	r.is(cu.ErrInvalidContext, errOf(cu.IPCOpenEventHandle(must(cu.IPCGetEventHandle(e))(r))))
	r.is(cu.ErrInvalidHandle, errOf(cu.IPCGetEventHandle(r.event(0))))
	r.in(0, func() { r.is(cu.ErrInvalidContext, errOf(cu.IPCGetEventHandle(e))) })
}

func childMemory(r *rig, parent *pipe) {
	export := func(p cu.DevicePtr, value int32) {
		r.write(p, value)
		parent.send(must(cu.IPCGetMemHandle(p))(r))
	}
	small, neighbour, p := r.alloc(1024), r.alloc(512), must(cu.MemAlloc(4*mib))(r)
	export(small, 1)
	export(neighbour, 2)
	export(p, 3)
	receive[bool](parent)
	r.holds(small, 10)
	r.ok(cu.MemFree(p))
	parent.turn()
	parent.turn()
	r.equal(p, r.alloc(4*mib))
	parent.turn()
	export(p, 4)
	receive[bool](parent)
}

func conformStaleHandles(r *rig) {
	child := r.child("memory")
	small, neighbour, stale := receive[cu.IPCMemHandle](child), receive[cu.IPCMemHandle](child), receive[cu.IPCMemHandle](child)
	p, q := must(open(small))(r), must(open(neighbour))(r)
	r.holds(p, 1)
	r.holds(q, 2)
	base, size, err := cu.MemGetAddressRange(q + 8)
	r.ok(err)
	r.equal(q, base)
	r.equal(512, size)
	r.equal([]uint64{uint64(cu.MemoryTypeDevice), uint64(r.ctx), 0}, must(cu.PointerGetAttributes([]cu.PointerAttribute{
		cu.PointerAttributeMemoryType, cu.PointerAttributeContext, cu.PointerAttributeIsLegacyCUDAIPCCapable,
	}, q))(r))
	r.invalid(errOf(cu.IPCGetMemHandle(q)))
	r.write(p, 10)
	r.equal(p, must(open(small))(r))
	r.ok(cu.IPCCloseMemHandle(p))
	r.ok(cu.IPCCloseMemHandle(p))
	r.invalid(cu.IPCCloseMemHandle(p))

	p = must(open(stale))(r)
	child.turn() // it frees the allocation
	r.holds(p, 3)
	r.faulted("use after free")
	r.ok(cu.IPCCloseMemHandle(p))
	child.turn()
	r.invalid(errOf(open(stale)))
	child.turn() // it allocates at the same address
	r.is(cu.ErrNotPermitted, errOf(open(stale)))
	child.send(true) // it exports that
	assert.NotEqual(r, stale, receive[cu.IPCMemHandle](child))
	p = must(open(stale))(r)
	r.holds(p, 4)
	r.ok(cu.IPCCloseMemHandle(p))

	child.kill()
	r.holds(q, 2)
	r.ok(cu.IPCCloseMemHandle(q))
	r.is(cu.ErrInvalidHandle, errOf(open(small)))
}

func childEvents(r *rig, parent *pipe) {
	s, p, e := r.stream(), r.alloc(8), r.event(cu.EventInterprocess|cu.EventDisableTiming)
	parent.send(must(cu.IPCGetMemHandle(p))(r))
	parent.send(must(cu.IPCGetEventHandle(e))(r))
	receive[bool](parent)
	release := r.stall(s)
	r.ok(cu.MemsetD32Async(p, 5, 1, s))
	r.ok(cu.EventRecord(e, s))
	parent.turn()
	release()
	receive[bool](parent) // idle, while the parent waits for the event and records it
	r.ok(cu.EventSynchronize(e))
	r.holds(p, 5, 5)
	r.stall(s)
	r.ok(cu.EventRecord(e, s))
	parent.turn()
}

func conformSharedEvents(r *rig) {
	child, s := r.child("events"), r.stream()
	p, e := must(open(receive[cu.IPCMemHandle](child)))(r), must(cu.IPCOpenEventHandle(receive[cu.IPCEventHandle](child)))(r)
	r.equal(true, must(cu.EventQuery(e))(r))
	child.turn()
	r.equal(false, must(cu.EventQuery(e))(r))
	r.ok(cu.StreamWaitEvent(s, e, 0))
	r.ok(cu.MemcpyDtoDAsync(p+4, p, 4, s))
	time.Sleep(10 * time.Millisecond)
	r.equal(false, must(cu.StreamQuery(s))(r))
	child.send(true)
	r.ok(cu.EventSynchronize(e))
	r.ok(cu.EventRecord(e, s))
	child.turn()
	child.kill()
	time.Sleep(10 * time.Millisecond)
	r.equal(false, must(cu.EventQuery(e))(r)) // a wait for it would never end
	r.ok(cu.StreamSynchronize(s))
	r.ok(cu.EventDestroy(e))
	r.ok(cu.IPCCloseMemHandle(p))
}

func conformRecordsInTurn(r *rig) {
	a, b, e := r.stream(), r.stream(), r.event(cu.EventInterprocess|cu.EventDisableTiming)
	release := r.stall(a)
	r.ok(cu.EventRecord(e, a))
	r.ok(cu.EventRecord(e, b))
	r.ok(errOf(cu.StreamQuery(b)))
	time.Sleep(20 * time.Millisecond)
	r.equal(false, must(cu.StreamQuery(b))(r))
	release()
	r.ok(cu.StreamSynchronize(b))
	r.ok(cu.StreamSynchronize(a))
}

func conformValues(r *rig) {
	a, b, p, page := r.stream(), r.stream(), r.alloc(16), r.pageable(readWrite)
	r.ok(cu.MemHostRegister(page, 64, cu.MemHostRegisterDeviceMap))
	r.later(func() error { return cu.MemHostUnregister(page) })
	at, words := must(cu.MemHostGetDevicePointer(page, 0))(r), cubind.Ptr[atomic.Uint32](page).Slice(4)
	r.equal(1, must(cu.DeviceGetAttribute(cu.DeviceAttributeCanUse64BitStreamMemOps, 0))(r))

	assert.NotEqual(r, must(cu.StreamGetID(a))(r), must(cu.StreamGetID(0))(r))

	// One stream's write lets another go on, and orders the two.
	release := r.stall(a)
	r.ok(cu.MemsetD32Async(p, 5, 1, a))
	r.ok(cu.StreamWriteValue32(a, at, 7, 0))
	r.ok(cu.StreamWaitValue64(b, at, 7, cu.StreamWaitValueGeq))
	r.ok(cu.MemcpyDtoDAsync(p+4, p, 4, b))
	r.ok(cu.StreamWriteValue64(b, p+8, 9<<32|8, 0))
	r.equal(false, must(cu.StreamQuery(b))(r))
	release()
	r.ok(cu.StreamSynchronize(b))
	r.holds(p, 5, 5, 8, 9)

	// So does the host's.
	for _, c := range []struct {
		condition           cu.StreamWaitValueFlags
		want, before, after uint32
	}{
		{cu.StreamWaitValueGeq, 1, 1<<32 - 1, 2}, // the count may wrap round
		{cu.StreamWaitValueEq, 4, 5, 4},
		{cu.StreamWaitValueAnd, 6, 9, 2},
		{cu.StreamWaitValueNor, 1<<32 - 2, 1, 2},
	} {
		words[2].Store(c.before)
		r.ok(cu.StreamWaitValue32(a, at+8, c.want, c.condition))
		r.equal(false, must(cu.StreamQuery(a))(r))
		time.Sleep(5 * time.Millisecond)
		r.equal(false, must(cu.StreamQuery(a))(r))
		words[2].Store(c.after)
		r.ok(cu.StreamSynchronize(a))
	}
	r.invalid(cu.StreamWriteValue32(a, at+2, 1, 0))
	r.invalid(cu.StreamWaitValue64(a, at+4, 0, 0))
	r.invalid(cu.StreamWriteValue32(a, cu.DevicePtr(r.pageable(readWrite)), 1, 0))
	r.invalid(cu.StreamWaitValue64(a, at, 0, 7))
	r.invalid(cu.StreamWriteValue32(a, at, 0, 64))
}

func childVMM(r *rig, parent *pipe) {
	for i, location := range []cu.MemLocation{onDevice(0), onHost} {
		h := r.physical(location, descriptor)
		r.write(r.mapped(h), int32(i+1))
		fd := must(cu.MemExportToFD(h, 0))(r)
		parent.send(true, int(fd))
		r.closeFD(fd)
	}
}

// The descriptors keep the memory after their exporter has gone.
func conformSharedVMM(r *rig) {
	child := r.child("vmm")
	child.wait()
	for i, location := range []cu.MemLocation{onDevice(0), onHost} {
		_, fd := receiveFD[bool](child)
		h := must(cu.MemImportFromFD(fd))(r)
		r.closeFD(fd)
		r.equal(location, must(cu.MemGetAllocationPropertiesFromHandle(h))(r).Location)
		r.holds(r.mapped(h), int32(i+1))
		r.invalid(errOf(cu.MemExportToFD(h, 0)))
		r.ok(cu.MemRelease(h))
	}

	own := r.physical(onDevice(0), descriptor)
	fd := must(cu.MemExportToFD(own, 0))(r)
	again := must(cu.MemImportFromFD(fd))(r)
	r.closeFD(fd)
	r.write(r.mapped(own), 3)
	r.holds(r.mapped(again), 3)
	r.ok(cu.MemRelease(again))

	null := must(syscall.Open("/dev/null", syscall.O_RDWR|syscall.O_CLOEXEC, 0))(r)
	r.is(cu.ErrUnknown, errOf(cu.MemImportFromFD(int32(null))))
	r.is(cu.ErrUnknown, errOf(cu.MemPoolImportFromFD(int32(null), 0)))
	r.closeFD(int32(null))
}

func childPool(r *rig, parent *pipe) {
	_, fd := receiveFD[bool](parent)
	pool := must(cu.MemPoolImportFromFD(fd, 0))(r)
	r.equal(pool, must(cu.MemPoolImportFromFD(fd, 0))(r))
	r.closeFD(fd)
	r.is(cu.ErrNotSupported, cu.MemPoolSetAccess(pool, grant(onDevice(0), cu.MemAccessFlagsProtRead)))
	r.invalid(errOf(cu.MemAllocFromPoolAsync(64, pool, 0)))
	r.invalid(cu.DeviceSetMemPool(0, pool))
	r.equal(cu.MemAccessFlagsProtReadWrite, must(cu.MemPoolGetAccess(pool, new(onDevice(0))))(r))
	r.ok(cu.MemPoolSetAccess(pool, grant(onDevice(0), cu.MemAccessFlagsProtReadWrite)))
	data := receive[cu.MemPoolPtrExportData](parent)
	p, again := must(cu.MemPoolImportPointer(pool, &data))(r), must(cu.MemPoolImportPointer(pool, &data))(r)
	r.equal(p, again)
	r.ok(cu.MemFree(again))
	r.invalid(cu.MemFree(p))
	p = must(cu.MemPoolImportPointer(pool, &data))(r)
	r.holds(p, 6)
	r.ok(cu.MemsetD32Async(p, 7, 1, 0))
	r.ok(cu.MemFreeAsync(p, 0))
	r.ok(cu.StreamSynchronize(0))
	r.ok(cu.MemPoolDestroy(pool))
}

func conformSharedPools(r *rig) {
	child, pool := r.child("pool"), r.pool(poolOn(0, descriptor))
	early := must(cu.MemAllocFromPoolAsync(256, pool, 0))(r)
	r.invalid(errOf(cu.MemPoolExportPointer(early))) // the pool must be exported first
	r.ok(cu.MemFreeAsync(early, 0))
	fd := must(cu.MemPoolExportToFD(pool, 0))(r)
	child.send(true, int(fd))
	r.pooled(pool, 512)
	p := r.pooled(pool, 64)
	r.write(p, 6)
	data := must(cu.MemPoolExportPointer(p))(r)
	child.send(data)
	child.wait()
	r.holds(p, 7)

	again := must(cu.MemPoolImportFromFD(fd, 0))(r)
	r.ok(syscall.Close(int(fd)))
	r.ok(cu.MemPoolSetAccess(again, grant(onDevice(0), cu.MemAccessFlagsProtReadWrite)))
	q := must(cu.MemPoolImportPointer(again, &data))(r)
	r.holds(q, 7)
	r.ok(cu.MemFree(q))
	r.ok(cu.MemPoolDestroy(again))
}
