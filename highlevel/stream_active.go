package highlevel

import (
	"slices"
	"sync"
)

// activeStreams lists those of a GPU's streams that may have work, or freed memory for the
// driver to take back. So asking whether a GPU is idle costs nothing for its idle streams.
type activeStreams struct {
	mu   sync.Mutex
	list []*Stream
	kept int // the length after the last pruning
}

func (a *activeStreams) add(s *Stream) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.list) > 2*a.kept+16 {
		a.prune()
	}
	if !s.listed.Swap(true) {
		a.list = append(a.list, s)
	}
}

// prune drops the streams that are known to be idle. Such a stream's next work starts a batch, which lists it again.
func (a *activeStreams) prune() {
	a.list = slices.DeleteFunc(a.list, func(s *Stream) bool {
		if s.isGone() {
			return true
		}
		if s.exposed.Load() || !s.mu.TryLock() {
			return false
		}
		defer s.mu.Unlock()
		idle := s.latest().reached() && s.freed.Load() == 0
		if idle {
			s.listed.Store(false)
		}
		return idle
	})
	a.kept = len(a.list)
}

func (a *activeStreams) snapshot() []*Stream {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.prune()
	return slices.Clone(a.list)
}

// unfinished returns the end of the work that this package has queued, on each stream that may still have some.
func (g *gpu) unfinished() (points []point) {
	for _, s := range g.active.snapshot() {
		if p := s.latest(); !p.reached() {
			points = append(points, p)
		}
	}
	return points
}
