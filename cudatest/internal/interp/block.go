package interp

import (
	"maps"
	"slices"
)

// poison fills shared and local memory that a kernel has not written, as the simulator
// does with global memory.
const poison = 0xdb

// block is a thread block that is under way. A worker uses one again for later blocks.
type block struct {
	*worker
	index    int64
	position [3]int

	warps       []*warp
	liveThreads int
	barriers    [barrierCount]barrier
	busy        bool // in its last turn, a thread did more than wait

	shared []sharedVariable // by slot
	order  blockOrder
	// raced has the pairs of PTX lines whose race has been reported.
	raced map[[2]int]bool
}

func newBlock(wk *worker) *block {
	b := &block{worker: wk, raced: map[[2]int]bool{}}
	sizes := maps.Clone(wk.kernel.sharedSizes)
	sizes[dynamicSlot] = wk.SharedBytes
	b.shared = make([]sharedVariable, 1+slices.Max(slices.Collect(maps.Keys(sizes))))
	for slot, size := range sizes {
		v := &b.shared[slot]
		v.area = area{address: sharedWindow + sharedAddress(slot), size: uint64(size), memory: alignedBytes(size), shared: v}
		b.order.tracked = b.order.tracked || size > 0
	}
	for thread := range b.threads() {
		if thread%warpSize == 0 {
			b.warps = append(b.warps, &warp{block: b, index: len(b.warps)})
		}
		w, lane := b.warps[thread/warpSize], thread%warpSize
		w.launched |= laneBit(lane)
		for axis, n := range coordinates(int64(thread), b.Block) {
			w.threadID[axis][lane] = uint64(n)
		}
	}
	return b
}

func (b *block) threads() int { return b.Block[0] * b.Block[1] * b.Block[2] }

// coordinates returns the x, y and z of the nth thread of a block, or block of a grid.
func coordinates(n int64, size [3]int) [3]int {
	x, y := int64(size[0]), int64(size[1])
	return [3]int{int(n % x), int(n / x % y), int(n / x / y)}
}

func (b *block) start(index int64) {
	b.index, b.position = index, coordinates(index, b.Grid)
	b.liveThreads = b.threads()
	b.barriers = [barrierCount]barrier{}
	for i := range b.shared {
		fillPoison(b.shared[i].memory)
	}
	b.orderAll()
	for _, w := range b.warps {
		w.start()
	}
}

func fillPoison(memory []byte) {
	for n := copy(memory, []byte{poison}); n < len(memory); {
		n += copy(memory[n:], memory[:n])
	}
}

// turn runs the warps until each has ended, has given way, or waits for one that has.
// It reports whether any could run.
func (b *block) turn() (awake bool) {
	b.busy = false
	for _, w := range b.warps {
		w.wake()
	}
	for ran := true; ran; {
		ran = false
		for _, w := range b.warps {
			ran = w.run() || ran
		}
		awake = awake || ran
	}
	for _, w := range b.warps {
		if len(w.paths) > 0 {
			return awake
		}
	}
	if b.liveThreads > 0 {
		b.deadlock()
	}
	return awake
}
