package interp

import (
	"slices"

	"github.com/cubind/cubind/cudatest/internal/ptx"
)

// An mbarrier is a word of shared memory whose layout PTX leaves open. Here it holds the
// arrivals that the phase still needs, those that each phase needs, and the phase's number.
const (
	mbarrierCountBits = 20
	mbarrierCountMask = 1<<mbarrierCountBits - 1
	mbarrierPhaseBit  = 2 * mbarrierCountBits
)

// mbarrierAt returns the word of one lane's mbarrier, and its address.
func (w *warp) mbarrierAt(a *access, lane int) ([]byte, uint64) {
	base := w.read(a.base)[lane]
	w.observe(lane, a.address(base))
	return w.bytes(a, lane, base), a.address(base)
}

// arriveAt counts arrivals at an mbarrier, and returns its state from before them.
func (w *warp) arriveAt(a *access, lane int, count uint64, drop bool) uint64 {
	word, address := w.mbarrierAt(a, lane)
	before := le.Uint64(word)
	pending, expected, phase := before&mbarrierCountMask, before>>mbarrierCountBits&mbarrierCountMask, before>>mbarrierPhaseBit
	if count > pending {
		w.fail(Barrier, lane, "arrives %d times at an mbarrier that expects %d more", count, pending)
	}
	if drop {
		expected -= min(count, expected)
	}
	if pending -= count; pending == 0 {
		pending, phase = expected, phase+1
	}
	le.PutUint64(word, phase<<mbarrierPhaseBit|expected<<mbarrierCountBits|pending)
	w.signal(lane, address)
	return before
}

// mbarrier decodes the barriers in memory that cuda::barrier uses, but for their counts of bytes in flight.
func (d *decoder) mbarrier() {
	action := d.needChoice("init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait", "pending_count")
	d.ordering()
	d.flag("noComplete")
	space, _ := lookUp(d, spaces)
	byParity, t := d.flag("parity"), d.nextType(bitsClass)
	switch action {
	case "pending_count":
		d.perLane(func(state, _, _ uint64) uint64 { return state & mbarrierCountMask }, t)
	case "inval":
		d.operands(1)
	case "init":
		operands := d.operands(2)
		a, count := d.access(operands[0], space, 8, Write), d.source(operands[1], &u32)
		d.emit(func(w *warp, lanes mask) {
			for lane := range lanes.each {
				n := w.read(count)[lane] & mbarrierCountMask
				le.PutUint64(w.bytes(a, lane, w.read(a.base)[lane]), n<<mbarrierCountBits|n)
			}
		})
	case "arrive", "arrive_drop":
		operands := append(slices.Clone(d.operands(2, 3)), ptx.Operand{Kind: ptx.Integer, Value: 1})
		to, a, count := d.register(operands[0]), d.access(operands[1], space, 8, Update), d.source(operands[2], &u32)
		d.emit(func(w *warp, lanes mask) {
			for lane := range lanes.each {
				w.registers[to][lane] = w.arriveAt(a, lane, w.read(count)[lane]&u32.mask, action == "arrive_drop")
			}
		})
	default:
		d.mbarrierTest(space, byParity)
	}
}

// mbarrierTest asks whether a phase is over. The phase is named by its parity, or by a state that an arrival returned.
func (d *decoder) mbarrierTest(space ptx.Space, byParity bool) {
	operands := d.operands(3, 4)
	to, a, phase := d.predicateTarget(operands[0]), d.access(operands[1], space, 8, Poll), d.source(operands[2], &u64)
	d.emit(func(w *warp, lanes mask) {
		var over mask
		for lane := range lanes.each {
			word, address := w.mbarrierAt(a, lane)
			asked, current := w.read(phase)[lane], le.Uint64(word)>>mbarrierPhaseBit
			if !byParity {
				asked >>= mbarrierPhaseBit
			}
			over |= mask((asked^current)&1) << lane
			w.polled(address, current)
		}
		w.setPredicate(to, lanes, over)
	})
}
