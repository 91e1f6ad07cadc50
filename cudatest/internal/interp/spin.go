package interp

// spinWatch notices a path that waits in a loop for another thread. Such a path must give
// way, or it would wait for ever. Any other path must not, because threads that
// overtake it would no longer wait for it where their ways join.
type spinWatch struct {
	steps int // loops and calls in this turn
	// polls is a hash of what the path has read from atomics, volatile memory and clocks
	// in this pass of its loop, and lastPolls that of the pass before.
	polls, lastPolls uint64
	suspicion        int // grows with each pass that polls
	divergedTurns    int // whole turns in a row in which other paths had to wait
}

const (
	stepsPerTurn = 1 << 12
	// A path gives way at maxSuspicion. A pass that read just what the one before did adds
	// repeatSuspicion, and any other pass that polled adds 1.
	maxSuspicion    = 64
	repeatSuspicion = 32
	// Without polls, a path gives way only after this many turns. A plain load is enough
	// for a loop to wait on when the kernel was compiled with -G.
	maxDivergedTurns = 64
)

// polled notes a read of something that another thread, or time, can change.
func (w *warp) polled(address, value uint64) {
	const odd = 0x9e3779b97f4a7c15
	w.spin.polls = ((w.spin.polls+address)*odd+value)*odd | 1
}

// givesWay is called when the path p is about to loop. If that has to wait,
// it keeps p for a later turn and returns true.
func (w *warp) givesWay(p path) bool {
	s := &w.spin
	if s.polls != 0 {
		repeated := s.polls == s.lastPolls
		s.lastPolls, s.polls = s.polls, 0
		if repeated {
			s.suspicion += repeatSuspicion
		} else {
			s.suspicion++
		}
		if s.suspicion >= maxSuspicion {
			s.suspicion, p.parked = 0, true
			w.block.busy = w.block.busy || !repeated
			w.paths = append(w.paths, p)
			return true
		}
	}
	return w.countStep(p)
}

// countStep ends the warp's turn after many loops and calls, so that even a kernel which
// never ends can be stopped. It then keeps p for a later turn, and returns true.
func (w *warp) countStep(p path) bool {
	s := &w.spin
	if s.steps++; s.steps < stepsPerTurn {
		return false
	}
	s.steps, w.block.busy = 0, true
	if s.divergedTurns++; len(w.paths) == 0 {
		s.divergedTurns = 0
	}
	// From the limit on, each path takes its turn, until the warp is one path again.
	if s.divergedTurns >= maxDivergedTurns {
		p.parked = true
	} else {
		w.yielded = true
	}
	w.paths = append(w.paths, p)
	return true
}
