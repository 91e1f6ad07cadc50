package track

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/sys"
)

// activeQueues lists those of a GPU's streams that may have work, or freed memory for the
// driver to take back. So asking whether a GPU is idle costs nothing for its idle streams.
type activeQueues struct {
	mu   sync.Mutex
	list []*Queue
	kept int // the length after the last pruning
}

func (a *activeQueues) add(q *Queue) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.list) > 2*a.kept+16 {
		a.prune()
	}
	if !q.listed.Swap(true) {
		a.list = append(a.list, q)
	}
}

// prune drops the streams that are known to be idle. Such a stream's next work starts a batch, which lists it again.
func (a *activeQueues) prune() {
	a.list = slices.DeleteFunc(a.list, func(q *Queue) bool {
		if q.IsGone() {
			return true
		}
		if q.exposed.Load() || !q.mu.TryLock() {
			return false
		}
		defer q.mu.Unlock()
		idle := q.latest().Reached() && q.freed.Load() == 0
		if idle {
			q.listed.Store(false)
		}
		return idle
	})
	a.kept = len(a.list)
}

func (a *activeQueues) snapshot() []*Queue {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.prune()
	return slices.Clone(a.list)
}

// Unfinished returns the end of the work that this package has queued, on each stream that may still have some.
func (g *GPU) Unfinished() (points []Point) {
	for _, q := range g.active.snapshot() {
		if p := q.latest(); !p.Reached() {
			points = append(points, p)
		}
	}
	return points
}

// Busy asks each queue that may have work whether it has. One that is being captured cannot be
// asked, and counts as busy. One that fails does not, since waiting for it would not help.
func (g *GPU) Busy() (busy []Point) {
	for _, q := range g.active.snapshot() {
		p := q.latest()
		if q.exposed.Load() {
			// It may have work that this package has not seen. Asking about that takes a
			// new mark if it is busy, so the last one is asked first.
			p.batch = q.batch.Load() - 1
			if done, _ := p.Ask(); done {
				p.batch = q.batch.Load()
			}
		}
		if done, err := p.Ask(); !done && (err == nil || errors.Is(err, errs.ErrCapturing)) {
			busy = append(busy, p)
		}
	}
	return busy
}

// Frees returns each queue's latest free whose memory the driver has not taken back, and asks for marks behind them.
func (g *GPU) Frees() (frees []Point) {
	for _, q := range g.active.snapshot() {
		if batch := q.freed.Load(); batch != 0 {
			frees = append(frees, Point{q, batch})
			q.wantMark()
		}
	}
	return frees
}

// Pause holds up new work on all of the machine's GPUs, until resume is called or the limit has passed.
func (g *GPU) Pause(limit time.Duration) (resume func()) {
	g.Machine.pauses.Add(1)
	end := sync.OnceFunc(func() { g.Machine.pauses.Add(-1) })
	timer := time.AfterFunc(limit, end)
	return func() {
		timer.Stop()
		end()
	}
}

// awaitResume returns when new work is no longer paused. The caller's queue already counts as busy,
// so later pauses end at once.
func (m *Machine) awaitResume() {
	for m.pauses.Load() > 0 {
		sys.Nap(20 * time.Microsecond)
	}
}
