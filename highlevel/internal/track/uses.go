package track

import (
	"maps"
	"sync/atomic"
	"unsafe"

	"github.com/cubind/cubind/highlevel/internal/errs"
)

// A resource remembers, for each stream, the latest batch of work that reads it and the
// latest that writes it.
//
// Using and closing need no common lock. A user notes its batch and then reads closed. A
// closer sets closed and then reads the batches. So either the user sees the close, or
// the closer waits for the user's batch, which cannot end until the user's work is queued.

// batches is one stream's use of a resource. A 0 means none.
type batches struct{ read, written uint64 }

// before returns the latest batch that a read must come after, or a write.
func (b batches) before(write bool) uint64 {
	if write {
		return max(b.read, b.written)
	}
	return b.written
}

func (b *batches) field(write bool) *uint64 {
	if write {
		return &b.written
	}
	return &b.read
}

// use is a stream and its batches, in a form that is read and written atomically. Unlike
// the types of sync/atomic, it can be filled in by plain stores before others can see it.
type use struct {
	queue unsafe.Pointer // a *Queue, set once
	batches
}

// SetAllocation notes the point that allocates a resource which nothing else can see yet.
func (r *Resource) SetAllocation(p Point) {
	r.first.queue, r.first.written, r.allocatedIn = unsafe.Pointer(p.queue), p.batch, p.batch
}

func (u *use) by() *Queue { return (*Queue)(atomic.LoadPointer(&u.queue)) }

// otherUses holds the uses by streams other than the first. Finished ones are dropped.
type otherUses struct {
	of   map[*Queue]batches
	peak int // the most that the map has held, to which the cost of a pass is proportional
	kept int // how many were unfinished after the last pass
}

func (o *otherUses) note(q *Queue, batch uint64, write bool) {
	if o.of == nil {
		o.of = map[*Queue]batches{}
	} else if len(o.of) > 2*o.kept+16 {
		o.dropFinished()
	}
	b := o.of[q]
	*b.field(write) = max(*b.field(write), batch)
	o.of[q] = b
}

func (o *otherUses) dropFinished() {
	o.peak = max(o.peak, len(o.of))
	maps.DeleteFunc(o.of, func(q *Queue, b batches) bool {
		return Point{q, b.before(true)}.Reached() && Point{q, b.written}.loss() == nil
	})
	o.kept = len(o.of)
	if o.peak > 4*o.kept+16 {
		o.of, o.peak = maps.Collect(maps.All(o.of)), o.kept
	}
}

// notedUses is a stream's memory of the last few uses that it has put in a resource's
// otherUses. It spares a repeated use the resource's lock, which other streams share.
type notedUses struct {
	entries [8]notedUse
	next    uint
}

type notedUse struct {
	resource *Resource
	batch    uint64
	write    bool
}

// Use notes that the work being queued reads r, or writes it. The caller has begun q.
func (q *Queue) Use(r *Resource, write bool) error {
	batch := q.batch.Load()
	if r.first.by() != q || atomic.LoadUint64(r.first.field(write)) != batch {
		if err := q.noteUse(r, batch, write); err != nil {
			return err
		}
	}
	if r.closed.Load() {
		return errs.ErrClosed
	}
	return nil
}

func (q *Queue) noteUse(r *Resource, batch uint64, write bool) error {
	if r.closed.Load() { // the closer should not wait for a use that is about to be refused
		return errs.ErrClosed
	}
	if q.capture != nil {
		return q.capture.use(r, write)
	}
	if first := r.first.by(); first == q || first == nil && atomic.CompareAndSwapPointer(&r.first.queue, nil, unsafe.Pointer(q)) {
		atomic.StoreUint64(r.first.field(write), batch)
		return nil
	}
	noted := notedUse{r, batch, write}
	for i := range q.noted.entries {
		if q.noted.entries[i] == noted {
			return nil
		}
	}
	if err := q.Follow(r.Allocation()); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.others.note(q, batch, write)
	q.noted.entries[q.noted.next%uint(len(q.noted.entries))] = noted
	q.noted.next++
	return nil
}

// Allocation returns the point at which r is allocated. For all but pool memory, that has been reached.
func (r *Resource) Allocation() Point { return Point{r.first.by(), r.allocatedIn} }

// writers returns where each stream last wrote r. It may leave out those that have finished with no loss.
func (r *Resource) writers() []Point {
	written := atomic.LoadUint64(&r.first.written)
	points := []Point{{r.first.by(), written}}
	r.mu.Lock()
	defer r.mu.Unlock()
	for q, b := range r.others.of {
		points = append(points, Point{q, b.written})
	}
	for graph, writes := range r.graphs {
		if writes {
			points = append(points, graph.replays.writers()...)
		}
	}
	return points
}

// Pending appends the unfinished work that a read of r must come after, or a write.
func (r *Resource) Pending(points []Point, write bool) []Point {
	first := batches{atomic.LoadUint64(&r.first.read), atomic.LoadUint64(&r.first.written)}
	if p := (Point{r.first.by(), first.before(write)}); !p.Reached() {
		points = append(points, p)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.others.of) > 0 {
		r.others.dropFinished()
		for q, b := range r.others.of {
			if p := (Point{q, b.before(write)}); !p.Reached() {
				points = append(points, p)
			}
		}
	}
	for graph, writes := range r.graphs {
		if writes || write {
			points = graph.replays.Pending(points, true)
		}
	}
	return points
}
