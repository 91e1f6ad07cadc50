//go:build linux && (amd64 || arm64)

package cudatest_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind"
	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
)

// These tests are about how a kernel's real accesses feed the checks for missing waits and use after free.

func TestAPointerInMemoryIsCheckedLikeAnArgument(t *testing.T) {
	r := simulated(t, cudatest.GPUs(1))
	s, table, follow := r.stream(), r.pinned(8), r.check("follow")
	target := must(cu.MemAllocAsync(4, s))(r)
	cubind.Ptr[cu.DevicePtr](table).Slice(1)[0] = target

	// The free is queued behind the kernel, though the address is given out again at once.
	r.ok(launch(follow, s, 1, arg(table)))
	r.ok(cu.MemFreeAsync(target, s))
	r.equal(target, r.alloc(4))
	r.write(target, 5)
	r.ok(cu.StreamSynchronize(s))
	r.holds(target, 5)

	target = must(cu.MemAlloc(4000))(r)
	cubind.Ptr[cu.DevicePtr](table).Slice(1)[0] = target
	r.ok(cu.MemFree(target))
	r.ok(launch(follow, s, 1, arg(table)))
	r.crashed(cu.ErrIllegalAddress, "^use after free: kernel follow .* writes 4 bytes at .* device memory of 4000 bytes")
}

func TestAStalePointerIsAFaultThoughItsAddressIsUsedAgain(t *testing.T) {
	r := simulated(t, cudatest.GPUs(1))
	store, p := r.kernel("store"), must(cu.MemAlloc(4))(r)
	r.ok(cu.MemFree(p))
	r.ok(launch(store, 0, 1, arg(p), arg(int32(1))))
	r.equal(p, r.alloc(4))
	r.crashed(cu.ErrIllegalAddress, "^use after free")
}

func TestStreamsRaceOnlyOnTheBytesThatTheirKernelsTouch(t *testing.T) {
	const n = 50_000 // several windows of memory
	for _, c := range []struct {
		offset cu.DevicePtr
		step   int32
		faults []string
	}{{4, 2, nil}, {4, 3, []string{"missing wait"}}, {4 * (n - 2), n, []string{"missing wait"}}, {4 * (n - 1), n, nil}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			r := simulated(t, cudatest.GPUs(1))
			p, strided := r.alloc(4*n), r.check("strided")
			write := func(offset cu.DevicePtr, step int32) {
				r.ok(cu.LaunchKernel(strided, 100, 1, 1, 256, 1, 1, 0, r.stream(), []cubind.Arg{arg(p + offset), arg(step), arg(n - int32(offset/4))}, nil))
			}
			write(0, 2)
			write(c.offset, c.step)
			r.ok(cu.CtxSynchronize())
			r.faulted(c.faults...)
		})
	}
}

func TestAtomicsOfTwoStreamsRaceOnlyWithPlainAccesses(t *testing.T) {
	r := simulated(t, cudatest.GPUs(1))
	a, b, p, count := r.stream(), r.stream(), r.alloc(4), r.check("count")
	r.write(p, 0)
	r.ok(launch(count, a, 100, arg(p)))
	r.ok(launch(count, b, 200, arg(p)))
	r.ok(cu.CtxSynchronize())
	r.holds(p, 300)
	r.faulted()

	r.ok(cu.MemsetD32Async(p, 0, 1, a))
	r.ok(launch(count, b, 1, arg(p)))
	r.ok(cu.CtxSynchronize())
	r.faulted("missing wait")
}

func TestAFlagOrdersKernelsOfTwoStreams(t *testing.T) {
	for name, sender := range map[string]func(r *rig, s cu.Stream, flag, message cu.DevicePtr){
		"a kernel": func(r *rig, s cu.Stream, flag, message cu.DevicePtr) {
			r.ok(launch(r.check("send"), s, 1, arg(flag), arg(message)))
		},
		"fills": func(r *rig, s cu.Stream, flag, message cu.DevicePtr) {
			r.ok(cu.MemsetD32Async(message, 42, 1, s))
			r.ok(cu.MemsetD32Async(flag, 1, 1, s))
		},
		"a kernel that ends later": func(r *rig, s cu.Stream, flag, message cu.DevicePtr) {
			r.ok(launch(r.check("converse"), s, 1, arg(flag), arg(message), arg(flag+4)))
		},
		"a kernel that lingers": func(r *rig, s cu.Stream, flag, message cu.DevicePtr) {
			r.ok(launch(r.kernelIn(kernelOf(fmt.Sprintf(`st.u32 [%d], 42; membar.gl; st.volatile.u32 [%%rd1], 1; mov.u32 %%r1, 0;
				again: nanosleep.u32 1000000; add.u32 %%r1, %%r1, 1; setp.lt.u32 %%p1, %%r1, 100; @%%p1 bra again;`, uint64(message))), "k"), s, 1, arg(flag)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := simulated(t, cudatest.GPUs(1))
			a, b, flag, message := r.stream(), r.stream(), r.alloc(8), r.alloc(4)
			r.write(flag, 0, 0)
			// The sender may load a module, which would wait for a receiver that is already running.
			receive := r.check("receive")
			sender(r, b, flag, message)
			r.ok(launch(receive, a, 1, arg(flag), arg(message)))
			r.ok(cu.MemsetD32Async(flag+4, 1, 1, a))
			r.ok(cu.CtxSynchronize())
			r.holds(message, 84)
		})
	}
}

func TestAnAtomicAndAFenceCanWaitForAFlag(t *testing.T) {
	r := simulated(t, cudatest.GPUs(1))
	a, b, p := r.stream(), r.stream(), r.alloc(8)
	r.write(p, 0, 0)
	r.ok(launch(r.kernelIn(kernelOf(`again: atom.add.u32 %r1, [%rd1], 0; setp.eq.u32 %p1, %r1, 0; @%p1 bra again;
		membar.sys; st.u32 [%rd1+4], 9;`), "k"), a, 1, arg(p)))
	r.ok(cu.MemsetD32Async(p+4, 5, 1, b))
	r.ok(cu.MemsetD32Async(p, 1, 1, b))
	r.ok(cu.CtxSynchronize())
	r.holds(p, 1, 9)
}

func TestAFlagInHostMemoryOrdersAKernelAndTheHost(t *testing.T) {
	r := simulated(t, cudatest.GPUs(1))
	a, b, pinned, message := r.stream(), r.stream(), r.pinned(4), r.alloc(4)
	flag := (*atomic.Int32)(unsafe.Pointer(&ints(pinned, 1)[0]))
	flag.Store(0)
	r.ok(launch(r.check("receive"), a, 1, arg(pinned), arg(message)))
	r.ok(cu.MemsetD32Async(message, 21, 1, b))
	r.ok(cu.StreamSynchronize(b))
	flag.Store(1)
	r.ok(cu.StreamSynchronize(a))
	r.holds(message, 42)

	flag.Store(0)
	r.ok(launch(r.check("send"), a, 1, arg(pinned), arg(message)))
	r.ok(errOf(cu.StreamQuery(a)))
	require.Eventually(t, func() bool { return flag.Load() == 1 }, 10*time.Second, time.Millisecond)
	r.ok(cu.MemsetD32Async(message, 3, 1, b))
	r.ok(cu.CtxSynchronize())
	r.holds(message, 3)
}
