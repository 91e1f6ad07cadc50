package track

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/poll"
)

// Recording is the driver's side of a [Graph].
type Recording interface {
	// Destroy gives up the driver's graphs.
	Destroy() error
	// Shrunk says that some memory which the graph uses is now shorter.
	Shrunk(*Resource)
}

// Graph is what one capture uses, and where it has been replayed.
//
// Each resource that it uses points to it, and it alone notes its replays. So a replay costs the same however
// many resources there are, and whoever waits for a resource's work finds the replays through that pointer.
//
// A replay notes its batch, and then reads refusal. A Close changes that, and then reads the
// batches. So either the replay is refused, or it is waited for.
type Graph struct {
	Recording Recording
	replays   Resource              // only its uses count; it is never closed
	refusal   atomic.Pointer[error] // why it can never run again: something that it uses is closed, or has shrunk away
	foreign   atomic.Bool           // it has work that other code made

	// mu guards these during the capture. After that, the caller keeps the graph's calls apart.
	mu        sync.Mutex
	resources map[*Resource]bool // whether it writes each
	// earlier has work that replays must follow, until it is reached: the allocations
	// of its pool buffers, and the replays of the graph that it replaced.
	earlier map[*Queue]uint64
}

// NewGraph returns a graph with no work.
func NewGraph(r Recording) *Graph {
	return &Graph{Recording: r, resources: map[*Resource]bool{}, earlier: map[*Queue]uint64{}}
}

// addResource runs while the resource is held.
func (g *Graph) addResource(used *Resource, write bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	write = write || g.resources[used]
	g.resources[used] = write
	if at := used.Allocation(); !at.Reached() {
		g.earlier[at.queue] = max(g.earlier[at.queue], at.batch)
	}
	used.mu.Lock()
	defer used.mu.Unlock()
	if used.graphs == nil {
		used.graphs = map[*Graph]bool{}
	}
	used.graphs[g] = write
}

// Recordings returns those of the graphs that use r.
func (r *Resource) Recordings() (all []Recording) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for g := range r.graphs {
		all = append(all, g.Recording)
	}
	return all
}

var errUseClosed = errs.Because(errs.ErrClosed, "a buffer, a module or another object that the graph uses")

// Refuse keeps the graph from ever running again.
func (g *Graph) Refuse(cause error) { g.refusal.CompareAndSwap(nil, &cause) }

// Refusal returns why the graph can never run again, or nil.
func (g *Graph) Refusal() error {
	if refusal := g.refusal.Load(); refusal != nil {
		return *refusal
	}
	return nil
}

// HasForeignWork reports whether other code has queued any of the graph's work.
func (g *Graph) HasForeignWork() bool { return g.foreign.Load() }

// WhileHeld runs fn while nothing that the graph uses can go.
func (g *Graph) WhileHeld(fn func() error) error {
	for used := range g.resources {
		count, err := used.Hold()
		if err != nil {
			return used.FailureOr(errUseClosed)
		}
		defer used.Unhold(count)
	}
	return fn()
}

// Pending appends the unfinished replays.
func (g *Graph) Pending(points []Point) []Point { return g.replays.Pending(points, true) }

// Drain is [Resource.Drain] for the replays.
func (g *Graph) Drain() (over bool, err error) { return g.replays.Drain() }

// Succeed makes the replays of g come after those of the graph that it replaces.
func (g *Graph) Succeed(old *Graph) {
	for _, p := range old.Pending(old.EarlierWork(nil)) {
		g.earlier[p.queue] = max(g.earlier[p.queue], p.batch)
	}
}

// EarlierWork appends the work that replays must still follow.
func (g *Graph) EarlierWork(points []Point) []Point {
	for by, batch := range g.earlier {
		if p := (Point{by, batch}); p.Reached() {
			delete(g.earlier, by)
		} else {
			points = append(points, p)
		}
	}
	return points
}

// UseGraph notes that the work being queued is a replay. The caller has begun q.
func (q *Queue) UseGraph(g *Graph) error {
	err := q.Use(&g.replays, true)
	for by, batch := range g.earlier {
		if err == nil {
			err = q.Follow(Point{by, batch})
		}
	}
	return err
}

// Replayed follows a replay, which runs for at least about leastTime. The caller has begun q.
func (q *Queue) Replayed(g *Graph, leastTime time.Duration) {
	q.markDue = true
	q.replayEnds.Store(poll.Now() + int64(leastTime))
	if g.foreign.Load() {
		q.MayPrint()
	}
}

// Release runs once no replay is queued.
func (g *Graph) Release() {
	// A replay may have run after a loss. A download of what it wrote must still
	// report that, so the resource takes over the note of that replay.
	lost := slices.DeleteFunc(g.replays.writers(), func(p Point) bool { return p.loss() == nil })
	for used, written := range g.resources {
		used.mu.Lock()
		delete(used.graphs, g)
		for i := 0; i < len(lost) && written; i++ {
			used.others.note(lost[i].queue, lost[i].batch, true)
		}
		used.mu.Unlock()
	}
}
