package interp

import "slices"

// barrierCount is how many barriers a block has. __syncthreads uses the first.
const barrierCount = 16

// barrier is one of a block's barriers. As on a GPU, it counts whole warps: a warp
// arrives when all of its threads that have not ended have.
type barrier struct {
	arrivals int    // of warps
	arrived  uint32 // a bit for each warp that has arrived
	waiting  uint32 // and for each of them that waits for the rest
	threads  int    // the number that it waits for; 0 for the whole block
	// votes counts the threads whose predicate was true, and voters all of them.
	votes, voters int
	known         knowledge
}

// blockWait is a warp's part in its block's barriers.
type blockWait struct {
	lanes    mask // those that are at one
	passing  mask // those of them that only arrive, and do not wait for other warps
	votes    mask
	arrived  bool // the warp has been counted
	requests [warpSize]barrierRequest
}

type barrierRequest struct{ id, threads uint16 }

// barrier decodes bar and barrier.
func (d *decoder) barrier() {
	if d.flag("warp") {
		d.require(d.flag("sync"))
		d.emitCollective(&d.operands(1)[0], source{fixed: d.constant(0)}, func(*warp, mask, mask) {})
		return
	}
	d.flag("cta")
	d.flag("aligned")
	action, reduction := d.needChoice("sync", "arrive", "red"), d.choice("popc", "and", "or")
	d.require((action == "red") == (reduction != ""))
	var vote predicate
	var finish func(w *warp, lanes mask, b *barrier)
	operands := d.in.Operands
	if action == "red" {
		vote, finish = d.barrierReduction(reduction)
		operands = operands[1 : len(operands)-1]
	} else {
		d.operands(1, 2)
	}
	inputs := append(d.sourceList(operands, &u32), source{fixed: d.constant(0)})
	d.emitFlow(pause, func(w *warp, lanes mask) {
		at, ids, counts := &w.atBlock, w.read(inputs[0]), w.read(inputs[1])
		for rest := lanes; rest != 0; rest &= rest - 1 {
			lane := rest.first()
			id, threads := uint32(ids[lane]), uint32(counts[lane])
			if id >= barrierCount || threads%warpSize != 0 || threads > maxWarps*warpSize {
				w.fail(Barrier, lane, "asks for barrier %d with %d threads, but a block has %d barriers, which count whole warps", id, threads, barrierCount)
			}
			at.requests[lane] = barrierRequest{uint16(id), uint16(threads)}
		}
		at.lanes, at.votes = at.lanes|lanes, at.votes|lanes&w.test(vote)
		if action == "arrive" {
			at.passing |= lanes
		}
		w.hold(waiting{reduce: finish}, lanes)
		w.arriveIfWhole()
	})
}

// barrierReduction returns the predicate that a bar.red counts, and what stores its result.
func (d *decoder) barrierReduction(reduction string) (predicate, func(w *warp, lanes mask, b *barrier)) {
	d.nextType(unsignedClass | predicateClass)
	operands := d.operands(3, 4)
	vote := d.predicateOf(operands[len(operands)-1])
	if reduction == "popc" {
		to := d.register(operands[0])
		return vote, func(w *warp, lanes mask, b *barrier) { w.broadcast(to, lanes, uint64(b.votes)) }
	}
	to := d.predicateTarget(operands[0])
	return vote, func(w *warp, lanes mask, b *barrier) {
		w.setPredicate(to, lanes, -mask(bit(b.votes == b.voters || reduction == "or" && b.votes > 0)))
	}
}

// arriveIfWhole counts the warp at a barrier, if all of its threads have come to the same one.
func (w *warp) arriveIfWhole() {
	at := &w.atBlock
	if at.lanes != w.live || at.arrived {
		return
	}
	request := at.requests[w.live.first()]
	for lane := range w.live.each {
		if at.requests[lane].id != request.id {
			return
		}
	}
	b := &w.block.barriers[request.id]
	at.arrived, b.threads = true, int(request.threads)
	b.arrivals, b.arrived = b.arrivals+1, b.arrived|1<<w.index
	b.votes, b.voters = b.votes+at.votes.count(), b.voters+w.live.count()
	if w.block.order.tracked {
		w.publish(&b.known, w.live)
	}
	if at.passing != 0 {
		w.leaveBarrier(b)
	} else {
		b.waiting |= 1 << w.index
	}
	w.block.completeBarrier(int(request.id))
}

func (w *warp) leaveBarrier(b *barrier) {
	w.release(w.live, func(wait *waiting, lanes mask) {
		if wait.reduce != nil {
			wait.reduce(w, lanes, b)
		}
	})
	w.atBlock.lanes, w.atBlock.passing, w.atBlock.votes, w.atBlock.arrived = 0, 0, 0, false
}

// completeBarrier lets a barrier's warps go on, if all have arrived. One that is for the
// whole block does not wait for warps that have ended.
func (b *block) completeBarrier(id int) {
	bar := &b.barriers[id]
	hasAll := func(warps uint32) bool {
		return !slices.ContainsFunc(b.warps, func(w *warp) bool { return w.live != 0 && warps>>w.index&1 == 0 })
	}
	needed := bar.threads / warpSize
	whole := needed == 0 || needed == len(b.warps)
	if whole && !hasAll(bar.arrived) || !whole && bar.arrivals < needed {
		return
	}
	everyone := whole && hasAll(bar.waiting)
	if everyone {
		b.orderAll()
	}
	for _, w := range b.warps {
		if bar.waiting>>w.index&1 == 0 {
			continue
		}
		if !everyone && b.order.tracked {
			w.learn(w.live, &bar.known)
		}
		w.leaveBarrier(bar)
	}
	*bar = barrier{}
}
