package highlevel

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// replayCost is what one replay takes, as far as the graph's nodes tell.
type replayCost struct {
	// leastTime is about how long it runs if its work is tiny. A wait spins for that long.
	leastTime time.Duration
	entries   uint64     // of a stream's queue
	kind      track.Kind // delay in the place of entry, if it has host functions or foreign work, which can take any time
}

func (r *recording) findCost() (replayCost, error) {
	const timePerNode, longestSpin = 1500 * time.Nanosecond, time.Millisecond
	nodes, err := cudadrv.GraphGetNodes(r.graph)
	cost := replayCost{leastTime: min(time.Duration(len(nodes))*timePerNode, longestSpin), entries: 1, kind: track.Entry}
	hostFuncs := uint64(0)
	for i := 0; i < len(nodes) && err == nil; i++ {
		var kind cudadrv.GraphNodeType
		switch kind, err = cudadrv.GraphNodeGetType(nodes[i]); kind {
		case cudadrv.GraphNodeTypeKernel: // any number in a row take one entry, in branches too
		case cudadrv.GraphNodeTypeHost:
			hostFuncs++
		default: // it takes an entry, and so do the kernels after it
			cost.entries += 2
		}
	}
	if hostFuncs > 0 {
		// The driver has room for about 28 stretches between host functions. Then it blocks every thread's launches.
		cost.entries += (hostFuncs + 1) * (track.Depth/28 + 1)
	}
	if hostFuncs > 0 || r.HasForeignWork() {
		cost.kind, cost.entries = track.Delay, max(cost.entries, 2) // a delay's entries are counted only if there are several
	}
	return cost, err
}

// replay queues the graph. The caller has begun s.
func (r *recording) replay(s *Stream) error {
	if s.gpu != r.gpu {
		return invalid("the stream belongs to GPU %d: capture a graph there too", s.gpu.Ordinal)
	}
	if err := s.q.UseGraph(r.Graph); err != nil {
		return err
	}
	if err := r.check(); err != nil {
		return err
	}
	if s.q.Orphans {
		if err := r.followOrphans(s); err != nil {
			return err
		}
	}
	if r.streak.stream != s && len(r.hostFuncs) > 0 {
		next := &streak{stream: s, from: r.launched}
		r.streak.next.Store(next)
		r.streak = next
	}
	if err := s.driver.Call(func() error { return driver.GraphLaunch(r.exec, s.driver.Handle) }); err != nil {
		return err
	}
	r.launched++
	s.q.Replayed(r.Graph, r.cost.leastTime)
	s.gpu.noteCrossing(r.copiesDown, r.copiesUp)
	return nil
}

// followOrphans orders a replay after the copies that cancelled transfers have left on its memory.
func (r *recording) followOrphans(s *Stream) error {
	for key, use := range r.regions {
		if err := s.followOrphans(key.reach, use.write); err != nil {
			return err
		}
	}
	for module := range r.modules {
		if err := s.followGlobals(module); err != nil {
			return err
		}
	}
	return nil
}

// streak is a run of replays that were launched on one stream. The driver does not tell a host
// function which stream that was, but it runs the replays in order, so the function counts them.
type streak struct {
	stream *Stream
	from   uint64 // the number of its first replay
	next   atomic.Pointer[streak]
}

// hostFunc is a captured Go function.
type hostFunc struct {
	mu     sync.Mutex
	fn     func() error
	runs   uint64
	streak *streak
}

func (r *recording) addHostFunc(fn func() error) (run func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := &hostFunc{fn: fn, streak: r.streak}
	r.hostFuncs = append(r.hostFuncs, h)
	return h.run
}

func (h *hostFunc) run() {
	h.mu.Lock()
	for next := h.streak.next.Load(); next != nil && next.from <= h.runs; next = next.next.Load() {
		h.streak = next
	}
	h.runs++
	stream, fn := h.streak.stream, h.fn
	h.mu.Unlock()
	if fn != nil {
		stream.run(fn)
	}
}
