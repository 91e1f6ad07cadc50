package interp

import (
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudatest/internal/ptx"
)

// flatMemory is one window, at flatAddress.
type flatMemory []byte

const flatAddress = WindowBytes

func (m flatMemory) Open(address, size uint64, _ Use) (*Window, *Fault) {
	window := &Window{Address: flatAddress, Bytes: m, Touched: make([]atomic.Uint64, len(m)/64+1)}
	if !window.holds(address, size) {
		return nil, &Fault{Kind: IllegalAddress}
	}
	return window, nil
}

func (flatMemory) Allocate(uint64) uint64 { return 0 }
func (flatMemory) Free(uint64) bool       { return false }

// runAll runs each kernel of a module on two blocks, with flatAddress in each word of its arguments.
func runAll(text string, memory flatMemory, threads int, timeout time.Duration) (results []Result, err error) {
	m, err := ptx.Parse(text)
	if err != nil {
		return nil, err
	}
	p, err := Decode(m)
	if err != nil {
		return nil, err
	}
	addresses := map[*ptx.Variable]uint64{}
	for _, v := range p.Globals {
		addresses[v] = flatAddress
	}
	p.Link(addresses)
	for _, v := range p.Globals {
		if v.Size <= len(memory) {
			p.Initialize(v, memory[:v.Size])
		}
	}
	for _, k := range p.Kernels {
		if k.Lacking != "" || k.Shared > 48<<10 {
			continue
		}
		var arguments []byte
		for _, param := range k.Params {
			for len(arguments) < param.Offset+param.Size {
				arguments = le.AppendUint64(arguments, flatAddress)
			}
		}
		results = append(results, k.Run(Launch{
			Grid: [3]int{2, 1, 1}, Block: [3]int{threads, 1, 1}, SharedBytes: 64, Arguments: arguments, Memory: memory,
			Multiprocessors: 1, Resident: 1, Timeout: timeout, Stop: new(atomic.Bool),
		}))
	}
	return results, nil
}

func kernelOf(statements string) string {
	return `.version 8.4 .target sm_90 .address_size 64 .global .u64 g = f; .extern .shared .b8 d[];
.extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
.func (.param .b32 r) f(.param .b64 a) { .reg .b32 x; ld.param.b32 x, [a]; st.param.b32 [r], x; }
.entry k(.param .u64 p) { .reg .pred %p<2>; .reg .b32 %r<4>; .reg .b64 %rd<3>; .shared .align 16 .b8 s[256]; .local .align 16 .b8 l[32];
ld.param.u64 %rd1, [p]; mov.u32 %r1, %tid.x;
` + statements + "\n}"
}

func TestSharedMemoryRacesAreFoundWhateverTheOrderOfTheThreads(t *testing.T) {
	const first, last = "setp.eq.u32 %p0, %r1, 0;", "setp.eq.u32 %p1, %r1, 63;"
	for statements, races := range map[string]bool{
		"ld.shared.u32 %r2, [s]; @%p1 st.shared.u32 [s], 1;":                                             true,
		"ld.shared.u32 %r2, [s]; bar.warp.sync -1; @%p1 st.shared.u32 [s], 1;":                           true,
		"ld.shared.u32 %r2, [s]; bar.sync 0; @%p1 st.shared.u32 [s], 1;":                                 false,
		"@%p0 ld.shared.v4.u32 {%r2, _, _, _}, [s]; @%p1 st.shared.u8 [s+15], 1;":                        false,
		"@%p0 ld.shared.v2.u64 {%rd1, %rd2}, [s]; @%p1 st.shared.u8 [s+15], %rd2;":                       true,
		"@%p0 ld.shared.v2.u64 {%rd1, %rd2}, [s]; @%p1 st.shared.u8 [s+16], %rd2;":                       false,
		"@%p0 st.shared.u16 [s], 1; @%p1 st.shared.u16 [s+2], 1;":                                        false,
		"@%p0 st.shared.u32 [d], 1; cvta.shared.u64 %rd2, d; @%p1 ld.u32 %r2, [%rd2];":                   true,
		"@%p0 st.shared.u32 [s], 1; membar.cta; @%p1 ld.shared.u32 %r2, [s];":                            true,
		"red.shared.add.u32 [s], 1; @%p1 ld.shared.u32 %r2, [s];":                                        true,
		"@%p0 st.shared.u32 [s], 1; red.shared.add.u32 [s+4], 1; @%p1 ld.shared.u32 %r2, [s];":           true,
		"@%p0 st.shared.u32 [s], 1; shr.u32 %r2, %r1, 5; bar.sync %r2, 32; @%p1 ld.shared.u32 %r2, [s];": true,
		"st.volatile.shared.u32 [s], %r1; ld.volatile.shared.u32 %r2, [s];":                              false,
		"@%p0 st.shared.u32 [s], 1; @%p0 st.release.cta.shared.u32 [s+4], 1; @!%p1 ret;" +
			"w: ld.acquire.cta.shared.u32 %r2, [s+4]; setp.ne.u32 %p0, %r2, 1; @%p0 bra w; ld.shared.u32 %r2, [s];": false,
		"@%p0 st.shared.u32 [s], 1; membar.cta; red.shared.add.u32 [s+4], 1; @%p1 ld.shared.u32 %r2, [s];":                   true,
		"setp.ge.u32 %p0, %r1, 32; @%p0 ret; ld.shared.u32 %r2, [s]; vote.sync.all.pred %p0, %p0, -1; st.shared.u32 [s], 1;": false,
		"setp.ge.u32 %p0, %r1, 32; @%p0 ret; st.shared.u32 [s], 1; vote.sync.all.pred %p0, %p0, -1; ld.shared.u32 %r2, [s];": true,
		// More reads than are listed come between the read and the write.
		"@%p0 ld.shared.u32 %r2, [s]; mov.u32 %r3, 0; w: ld.shared.u32 %r2, [s+8]; add.u32 %r3, %r3, 1;" +
			"setp.lt.u32 %p0, %r3, 3000; @%p0 bra w; @%p1 st.shared.u32 [s], 1;": true,
	} {
		// Each case runs again with the two threads' parts swapped.
		for _, roles := range []string{first + last, strings.NewReplacer("%p0", "%p1", "%p1", "%p0").Replace(first + last)} {
			results, err := runAll(kernelOf(roles+statements), nil, 64, time.Minute)
			require.NoError(t, err)
			assert.Nil(t, results[0].Fault, statements)
			assert.Equal(t, races, len(results[0].Races) > 0, roles+statements)
		}
	}
}

func TestAWarpThatArrivesAndEndsCountsOnce(t *testing.T) {
	// Warp 0 consumes. Warp 1 produces nothing and ends first, and warp 2 is slow.
	memory := alignedBytes(4)
	results, err := runAll(kernelOf(`shr.u32 %r1, %r1, 5; setp.eq.u32 %p0, %r1, 0; setp.eq.u32 %p1, %r1, 2;
		@%p1 nanosleep.u32 100000; @%p1 st.shared.u32 [s], 7; @!%p0 bar.arrive 1, 96; @!%p0 ret;
		bar.sync 1, 96; ld.shared.u32 %r2, [s]; st.global.u32 [%rd1], %r2;`), memory, 96, time.Minute)
	require.NoError(t, err)
	assert.Equal(t, Result{}, results[0])
	assert.EqualValues(t, 7, le.Uint32(memory))
}

// startedBlocks returns a worker with n blocks of a kernel, for a test that gives the turns itself.
func startedBlocks(t *testing.T, statements string, n int) *worker {
	t.Helper()
	m, err := ptx.Parse(kernelOf(statements))
	require.NoError(t, err)
	p, err := Decode(m)
	require.NoError(t, err)
	wk := newWorker(&run{kernel: p.Kernels["k"], blocks: int64(n), Launch: Launch{
		Grid: [3]int{n, 1, 1}, Block: [3]int{64, 1, 1}, Arguments: le.AppendUint64(nil, flatAddress), Memory: flatMemory(alignedBytes(WindowBytes)),
		Resident: n, Timeout: time.Hour, Stop: new(atomic.Bool),
	}})
	require.True(t, wk.admit(n))
	return wk
}

func TestALoopThatWorksIsNotTakenForOneThatWaits(t *testing.T) {
	const poll = "w: ld.volatile.shared.u32 %r2, [s]; ld.global.u8 %r2, [%rd1]; "
	for step, works := range map[string]bool{"add.u64 %rd1, %rd1, 1;": true, "add.u32 %r3, %r3, 1;": false} {
		_, busy, awake := startedBlocks(t, poll+step+"bra w;", 1).round()
		assert.Equal(t, works, busy, step)
		assert.True(t, awake, "a worker sleeps only when its threads do")
	}
}

func TestTheOldestBlockEndsSoonHoweverManyHaveStarted(t *testing.T) {
	// Each block needs five turns.
	wk := startedBlocks(t, "w: add.u32 %r3, %r3, 1; setp.lt.u32 %p1, %r3, 20000; @%p1 bra w;", 8)
	ended, _, _ := wk.round()
	assert.True(t, ended)
	assert.Len(t, wk.active, 7)
}

func TestManyBranchesThroughALongTableAreRefused(t *testing.T) {
	_, err := runAll(kernelOf("t: .branchtargets a"+strings.Repeat(", a", 2000)+"; a:"+strings.Repeat("brx.idx %r1, t;", 2000)), nil, 1, 0)
	assert.ErrorContains(t, err, "at most 1048576 targets")
}

func TestABlocksClockStartsAgainWhenItRunsOut(t *testing.T) {
	statements := "shl.b32 %r2, %r1, 2; mov.u32 %r3, s; add.u32 %r2, %r2, %r3; xor.b32 %r3, %r2, 4;" +
		strings.Repeat("st.shared.u32 [%r2], %r1; bar.warp.sync -1; ld.shared.u32 %r1, [%r3]; bar.sync 0;", 4) + "st.shared.u32 [s], %r2;"
	for left := range moment(12) {
		wk := startedBlocks(t, statements, 1)
		wk.active[0].order.now = maxMoment - left
		wk.round()
		require.Len(t, wk.races, 1, "only the last store races")
		assert.Regexp(t, "writes .* wrote", wk.races[0].Text)
	}
}

func TestFusedMultiplyAddRoundsOnce(t *testing.T) {
	// In float64 the sum rounds to a tie between two float32s, from just above it.
	memory := alignedBytes(4)
	_, err := runAll(kernelOf("fma.rn.f32 %r2, 0f3F800800, 0f3F800800, 0f00800000; st.global.u32 [%rd1], %r2;"), memory, 1, time.Minute)
	require.NoError(t, err)
	assert.Equal(t, math.Float32bits(1+0x1p-11+0x1p-23), le.Uint32(memory))
}
