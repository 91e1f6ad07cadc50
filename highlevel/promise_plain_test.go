package highlevel_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime/pprof"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
)

func TestDescribingAndClassifyingOpenNoGPU(t *testing.T) {
	machine := cudatest.GPUs(2)
	machine.Devices[1] = cudatest.Device{Name: "Small", Memory: 1 << 30, Major: 8, Minor: 6, Without: ^cudatest.Capability(0)}
	sim := cudatest.Simulate(t, machine)
	small := must(highlevel.Devices())(t)[1]
	assert.Equal(t, []any{1, "Small", 1 << 30, "sm_86", highlevel.Capabilities{}}, []any{small.Ordinal, small.Name, small.Memory, small.Arch(), small.Can})
	assert.Equal(t, highlevel.KindPageable, kindOf(t, []int32{1}))
	assert.Len(t, must(highlevel.PeerMatrix())(t), 2)
	assert.Zero(t, sim.Calls("cuDevicePrimaryCtxRetain"))
}

func TestOpenAllOpensEveryGPUOrNone(t *testing.T) {
	sim := cudatest.Simulate(t, cudatest.GPUs(2))
	sim.FailNamed("cuDevicePrimaryCtxRetain", 2, cudadrv.ErrOutOfMemory)
	failsWith(t, second(highlevel.OpenAll()), cudadrv.ErrOutOfMemory, "the second GPU")
	assert.Empty(t, sim.Live())
	all := must(highlevel.OpenAll())(t)
	require.Len(t, all, 2)
	for i, dev := range all {
		assert.Equal(t, []int{i, i}, []int{dev.Properties().Ordinal, int(dev.Handle())})
		assert.Equal(t, must(cudadrv.DevicePrimaryCtxRetain(dev.Handle()))(t), dev.Context())
		require.NoError(t, errors.Join(cudadrv.DevicePrimaryCtxRelease(dev.Handle()), dev.Close()))
	}
}

func TestStreamsAndViewsOfOneGPUShareADeviceThatCannotBeClosed(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		buffer := own(highlevel.Alloc[int32](own(highlevel.Open(0))(t), 1))(t)
		assert.Same(t, r.stream.Device(), buffer.Device())
		require.NoError(t, buffer.Device().Close())
		assert.NoError(t, closing(buffer.Device().NewEvent(highlevel.EventOptions{})))
	})
}

func TestPeerAccessEndsWhenEitherGPUIsClosed(t *testing.T) {
	cudatest.Simulate(t, cudatest.GPUs(2))
	stays := own(highlevel.Open(0))(t)
	near, nearStream := own(highlevel.Alloc[int32](stays, 1))(t), own(stays.NewStream())(t)
	for _, want := range []error{nil, highlevel.ErrUnreachable} {
		dev := must(highlevel.Open(1))(t)
		far, farStream := must(highlevel.Alloc[int32](dev, 1))(t), must(dev.NewStream())(t)
		if want == nil {
			require.NoError(t, errors.Join(dev.EnablePeer(stays), stays.EnablePeer(dev), dev.EnablePeer(dev)))
		}
		assert.ErrorIs(t, near.Fill(farStream, 1), want)
		assert.ErrorIs(t, far.Fill(nearStream, 1), want)
		require.NoError(t, errors.Join(far.Close(), farStream.Close(), dev.Close()))
	}
}

func TestHostMemoryServesEveryGPU(t *testing.T) {
	rigs := simulate(t, cudatest.Islands(1, 1))
	for _, k := range kinds {
		if k.kind == highlevel.KindPinned || k.kind == highlevel.KindManaged {
			buffer := own(k.alloc(rigs[0], 3))(t)
			copy(buffer.Host(), numbers(1, 3))
			require.NoError(t, errors.Join(rigs[1].add(buffer.View, 1), rigs[1].stream.Wait(t.Context())))
			assert.Equal(t, numbers(2, 3), buffer.Host(), k.name)
		}
	}
}

func TestAStreamIsNonBlockingAndHasItsPriority(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		for priority, stream := range map[int32]*highlevel.Stream{0: r.stream, -1: own(r.NewPriorityStream(-1))(t)} {
			require.NoError(t, r.Do(func() error {
				assert.EqualValues(t, cudadrv.StreamNonBlocking, must(cudadrv.StreamGetFlags(stream.Handle()))(t))
				assert.Equal(t, priority, must(cudadrv.StreamGetPriority(stream.Handle()))(t))
				return nil
			}))
			assert.False(t, must(stream.Capturing())(t))
		}
	})
}

func TestEventsCannotBeTimedUntilTheyAreReached(t *testing.T) {
	r := simulate(t, cudatest.GPUs(1))[0]
	timing := highlevel.EventOptions{Timing: true}
	start, end := own(r.NewEvent(timing))(t), own(r.NewEvent(timing))(t)
	require.NoError(t, end.Wait(t.Context()), "one that was never recorded counts as reached")
	require.NoError(t, r.stream.Record(start))
	open := blockStream(t, r.stream)
	defer open()
	require.NoError(t, r.stream.Record(end))
	failsWith(t, second(end.Since(start)), cudadrv.ErrNotReady, "Since")
	open()
	require.NoError(t, end.Wait(t.Context()))
	assert.NoError(t, second(end.Since(start)))
}

func TestAfterWaitsForTheRecordThatIsLatestWhenItIsCalled(t *testing.T) {
	r := simulate(t, cudatest.GPUs(1))[0]
	other, event := own(r.NewStream())(t), own(r.NewEvent(highlevel.EventOptions{}))(t)
	require.NoError(t, errors.Join(r.stream.Record(event), other.After(event)))
	open := blockStream(t, r.stream)
	defer open()
	require.NoError(t, r.stream.Record(event))
	assert.NoError(t, returns(t, func() error { return other.Wait(t.Context()) }))
}

func TestALargeElementCanBeFilledOnlyWithOneRepeatedByte(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		buffer := own(highlevel.Alloc[[1025]byte](r.Device, 2))(t)
		value := [1025]byte(bytes.Repeat([]byte{7}, 1025))
		require.NoError(t, buffer.Fill(r.stream, value))
		failsWith(t, buffer.Fill(r.stream, [1025]byte{1}), highlevel.ErrInvalid, "1025 bytes")
		assert.Equal(t, [][1025]byte{value, value}, download(t, buffer.View))
		atLimit := highlevel.Cast[[1024]byte](highlevel.Cast[byte](buffer).Slice(0, 2048))
		require.NoError(t, atLimit.Fill(r.stream, [1024]byte{1, 2}))
		assert.Equal(t, [][1024]byte{{1, 2}, {1, 2}}, download(t, atLimit))
	})
}

func TestAPoolsGrantCoversLaterBuffersAndTheDefaultPoolsOutlastsClose(t *testing.T) {
	rigs := simulate(t, cudatest.GPUs(2))
	r, peer := rigs[0], rigs[1]
	first := must(r.DefaultPool())(t)
	require.NoError(t, errors.Join(first.SetAccess(t.Context(), peer.Device, highlevel.ReadWrite), first.SetReleaseThreshold(mib), first.Close()))
	pool := own(r.DefaultPool())(t)
	assert.EqualValues(t, mib, must(cudadrv.MemPoolGetAttribute(pool.Handle(), cudadrv.MemPoolAttrReleaseThreshold))(t))
	buffer := own(highlevel.AllocAsync[int32](pool, r.stream, 1))(t)
	require.NoError(t, buffer.Fill(peer.stream, 4))
	holds(t, buffer.View, 4)
	failsWith(t, own(highlevel.Alloc[int32](r.Device, 1))(t).Fill(peer.stream, 1), highlevel.ErrUnreachable, "plain memory is not covered")
}

func TestTrimKeepsWhatItIsToldToAndWaitsForNoStream(t *testing.T) {
	r := simulate(t, cudatest.GPUs(1))[0]
	pool := own(r.NewPool(highlevel.PoolOptions{}))(t)
	require.NoError(t, closing(highlevel.AllocAsync[byte](pool, r.stream, 128*mib)))
	require.NoError(t, pool.Trim(64*mib))
	assert.Equal(t, 64*mib, must(pool.Stats())(t).Reserved)

	buffer, open := own(highlevel.AllocAsync[byte](pool, r.stream, mib))(t), blockStream(t, r.stream)
	defer open()
	require.NoError(t, buffer.Free(r.stream))
	assert.NoError(t, returns(t, func() error { return pool.Trim(0) }))
}

func TestAGrowableBuffersAccessCoversLaterGrowth(t *testing.T) {
	rigs := simulate(t, cudatest.GPUs(2))
	growable, got := newGrowable(t, rigs[0], 0), own(highlevel.Alloc[int32](rigs[1].Device, 1))(t)
	require.NoError(t, errors.Join(growable.SetAccess(t.Context(), rigs[1].Device, highlevel.ReadOnly), growable.Resize(t.Context(), mib)))
	last := growable.View().Slice(mib-1, mib)
	upload(t, last, 6)
	require.NoError(t, got.CopyFrom(rigs[1].stream, last))
	holds(t, got.View, 6)
	failsWith(t, last.Fill(rigs[1].stream, 1), highlevel.ErrUnreachable, "read-only")
}

func TestAGrowthThatFailsChangesNothing(t *testing.T) {
	r := simulate(t, cudatest.GPUs(1))[0]
	growable := newGrowable(t, r, 3)
	upload(t, growable.View(), 1)
	live := r.sim.Live()
	for symbol, nth := range map[string]int{"cuMemCreate": 3, "cuMemMap": 3, "cuMemSetAccess": 1} {
		r.sim.FailNamed(symbol, nth, cudadrv.ErrUnknown)
		failsWith(t, growable.Resize(t.Context(), growable.Cap()), cudadrv.ErrUnknown, symbol)
		assert.Equal(t, []int{3, 1}, []int{growable.Len(), len(growable.Stripes())}, symbol)
		assert.Equal(t, live, r.sim.Live(), symbol)
	}
	holds(t, growable.View(), 1)
}

func TestAGrowableBufferTakesAThousandthOfItsCapacityAtATime(t *testing.T) {
	r := simulate(t, cudatest.GPUs(1))[0]
	free := must(r.FreeMemory())(t)
	growable := own(highlevel.AllocGrowable[byte](8<<30, onOneGPU(r)))(t)
	for _, c := range []struct{ length, taken int }{{0, 0}, {1, 8 * mib}, {8*mib + 1, 16 * mib}, {0, 0}} {
		require.NoError(t, growable.Resize(t.Context(), c.length))
		assert.Equal(t, c.taken, free-must(r.FreeMemory())(t), "at a length of %d", c.length)
	}
}

func TestHostStripesFollowTheGPUsAndAKeyNamesTheFirstGPU(t *testing.T) {
	rigs := simulate(t, cudatest.GPUs(2))
	striping := highlevel.Striping{Resident: devices(rigs[1], rigs[0]), HostNodes: []int{0}, Mapping: devices(rigs[0]), Shareable: true}
	striped := own(highlevel.AllocStriped[byte](1, striping))(t)
	assert.Equal(t, []highlevel.Stripe{
		{Size: 2 * mib, Device: 1, HostNode: -1}, {Offset: 2 * mib, Size: 2 * mib, HostNode: -1}, {Offset: 4 * mib, Size: 2 * mib, Device: -1},
	}, striped.Stripes())
	assert.Equal(t, rigs[1].Properties().UUID, must(newExporter(t, highlevel.ExporterOptions{}).Export(t.Context(), striped))(t).GPU())

	striping.Resident = slices.Repeat(devices(rigs[0]), 127)
	assert.Len(t, own(highlevel.AllocStriped[byte](1, striping))(t).Stripes(), 128)
}

// anyMapper is a function as a Mapper.
type anyMapper func(highlevel.Window) (io.Closer, error)

func (m anyMapper) Map(w highlevel.Window) (io.Closer, error) { return m(w) }

func TestAMapperGetsTheContextAndOnlyAlignedViewsAreRoundedUp(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		buffer := own(highlevel.AllocAligned[byte](r.Device, 300, highlevel.AlignOptions{}))(t)
		for span, size := range map[[2]int]int{{128, 129}: 128, {1, 2}: 1} {
			view, failed := buffer.Slice(span[0], span[1]), new(spy)
			_, err := highlevel.MapDMA(view, anyMapper(func(w highlevel.Window) (io.Closer, error) {
				assert.Equal(t, highlevel.Window{Address: uint64(view.Ptr()), Size: size, Kind: highlevel.KindDevice, Can: r.Properties().Can}, w)
				assert.Equal(t, r.Context(), must(cudadrv.CtxGetCurrent())(t))
				return failed, io.ErrNoProgress
			}))
			failsWith(t, err, io.ErrNoProgress, "the mapper's error")
			defer func() { assert.Empty(t, failed.atEnd, "a failed mapping is not owned") }()
		}
		require.NoError(t, buffer.Close())
	})
}

func TestADMABufferMakesTheDriversCopiesSynchronous(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		buffer := own(highlevel.AllocAligned[byte](r.Device, 1, highlevel.AlignOptions{DMA: true}))(t)
		assert.EqualValues(t, 1, must(cudadrv.PointerGetAttribute(cudadrv.PointerAttributeSyncMemOps, buffer.Ptr()))(t))
	})
}

func TestARangeIsWhollyPageableOnlyIfItsLastByteIs(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		page := numbers(0, 1024)
		own(highlevel.Register(r.Device, page[10:20], highlevel.RegisterOptions{}))(t)
		assert.Equal(t, highlevel.MemoryInfo{Device: -1, Whole: true}, must(highlevel.ClassifySlice(page[:10]))(t))
		assert.Equal(t, highlevel.MemoryInfo{Device: -1}, must(highlevel.ClassifySlice(page[:11]))(t))
	})
}

// shortWriter takes one byte fewer than it is given.
type shortWriter struct{}

func (shortWriter) Write(p []byte) (int, error) { return len(p) - 1, nil }

func TestReadersAndWritersCountWhatWasMoved(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		buffer := own(highlevel.Alloc[int32](r.Device, 2))(t)
		upload(t, buffer.View, 1)
		written, err := buffer.IO(t.Context()).WriteAt(make([]byte, 5), 4)
		failsWith(t, err, highlevel.ErrInvalid, "a write that does not fit")
		assert.Zero(t, written)
		holds(t, buffer.View, 1)

		read, err := buffer.IO(t.Context()).ReadAt(make([]byte, 1), 99)
		assert.Equal(t, []any{0, io.EOF}, []any{read, err})
		taken, err := buffer.DownloadTo(t.Context(), shortWriter{})
		failsWith(t, err, io.ErrShortWrite, "a short write")
		assert.EqualValues(t, 7, taken)
	})
}

func TestTheProfileCountsARecordedBufferUntilItsLastOwnerCloses(t *testing.T) {
	r := simulate(t, cudatest.GPUs(1))[0]
	profile, x := pprof.Lookup(highlevel.ProfileName), newExporter(t, highlevel.ExporterOptions{})
	highlevel.TrackAllocations(true)
	defer highlevel.TrackAllocations(false)
	buffer, growable := own(highlevel.Alloc[int32](r.Device, 1))(t), newGrowable(t, r, 0)
	kept := own(buffer.Retain())(t)
	_, imported := leaseLocally(t, r, x, buffer)
	highlevel.TrackAllocations(false)
	own(highlevel.Alloc[int32](r.Device, 1))(t)
	var counts []int
	for _, object := range []io.Closer{buffer, kept, imported, growable} {
		require.NoError(t, object.Close())
		counts = append(counts, profile.Count())
	}
	assert.Equal(t, []int{3, 2, 1, 0}, counts)
}

func TestKindsLevelsAndTheZeroKeyPrint(t *testing.T) {
	var zero highlevel.Key
	for want, value := range map[string]fmt.Stringer{
		"pageable memory": highlevel.KindPageable, "virtual memory": highlevel.KindVirtual, "Kind(-1)": highlevel.Kind(-1), "Kind(6)": highlevel.Kind(6),
		"no access": highlevel.NoAccess, "read-write access": highlevel.ReadWrite, "Access(3)": highlevel.Access(3), "Key(none)": zero,
		"GPU-01020304-0506-0708-090a-0b0c0d0e0f10": highlevel.UUID{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16},
	} {
		assert.Equal(t, want, value.String())
	}
	assert.Equal(t, []any{0, highlevel.UUID{}}, []any{zero.Size(), zero.GPU()})
}
