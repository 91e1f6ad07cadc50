//go:build linux && (amd64 || arm64)

package cudatest_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cubind/cubind"
	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
)

func TestTwoStreamsNeedAWaitBetweenThem(t *testing.T) {
	for name, c := range map[string]struct {
		between func(r *rig, a, b cu.Stream)
		faults  []string
	}{
		"nothing":     {func(*rig, cu.Stream, cu.Stream) {}, []string{"missing wait"}},
		"synchronize": {between: func(r *rig, a, _ cu.Stream) { r.ok(cu.StreamSynchronize(a)) }},
		"event": {between: func(r *rig, a, b cu.Stream) {
			e := r.event(0)
			r.ok(cu.EventRecord(e, a))
			r.ok(cu.StreamWaitEvent(b, e, 0))
		}},
		"an event that is recorded too late": {func(r *rig, a, b cu.Stream) {
			e := r.event(0)
			r.ok(cu.StreamWaitEvent(b, e, 0))
			r.ok(cu.EventRecord(e, a))
		}, []string{"missing wait"}},
		"polling": {between: func(r *rig, a, _ cu.Stream) {
			r.equal(false, must(cu.StreamQuery(a))(r))
			for done := false; !done; {
				done = must(cu.StreamQuery(a))(r)
			}
		}},
		"a poll that fails": {func(r *rig, a, _ cu.Stream) { r.equal(false, must(cu.StreamQuery(a))(r)) }, []string{"missing wait"}},
		"host function": {between: func(r *rig, a, _ cu.Stream) {
			done := make(chan struct{})
			r.ok(cu.LaunchHostFunc(a, func() { close(done) }))
			<-done
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := simulated(t, cudatest.GPUs(1))
			a, b, p, add := r.stream(), r.stream(), r.alloc(64), r.kernel("add")
			r.ok(cu.MemsetD32Async(p, 1, 4, a))
			c.between(r, a, b)
			r.ok(launch(add, b, 1, arg(p+12), arg(int32(1)), arg(int32(1))))
			r.ok(cu.CtxSynchronize())
			r.faulted(c.faults...)
		})
	}
}

func TestWhatCountsAsARace(t *testing.T) {
	r := simulated(t, cudatest.GPUs(1))
	a, b, p := r.stream(), r.stream(), r.alloc(64)
	r.ok(cu.MemcpyDtoDAsync(p+4, p, 4, a))
	r.ok(cu.MemcpyDtoDAsync(p+8, p, 4, b))
	r.ok(cu.CtxSynchronize())
	r.faulted()

	h := r.physical(onDevice(0), 0)
	r.ok(cu.MemsetD8Async(r.mapped(h), 1, 4, a))
	r.ok(cu.MemsetD8Async(r.mapped(h), 2, 4, b))
	r.ok(cu.CtxSynchronize())
	r.faulted("missing wait")

	pooled := must(cu.MemAllocAsync(64, a))(r)
	r.ok(cu.MemsetD8Async(pooled, 1, 4, b))
	r.ok(cu.CtxSynchronize())
	r.faulted("missing wait")
	r.ok(cu.MemFree(pooled))

	// An upload from pageable memory returns before it has arrived.
	r.ok(cu.MemcpyHtoD(p, []byte{1}))
	r.ok(cu.MemsetD8Async(p, 2, 1, a))
	r.ok(cu.CtxSynchronize())
	r.faulted("missing wait")
}

func TestUseAfterFree(t *testing.T) {
	for name, setUp := range map[string]func(r *rig) (cu.DevicePtr, func() error){
		"plain": func(r *rig) (cu.DevicePtr, func() error) {
			p := must(cu.MemAlloc(64))(r)
			return p, func() error {
				defer func() { r.equal(p, r.alloc(64)) }()
				return cu.MemFree(p)
			}
		},
		"pinned": func(r *rig) (cu.DevicePtr, func() error) {
			p := must(cu.MemAllocHost(64))(r)
			return cu.DevicePtr(p), func() error { return cu.MemFreeHost(p) }
		},
		"registered": func(r *rig) (cu.DevicePtr, func() error) {
			p := r.pageable(readWrite)
			r.ok(cu.MemHostRegister(p, 64, 0))
			return cu.DevicePtr(p), func() error { return cu.MemHostUnregister(p) }
		},
		"pool, on another stream": func(r *rig) (cu.DevicePtr, func() error) {
			p := must(cu.MemAllocAsync(64, 0))(r)
			r.ok(cu.StreamSynchronize(0))
			return p, func() error {
				defer func() { r.ok(cu.StreamSynchronize(0)) }()
				return cu.MemFreeAsync(p, 0)
			}
		},
		"mapping": func(r *rig) (cu.DevicePtr, func() error) {
			h := r.physical(onDevice(0), 0)
			p := r.mapped(h)
			return p, func() error {
				defer func() { r.ok(cu.MemMap(p, 2*mib, 0, h, 0)) }()
				return cu.MemUnmap(p, 2*mib)
			}
		},
	} {
		t.Run(name+"/by a fill", func(t *testing.T) {
			r := simulated(t, cudatest.GPUs(1))
			s := r.stream()
			p, free := setUp(r)
			r.ok(cu.MemsetD8Async(p, 1, 4, s))
			r.ok(free())
			r.ok(cu.StreamSynchronize(s))
			r.faulted("use after free")
		})
		t.Run(name+"/by a kernel", func(t *testing.T) {
			r := simulated(t, cudatest.GPUs(1))
			s, store := r.stream(), r.kernel("store")
			p, free := setUp(r)
			r.ok(launch(store, s, 1, arg(p), arg(int32(1))))
			r.ok(free())
			r.is(cu.ErrIllegalAddress, cu.StreamSynchronize(s))
			r.faulted("use after free")
		})
		t.Run(name+"/by a kernel that happens to have run", func(t *testing.T) {
			r := simulated(t, cudatest.GPUs(1))
			s, store, ran := r.stream(), r.kernel("store"), make(chan struct{})
			r.sim.Kernel("store", func(l *cudatest.Launch) {
				cudatest.Write[int32](l, 0, 1)
				close(ran)
			})
			p, free := setUp(r)
			r.ok(launch(store, s, 1, arg(p), arg(int32(1))))
			r.ok(errOf(cu.StreamQuery(s)))
			<-ran
			r.ok(free())
			r.faulted("use after free")
		})
	}
}

func TestStaleAddressesAndHandlesAreFaults(t *testing.T) {
	r := simulated(t, cudatest.GPUs(1))
	p, s := must(cu.MemAlloc(64))(r), must(cu.StreamCreate(0))(r)
	r.ok(cu.MemsetD8(p, 1, 64))
	r.ok(cu.MemFree(p))
	r.ok(cu.StreamDestroy(s))
	r.faulted()
	r.invalid(cu.MemsetD8(p, 1, 64))
	r.is(cu.ErrInvalidHandle, cu.StreamSynchronize(s))
	r.faulted("use after free", "use after free")
}

func TestAMappingMustStayInsideItsReservation(t *testing.T) {
	r := simulated(t, cudatest.GPUs(1))
	h := must(cu.MemCreate(4*mib, physicalOn(onDevice(0), 0), 0))(r)
	r.invalid(cu.MemMap(r.reserve(2*mib), 4*mib, 0, h, 0))
	r.faulted("illegal address")
	r.ok(cu.MemRelease(h))
}

func TestAPeerNeedsAGrant(t *testing.T) {
	for name, setUp := range map[string]func(r *rig) (p cu.DevicePtr, allow func() error){
		"plain": func(r *rig) (cu.DevicePtr, func() error) {
			return r.alloc(64), func() error { return cu.CtxEnablePeerAccess(r.ctx, 0) }
		},
		"pool": func(r *rig) (cu.DevicePtr, func() error) {
			pool := r.pool(poolOn(0, 0))
			return r.pooled(pool, 64), func() error { return cu.MemPoolSetAccess(pool, grant(onDevice(1), cu.MemAccessFlagsProtReadWrite)) }
		},
		"mapping": func(r *rig) (cu.DevicePtr, func() error) {
			p := r.mapped(r.physical(onDevice(0), 0))
			r.ok(cu.MemSetAccess(p, 2*mib, grant(onDevice(1), cu.MemAccessFlagsProtRead)))
			return p, func() error { return cu.MemSetAccess(p, 2*mib, grant(onDevice(1), cu.MemAccessFlagsProtReadWrite)) }
		},
	} {
		for _, when := range []string{"before", "after", "never"} {
			t.Run(name+"/"+when, func(t *testing.T) {
				r := simulated(t, cudatest.GPUs(2))
				p, allow := setUp(r)
				r.in(r.retain(1), func() {
					if when == "before" {
						r.ok(allow())
					}
					r.ok(launch(r.kernel("store"), 0, 1, arg(p), arg(int32(5))))
					if when == "after" {
						r.ok(allow())
					}
					if err := cu.CtxSynchronize(); when == "before" {
						r.holds(p, 5)
					} else {
						r.is(cu.ErrIllegalAddress, err)
						r.faulted("access without a grant")
					}
				})
			})
		}
	}
}

func TestAStandInThatMisbehavesIsAFault(t *testing.T) {
	for _, c := range []struct {
		fault   string
		code    cu.Result
		offset  cu.DevicePtr
		standIn func(*cudatest.Launch)
	}{
		{"illegal address", cu.ErrIllegalAddress, 0, func(l *cudatest.Launch) { cudatest.Read[int32](l, 0, 17) }},
		{"illegal address", cu.ErrIllegalAddress, 0, func(l *cudatest.Launch) { cudatest.Read[int32](l, 0, -1) }},
		{"misaligned address", cu.ErrMisalignedAddress, 2, func(l *cudatest.Launch) { cudatest.Write[int32](l, 0, 1) }},
		{"kernel store", cu.ErrLaunchFailed, 0, func(l *cudatest.Launch) { cudatest.Param[int64](l, 1) }},
		{"kernel store", cu.ErrLaunchFailed, 0, func(l *cudatest.Launch) { cudatest.Read[int32](l, 2, 1) }},
		{"kernel store", cu.ErrLaunchFailed, 0, func(*cudatest.Launch) { panic([]int{1}) }},
	} {
		t.Run(c.fault, func(t *testing.T) {
			r := simulated(t, cudatest.GPUs(1))
			r.sim.Kernel("store", c.standIn)
			store := must(cu.ModuleGetFunction(must(cu.ModuleLoadData(kernels))(r), "store"))(r)
			r.ok(launch(store, 0, 1, arg(must(cu.MemAlloc(64))(r)+c.offset), arg(int32(1))))
			r.is(c.code, cu.CtxSynchronize())
			r.faulted(c.fault)
		})
	}
}

func TestFreshMemoryIsPoisonedAndBarelyAligned(t *testing.T) {
	r := simulated(t, cudatest.GPUs(1))
	p := must(cu.MemAlloc(8 << 30))(r)
	r.equal(256, p%512)
	r.ok(cu.MemsetD8(p+5<<30, 0, 64))
	r.ok(cu.MemFree(p))
	got := make([]byte, 64)
	for _, p := range []cu.DevicePtr{r.alloc(8<<30) + 5<<30, cu.DevicePtr(r.pinned(64)), r.mapped(r.physical(onHost, 0))} {
		r.ok(cu.MemcpyDtoH(got, p))
		assert.Equal(t, bytes.Repeat([]byte{0xdb}, 64), got)
	}
}

func TestWorkRunsLate(t *testing.T) {
	r := simulated(t, cudatest.GPUs(1))
	s, e, host := r.stream(), r.event(0), r.pinned(8)
	clear(cubind.Bytes(ints(host, 2)))
	r.ok(cu.MemsetD32Async(cu.DevicePtr(host), 1, 1, s))
	r.ok(cu.EventRecord(e, s))
	r.ok(cu.MemsetD32Async(cu.DevicePtr(host+4), 2, 1, s))
	r.equal([]int32{0, 0}, ints(host, 2))
	r.ok(cu.EventSynchronize(e))
	r.equal([]int32{1, 0}, ints(host, 2))

	// Work that nobody waits for runs in the end.
	ran := make(chan struct{})
	r.sim.Kernel("nothing", func(*cudatest.Launch) { close(ran) })
	r.ok(launch(r.kernel("nothing"), s, 1))
	<-ran
	r.ok(cu.StreamSynchronize(s))
}
