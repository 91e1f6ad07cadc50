package interp

// This file tracks which of a block's accesses are ordered before which, for race.go.
//
// A block has a clock that ticks whenever threads synchronize. An access is stamped with
// the time, and is ordered before a thread if the thread knows of a later time for the
// access's thread. There are three levels, so that the common cases cost least:
//
//   - A barrier of the whole block orders everything before it.
//   - __syncwarp orders its lanes, exactly. A shuffle or a vote promises no order, but a lane
//     has finished its earlier reads by then, as a reduction that stores its result relies on.
//   - A barrier of some warps, or a lock or flag, passes on a time for each warp. That takes
//     more to be ordered than may be, which can miss a race but never invents one.

// moment is a time of a block's clock.
type moment uint32

const (
	maxWarps  = 32
	maxMoment = 1<<momentBits - 1
)

// knowledge has, for each warp, the time before which its accesses are ordered.
type knowledge [maxWarps]moment

func (k *knowledge) learn(other *knowledge) {
	for i, t := range other {
		k[i] = max(k[i], t)
	}
}

type blockOrder struct {
	tracked bool // the block has shared memory
	now     moment
	floor   moment // of the last barrier of the whole block
	// signals has what threads have passed on through atomics, by a hash of the address.
	signals     *[64]knowledge
	signalledAt moment
}

type warpOrder struct {
	syncedAt moment                      // of the last __syncwarp of all its lanes
	metAt    [warpSize]moment            // when each lane last took part in any collective
	lanes    *[warpSize][warpSize]moment // when each lane last heard from each other
	others   *[warpSize]knowledge        // what each lane knows of other warps
	learntAt moment                      // when others last changed
	fenced   mask                        // the lanes that have executed a fence
}

// tick advances the clock. When that runs out it forgets all accesses, and starts again.
func (b *block) tick() moment {
	if b.order.now == maxMoment {
		b.order = blockOrder{tracked: b.order.tracked, now: 1, floor: 1}
		for i := range b.shared {
			b.shared[i] = sharedVariable{area: b.shared[i].area}
		}
		for _, w := range b.warps {
			w.order = warpOrder{fenced: w.order.fenced}
		}
		for i := range b.barriers {
			b.barriers[i].known = knowledge{}
		}
	}
	b.order.now++
	return b.order.now
}

// orderAll orders everything so far before everything from now on.
func (b *block) orderAll() {
	now := b.tick()
	b.order.floor = now
}

// follows reports whether a lane is ordered after an access that is later than the floor.
func (w *warp) follows(lane int, s stamp) bool {
	o, warp, other, t := &w.order, s.thread()/warpSize, s.thread()%warpSize, s.time()
	if warp == w.index && (other == lane || t < o.syncedAt || o.lanes != nil && t < o.lanes[lane][other]) {
		return true
	}
	return o.others != nil && t < o.others[lane][warp]
}

// followsRead is follows for an access that was a read.
func (w *warp) followsRead(lane int, s stamp) bool {
	met := &w.order.metAt
	return s.thread()/warpSize == w.index && s.time() < min(met[lane], met[s.thread()%warpSize]) || w.follows(lane, s)
}

// orderLanes notes that some lanes have met in a collective, which may order all their accesses.
func (w *warp) orderLanes(lanes mask, ordersMemory bool) {
	if !w.block.order.tracked {
		return
	}
	now, o := w.block.tick(), &w.order
	for lane := range lanes.each {
		o.metAt[lane] = now
	}
	// One lane often waits for a flag, and tells the others by a shuffle.
	if o.learntAt >= w.block.order.floor {
		var known knowledge
		w.addKnown(&known, lanes)
		w.learn(lanes, &known)
	}
	if !ordersMemory {
		return
	}
	if lanes == w.live {
		o.syncedAt = now
		return
	}
	if o.lanes == nil {
		o.lanes = new([warpSize][warpSize]moment)
	}
	var heard knowledge
	for lane := range lanes.each {
		heard.learn((*knowledge)(&o.lanes[lane]))
		heard[lane] = now
	}
	for lane := range lanes.each {
		o.lanes[lane] = heard
	}
}

func (w *warp) addKnown(to *knowledge, lanes mask) {
	if w.order.learntAt >= w.block.order.floor {
		for lane := range lanes.each {
			to.learn(&w.order.others[lane])
		}
	}
}

// publish adds what some lanes have done, and what they know of, to a barrier or a signal.
func (w *warp) publish(to *knowledge, lanes mask) {
	now := w.block.tick()
	w.addKnown(to, lanes)
	to[w.index] = now
}

func (w *warp) learn(lanes mask, from *knowledge) {
	if w.order.others == nil {
		w.order.others = new([warpSize]knowledge)
	}
	w.order.learntAt = w.block.order.now
	for lane := range lanes.each {
		w.order.others[lane].learn(from)
	}
}

// signalIndex hashes the word that holds an address to 6 bits.
func signalIndex(address uint64) uint64 { return ((address >> 3) * goldenRatio) >> 58 }

// signal notes that a lane has written a lock or a flag, which releases what it did before.
func (w *warp) signal(lane int, address uint64) {
	o := &w.block.order
	if !o.tracked {
		return
	}
	var known knowledge
	w.publish(&known, laneBit(lane))
	if o.signals == nil {
		o.signals = new([64]knowledge)
	}
	o.signals[signalIndex(address)].learn(&known)
	o.signalledAt = o.now
}

// observe notes that a lane has read what may be a lock or a flag.
func (w *warp) observe(lane int, address uint64) {
	if o := &w.block.order; o.signalledAt >= o.floor {
		w.learn(laneBit(lane), &o.signals[signalIndex(address)])
	}
}
