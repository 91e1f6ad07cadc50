package interp

// spinWatch notices a path that waits in a loop for another thread. Such a path must give
// way, or it would wait for ever. Any other path must not, because threads that
// overtake it would no longer wait for it where their ways join.
type spinWatch struct {
	steps int // loops and calls in this turn
	// pass is a hash of the addresses that this pass of the loop has used, and of the values
	// that it has polled. The pass before had lastPass.
	pass, lastPass uint64
	polls          bool // this pass has read an atomic, volatile memory or a clock
	suspicion      int  // grows with each pass that polls
	divergedTurns  int  // whole turns in a row in which other paths had to wait
}

const (
	stepsPerTurn = 1 << 12
	// A path gives way at maxSuspicion. A pass that did just what the one before did adds
	// repeatSuspicion, and any other pass that polled adds 1.
	maxSuspicion    = 64
	repeatSuspicion = 32
	// Without polls, a path gives way only after this many turns. A plain load is enough
	// for a loop to wait on when the kernel was compiled with -G.
	maxDivergedTurns = 64
)

// polled notes a read of something that another thread, or time, can change.
func (w *warp) polled(address, value uint64) {
	w.spin.polls = true
	w.spin.note(address)
	w.spin.note(value)
}

func (s *spinWatch) note(x uint64) { s.pass = (s.pass + x + 1) * goldenRatio }

// goldenRatio is the usual factor of a multiplicative hash.
const goldenRatio = 0x9e3779b97f4a7c15

// givesWay is called when the path p is about to loop. If that has to wait,
// it keeps p for a later turn and returns true.
func (w *warp) givesWay(p path) bool {
	s := &w.spin
	pass := s.pass
	s.pass = 0
	if s.polls {
		repeated := pass == s.lastPass
		s.lastPass, s.polls = pass, false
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
	// Yielding keeps the order of the warp's paths, so the same one runs first in the next turn.
	// Parking lets the others overtake it, which is needed only if it is waiting for them.
	if s.divergedTurns >= maxDivergedTurns {
		p.parked = true
	} else {
		w.yielded = true
	}
	w.paths = append(w.paths, p)
	return true
}
