package highlevel_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
)

func randomBytes(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // it cannot fail
	return data
}

// scattered returns pieces of the given lengths, in a random order, that write apart in size bytes.
func scattered(random *rand.Rand, size int, lengths []int) (pieces []highlevel.Piece) {
	spare := size
	for _, n := range lengths {
		spare -= n
	}
	to := 0
	for _, n := range lengths {
		to += random.IntN(spare/len(lengths) + 1)
		pieces, to = append(pieces, highlevel.Piece{To: to, From: random.IntN(size - n + 1), Len: n}), to+n
	}
	random.Shuffle(len(pieces), func(i, j int) { pieces[i], pieces[j] = pieces[j], pieces[i] })
	return pieces
}

func afterScatter[T any](dst, src []T, pieces []highlevel.Piece) []T {
	dst = slices.Clone(dst)
	for _, p := range pieces {
		copy(dst[p.To:][:p.Len], src[p.From:])
	}
	return dst
}

func same[T comparable](t *testing.T, want, got []T, what string) {
	t.Helper()
	for i := range want {
		if got[i] != want[i] {
			t.Errorf("%s: element %d is %v, want %v", what, i, got[i], want[i])
			return
		}
	}
}

// everyWay checks a list as a copy, an upload and a download.
func (r *rig) everyWay(what string, dst, src highlevel.View[byte], pieces []highlevel.Piece) {
	t, ctx, parts := r.t, r.t.Context(), highlevel.Pieces(pieces)
	t.Helper()
	before, data := randomBytes(1, dst.Len()), randomBytes(2, src.Len())
	want := afterScatter(before, data, pieces)
	require.NoError(t, errors.Join(dst.Upload(ctx, before), src.Upload(ctx, data), dst.CopyScattered(r.stream, src, parts)), what)
	same(t, want, download(t, dst), what+", copied")
	require.NoError(t, errors.Join(dst.Upload(ctx, before), dst.UploadScattered(ctx, data, parts)), what)
	same(t, want, download(t, dst), what+", uploaded")
	require.NoError(t, src.DownloadScattered(ctx, before, parts), what)
	same(t, want, before, what+", downloaded")
}

func TestPiecesGoBetweenAllKindsOfMemory(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		const size = 24 << 10
		random, x := rand.New(rand.NewPCG(1, 0)), newExporter(t, highlevel.ExporterOptions{})
		ends := func() map[string]highlevel.View[byte] {
			_, imported := leaseLocally(t, r, x, r.numbered(size/4, 0))
			views := map[string]highlevel.View[byte]{"imported": highlevel.Cast[byte](imported)}
			for _, k := range kinds {
				views[k.name] = highlevel.Cast[byte](own(k.alloc(r, size/4))(t))
			}
			return views
		}
		sources := ends()
		for to, dst := range ends() {
			for from, src := range sources {
				r.everyWay(from+" to "+to, dst, src, scattered(random, size, []int{1, 0, 15, 16, 17, 100, 4097, 5000}))
			}
		}
	})
}

func TestPiecesMayHaveAnySizeAlignmentAndNumber(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		const size = 12 * mib
		random := rand.New(rand.NewPCG(2, 0))
		striped, pinned := highlevel.Cast[byte](own(kinds[2].alloc(r, size/4))(t)), own(highlevel.AllocPinned[byte](r.Device, size))(t).View
		plain := own(highlevel.Alloc[byte](r.Device, size))(t).View
		r.everyWay("large and small", striped, pinned, scattered(random, size, []int{3 * mib, 9, mib + 1, 600_000, 70_000, 2 * mib, 33}))
		r.everyWay("one", plain, striped, scattered(random, size, []int{5*mib + 3}))
		r.everyWay("one beyond the kernel's sizes", plain, own(highlevel.Alloc[byte](r.Device, size))(t).View, scattered(random, size, []int{9 * mib, 5, 66_000}))
		r.everyWay("neighbours", plain.Slice(0, 99), striped.Slice(0, 99), []highlevel.Piece{{To: 1, From: 2, Len: 3}, {To: 4, From: 5, Len: 6}, {To: 10, From: 12, Len: 1}})
		for _, count := range []int{2, 60, 61, 252, 253, 2040, 2041, 4500} {
			r.everyWay(fmt.Sprint(count, " pieces"), plain.Slice(0, 50_000), striped.Slice(2*mib-20_000, 2*mib+30_000), scattered(random, 50_000, slices.Repeat([]int{5}, count)))
		}
		var aligned []highlevel.Piece
		for i := range 16 * 16 {
			aligned = append(aligned, highlevel.Piece{To: i*8208 + i%16, From: 64*i + i/16, Len: []int{0, 3, 31, 600, 4096, 8190}[random.IntN(6)]})
		}
		r.everyWay("every pair of alignments", plain.Slice(0, 3*mib), pinned.Slice(0, mib), aligned)
	})
}

func TestPagesMoveWithinABufferAndToAPeer(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		x := r.numbered(13, 0)
		require.NoError(t, x.CopyScattered(r.stream, x, highlevel.Pages(3, []int{0, 2}, []int{3, 3})))
		assert.Equal(t, []int32{9, 10, 11, 3, 4, 5, 9, 10, 11, 9, 10, 11, 12}, download(t, x.View))
		got := make([]int32, 5)
		require.NoError(t, x.DownloadScattered(t.Context(), got, highlevel.Pages(2, []int{1, 0}, []int{2, 5})))
		assert.Equal(t, []int32{10, 11, 4, 5, 0}, got)
	})
	rigs := simulate(t, cudatest.GPUs(2))
	r, ours, theirs, parts := rigs[0], rigs[0].numbered(4, 0), rigs[1].numbered(4, 10), highlevel.Pages(1, []int{3, 0}, []int{0, 2})
	refused(t, ours.CopyScattered(r.stream, theirs, parts), highlevel.ErrUnreachable, "EnablePeer")
	require.NoError(t, errors.Join(r.EnablePeer(rigs[1].Device), ours.CopyScattered(r.stream, theirs, parts)))
	assert.Equal(t, []int32{12, 1, 2, 10}, download(t, ours.View))
}

func TestABadListNamesItsEntryAndCopiesNothing(t *testing.T) {
	r := simulate(t, cudatest.GPUs(1))[0]
	ctx, dst, src := t.Context(), r.numbered(10, 0), r.numbered(10, 100)
	second := func(p highlevel.Piece) highlevel.Scatter { return highlevel.Pieces([]highlevel.Piece{{Len: 2}, p}) }
	for _, c := range []struct {
		parts highlevel.Scatter
		want  string
	}{
		{second(highlevel.Piece{To: 9, Len: 2}), "entry 1 writes 2 elements at 9, and the destination has 10"},
		{second(highlevel.Piece{To: 4, From: -1, Len: 1}), "entry 1 reads 1 elements at -1"},
		{second(highlevel.Piece{To: 4, Len: -1}), "entry 1 has the length -1"},
		{second(highlevel.Piece{To: math.MaxInt, Len: math.MaxInt}), "entry 1 writes"},
		{second(highlevel.Piece{To: 1, Len: 1}), "entries 0 and 1 write the same memory"},
		{highlevel.Pages(3, []int{0, 3}, []int{0, 0}), "entry 1 writes page 3, and the destination has 3 whole pages"},
		{highlevel.Pages(3, []int{0, 1}, []int{0, -1}), "entry 1 reads page -1"},
		{highlevel.Pages(math.MaxInt, []int{0}, []int{0}), "entry 0 writes page 0"},
		{highlevel.Pages(1, []int{0, 1}, []int{0}), "entry 1 has no partner"},
		{highlevel.Pages(0, []int{0}, []int{0}), "a page has 0 elements"},
		{highlevel.Pages(1, []int{5, 1, 5}, []int{0, 1, 2}), "entries 0 and 2 write the same memory"},
	} {
		host := numbers(50, 10)
		refused(t, dst.CopyScattered(r.stream, src, c.parts), highlevel.ErrInvalid, c.want)
		refused(t, dst.UploadScattered(ctx, host, c.parts), highlevel.ErrInvalid, c.want)
		refused(t, src.DownloadScattered(ctx, host, c.parts), highlevel.ErrInvalid, c.want)
		assert.Equal(t, numbers(50, 10), host)
	}
	refused(t, dst.CopyScattered(r.stream, dst, highlevel.Pages(2, []int{0, 1}, []int{1, 2})), highlevel.ErrInvalid, "entry 0 reads memory that entry 1 writes")
	for _, empty := range []highlevel.Scatter{{}, highlevel.Pieces(nil), highlevel.Pages(0, nil, nil), highlevel.Pieces([]highlevel.Piece{{To: 10}})} {
		require.NoError(t, errors.Join(dst.CopyScattered(r.stream, src, empty), dst.UploadScattered(ctx, nil, empty)))
	}
	holds(t, dst.View, 0)
	assert.Zero(t, r.sim.Calls("cuLaunchKernel")+r.sim.Calls("cuMemcpyAsync"))
}

func TestClosedMemoryWhoseAddressIsInUseAgainIsClosedAndNotAnOverlap(t *testing.T) {
	r, parts, host := simulate(t, cudatest.GPUs(1))[0], highlevel.Pages(1, []int{0}, []int{0}), []int32{1}
	closed, registered := r.numbered(1, 0), must(highlevel.Register(r.Device, host, highlevel.RegisterOptions{}))(t)
	require.NoError(t, errors.Join(closed.Close(), registered.Close()))
	reused := r.numbered(1, 0)
	require.Equal(t, closed.Ptr(), reused.Ptr())
	require.ErrorIs(t, reused.CopyScattered(r.stream, closed, parts), highlevel.ErrClosed)
	require.ErrorIs(t, reused.Rect(1, 1, 1).CopyFrom(r.stream, closed.Rect(1, 1, 1)), highlevel.ErrClosed)
	require.ErrorIs(t, registered.UploadScattered(t.Context(), host, parts), highlevel.ErrClosed)
}

func TestTheWayOfCopyingIsPickedBySize(t *testing.T) {
	for _, c := range []struct {
		what                  string
		driver, page          int
		noCompiler, captured  bool
		kernel, batch, copies int
	}{
		{what: "small pages", driver: 13000, page: 64, kernel: 1},
		{what: "large pages", driver: 13000, page: mib, batch: 1},
		{what: "large pages on an old driver", driver: 12040, page: mib, copies: 3},
		{what: "large pages in a graph", driver: 13000, page: mib, captured: true, copies: 3},
		{what: "small pages with no kernel", driver: 13000, page: 64, noCompiler: true, batch: 1},
	} {
		t.Run(c.what, func(t *testing.T) {
			machine := cudatest.GPUs(1)
			machine.DriverVersion = c.driver
			sim := cudatest.Simulate(t, machine)
			if c.noCompiler {
				sim.FailNamed("cuModuleLoadData", 1, cudadrv.ErrJITCompilationDisabled)
			}
			r, data := newRig(t, 0, sim), randomBytes(3, 3*c.page)
			dst, src := own(highlevel.Alloc[byte](r.Device, len(data)))(t), own(highlevel.AllocPinned[byte](r.Device, len(data)))(t)
			copy(src.Host(), data)
			r.stream.Handle() // that other code has it makes no difference
			parts := highlevel.Pages(c.page, []int{2, 1, 0}, []int{0, 1, 2})
			step := func(s *highlevel.Stream) error { return dst.CopyScattered(s, src, parts) }
			if c.captured {
				step = own(r.Capture(step))(t).Launch
			}
			require.NoError(t, step(r.stream))
			assert.Equal(t, []int{c.kernel, c.batch, c.copies}, []int{sim.Calls("cuLaunchKernel"), sim.Calls("cuMemcpyBatchAsync"), sim.Calls("cuMemcpyAsync")})
			require.NoError(t, dst.DownloadScattered(t.Context(), src.Host(), parts))
			same(t, data, src.Host(), "there and back")
			if c.noCompiler {
				r.everyWay("more than a batch", dst.View, src.View, scattered(rand.New(rand.NewPCG(4, 0)), len(data), slices.Repeat([]int{1}, 90)))
			}
		})
	}
}

func TestALongListWaitsForRoomAndHoldsUpNobodyElse(t *testing.T) {
	cudatest.RequireGPU(t) // the simulator would take minutes
	r := newRig(t, 0, nil)
	const n = 400_000
	to, from := rand.New(rand.NewPCG(5, 0)).Perm(n), rand.New(rand.NewPCG(6, 0)).Perm(n)
	dst, src, gate := r.numbered(n, 0), r.numbered(n, 0), r.shut(r.stream)
	copied := begin(t, func() error { return dst.CopyScattered(r.stream, src, highlevel.Pages(1, to, from)) })
	for range 10 {
		stillWaiting(t, copied)
	}
	succeeds(t, func() error { return closing(highlevel.Alloc[byte](r.Device, 1)) })
	gate.open()
	allSucceed(t, copied)
	want := make([]int32, n)
	for i := range to {
		want[to[i]] = int32(from[i])
	}
	same(t, want, download(t, dst.View), "shuffled")
}

func TestAScatteredTransferWaitsForWorkAndEndsWithItsContext(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		x, parts, got := r.numbered(4, 0), highlevel.Pages(1, []int{0, 1}, []int{3, 1}), make([]int32, 2)
		gate := r.shut(r.stream)
		require.NoError(t, r.add(x.View, 10))
		giveUp(t, calls{
			"upload":   func(ctx context.Context) error { return x.UploadScattered(ctx, numbers(0, 4), parts) },
			"download": func(ctx context.Context) error { return x.DownloadScattered(ctx, got, parts) },
		})
		gate.open()
		require.NoError(t, x.DownloadScattered(t.Context(), got, parts))
		assert.Equal(t, []int32{13, 11}, got)
	})
}

func TestALongListOrATallBoxEndsWithItsContext(t *testing.T) {
	r := simulate(t, cudatest.GPUs(1))[0]
	const n = 1 << 20
	x, host, pieces := own(highlevel.Alloc[byte](r.Device, 2*n))(t), make([]byte, n), make([]highlevel.Piece, n)
	for i, to := range rand.New(rand.NewPCG(7, 0)).Perm(n) {
		pieces[i] = highlevel.Piece{To: to, Len: 1}
	}
	pieces[n-1].To = pieces[0].To // only a check that ran to its end would find this
	ctx := contexts(t, time.Millisecond)[0]
	require.ErrorIs(t, x.UploadScattered(ctx, host, highlevel.Pieces(pieces)), context.DeadlineExceeded)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	require.ErrorIs(t, x.Rect(1, n, 2).Download(ctx, host), context.DeadlineExceeded)
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(n), "a box needs no list of its rows")
}
