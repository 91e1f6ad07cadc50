package interp

import (
	"math"
	"slices"
	"time"
)

// warp is 32 threads. Those that are at the same instruction of the same call run together,
// as one path. A branch can split a path, and paths that come to the same place merge.
type warp struct {
	block    *block
	index    int
	launched mask // a block's last warp may be short
	live     mask
	carry    mask // the flag of add.cc and its kind
	threadID [3]vec

	paths []path    // the threads that can run
	waits []waiting // and those that wait at a barrier, or for other lanes

	// These belong to the path that is running.
	frame      *frame
	registers  []vec
	predicates []mask
	pc         int32

	spin    spinWatch
	yielded bool // it has used up its turn, so none of its paths runs until the next

	meeting meeting
	atBlock blockWait
	order   warpOrder

	scratch vec
	area    area // see reach
	offsets [warpSize]uint32
}

// path is some threads of a warp, and the instruction that they execute next.
type path struct {
	frame *frame
	pc    int32
	lanes mask
	// A parked path lets the warp's other paths run first. It runs again in its block's
	// next turn, or if it sleeps, in the first one after the time until.
	parked bool
	until  time.Duration
}

// waiting is a path that is held at the instruction pc.
type waiting struct {
	path
	collective *collective // nil at a block's barrier
	// reduce stores the result of a block's barrier that has one.
	reduce func(w *warp, lanes mask, b *barrier)
}

func (w *warp) start() {
	w.live, w.carry, w.spin, w.atBlock, w.order.fenced = w.launched, 0, spinWatch{}, blockWait{}, 0
	w.paths = append(w.paths[:0], path{frame: w.block.newFrame(w.block.kernel.entry, nil, w.live), lanes: w.live})
}

// wake starts the warp's next turn.
func (w *warp) wake() {
	w.yielded = false
	for i := range w.paths {
		if p := &w.paths[i]; p.until == 0 || time.Since(started) >= p.until {
			p.parked, p.until = false, 0
		}
	}
}

// run runs paths until none is left for this turn, and reports whether there was any.
func (w *warp) run() (ran bool) {
	for !w.yielded {
		p, limit := w.pick()
		if p.lanes == 0 {
			break
		}
		w.follow(p, limit)
		ran = true
	}
	return ran
}

// pick takes out the path that is furthest behind: in the deepest call, and there at the
// lowest rank. It also returns the rank at which that path would catch up with the next.
func (w *warp) pick() (best path, limit int32) {
	for _, p := range w.paths {
		switch {
		case p.parked:
		case best.lanes == 0, p.frame.depth > best.frame.depth, p.frame == best.frame && p.rank() < best.rank():
			best = p
		}
	}
	limit = math.MaxInt32
	others := w.paths[:0]
	for _, p := range w.paths {
		switch {
		case p.parked || p.frame != best.frame:
		case p.pc == best.pc:
			best.lanes |= p.lanes
			continue
		default:
			limit = min(limit, p.rank())
		}
		others = append(others, p)
	}
	w.paths = others
	return best, limit
}

func (p *path) rank() int32 { return p.frame.function.code[p.pc].rank }

func (w *warp) enter(f *frame) { w.frame, w.registers, w.predicates = f, f.registers, f.predicates }

// follow runs a path until it splits, waits, gives way, leaves its frame or reaches the rank limit.
//
//go:norace
func (w *warp) follow(p path, limit int32) {
	w.block.current = w
	w.enter(p.frame)
	code, lanes := p.frame.function.code, p.lanes
	for pc := p.pc; ; {
		in := &code[pc]
		if in.rank >= limit {
			w.resume(pc, lanes)
			return
		}
		active := lanes & w.test(in.guard)
		w.pc = pc
		switch {
		case active == 0:
			pc++
		case in.flow == onward:
			in.run(w, active)
			pc++
		case in.flow != jump:
			w.resume(pc+1, lanes&^active)
			in.run(w, active)
			return
		case active != lanes:
			w.resume(pc+1, lanes&^active)
			w.jump(in.target, active)
			return
		case in.target <= pc && w.givesWay(path{frame: p.frame, pc: in.target, lanes: lanes}):
			return
		default:
			pc = in.target
		}
	}
}

// resume lets lanes of the running frame go on from pc.
func (w *warp) resume(pc int32, lanes mask) {
	if lanes != 0 {
		w.paths = append(w.paths, path{frame: w.frame, pc: pc, lanes: lanes})
	}
}

// jump is resume for a branch, which may close a loop.
func (w *warp) jump(target int32, lanes mask) {
	if target > w.pc || !w.givesWay(path{frame: w.frame, pc: target, lanes: lanes}) {
		w.resume(target, lanes)
	}
}

// hold makes lanes wait at the running instruction.
func (w *warp) hold(wait waiting, lanes mask) {
	wait.path = path{frame: w.frame, pc: w.pc, lanes: lanes}
	w.waits = append(w.waits, wait)
}

// release lets waiting lanes go on. It first calls finish for each group of them, in that group's frame.
func (w *warp) release(lanes mask, finish func(wait *waiting, lanes mask)) {
	for i := range w.waits {
		if wait := &w.waits[i]; wait.lanes&lanes != 0 {
			w.enter(wait.frame)
			finish(wait, wait.lanes&lanes)
			w.resume(wait.pc+1, wait.lanes&lanes)
			wait.lanes &^= lanes
		}
	}
	w.waits = slices.DeleteFunc(w.waits, func(wait waiting) bool { return wait.lanes == 0 })
}

// exit ends threads. Nothing waits for a thread that has ended.
func (w *warp) exit(lanes mask) {
	for f := w.frame; f != nil; {
		caller := f.caller
		w.block.leaveFrame(f, lanes)
		f = caller
	}
	w.live &^= lanes
	w.block.liveThreads -= lanes.count()
	if w.live != 0 {
		w.completeMeetings()
		w.arriveIfWhole()
		return
	}
	for id := range w.block.barriers {
		if w.block.barriers[id].arrivals > 0 {
			w.block.completeBarrier(id)
		}
	}
}
