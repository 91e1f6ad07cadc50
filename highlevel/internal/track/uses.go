package track

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/interval"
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

// firstUse is a stream and its batches, in a form that is read and written atomically.
type firstUse struct {
	queue         atomic.Pointer[Queue] // set once
	read, written atomic.Uint64
}

// otherUses holds the uses by streams other than the first. Finished ones are dropped.
type otherUses struct {
	of   map[*Queue]batches
	peak int // the most that the map has held, to which the cost of a pass is proportional
	kept int // how many were unfinished after the last pass
}

// swap sets a queue's batch, and returns the one before.
func (o *otherUses) swap(q *Queue, batch uint64, write bool) (before uint64) {
	if o.of == nil {
		o.of = map[*Queue]batches{}
	} else if len(o.of) > 2*o.kept+16 {
		o.dropFinished()
	}
	b := o.of[q]
	before, *b.field(write) = *b.field(write), batch
	o.of[q] = b
	return before
}

// swapUse sets the batch in which a queue last reads r, or writes it, and returns the one before. The caller has begun q.
func (r *Resource) swapUse(q *Queue, batch uint64, write bool) (before uint64) {
	if first := r.first.queue.Load(); first != q && (first != nil || !r.first.queue.CompareAndSwap(nil, q)) {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.others.swap(q, batch, write)
	}
	field := &r.first.read
	if write {
		field = &r.first.written
	}
	if before = field.Load(); before != batch { // a load costs less than a store
		field.Store(batch)
	}
	return before
}

// useKey is all of a [Use] that decides its order.
type useKey struct {
	resource  *Resource
	addresses interval.Range
	mode      mode
}

// freshUse is a use that its queue has just noted in the resource.
type freshUse struct {
	useKey
	before uint64 // what the note replaced
}

// recentUses is the last few uses of a queue's open batch. To repeat one takes no lock and no search: any
// conflicting work since would have had to wait for the batch, and so would have ended it or asked for that.
type recentUses struct {
	keys        [16]useKey
	count, next int
	last        int // where the last was found, since work tends to repeat its uses in the same order
}

func (r *recentUses) clear() { r.count, r.next, r.last = 0, 0, 0 }

func (r *recentUses) has(key *useKey) bool {
	i := r.last
	for range r.count {
		i++
		if i == r.count {
			i = 0
		}
		if k := &r.keys[i]; k.resource == key.resource && k.addresses == key.addresses && k.mode == key.mode {
			r.last = i
			return true
		}
	}
	return false
}

func (r *recentUses) add(key useKey) {
	r.keys[r.next] = key
	r.last, r.count, r.next = r.next, max(r.count, r.next+1), (r.next+1)%len(r.keys)
}

func (o *otherUses) dropFinished() {
	o.peak = max(o.peak, len(o.of))
	maps.DeleteFunc(o.of, func(q *Queue, b batches) bool {
		return Point{q, b.before(true)}.Reached()
	})
	o.kept = len(o.of)
	if o.peak > 4*o.kept+16 {
		o.of, o.peak = maps.Collect(maps.All(o.of)), o.kept
	}
}

// Use declares something that the work being queued uses. The caller has begun q.
func (q *Queue) Use(u Use) error {
	w, r := &q.work, u.Resource
	if r.closed.Load() { // the closer should not wait for a use that is about to be refused
		return errs.ErrClosed
	}
	w.uses = append(w.uses, u)
	if u.Effect == Needs {
		w.risky = true
	}
	if q.capture != nil {
		return q.capture.hold(r)
	}
	key := useKey{r, u.Addresses, u.mode()}
	if q.recent.has(&key) {
		return nil // the batch was noted before closed was read
	}
	w.fresh = append(w.fresh, freshUse{key, r.swapUse(q, w.batch, key.mode != reading)})
	if r.closed.Load() {
		return errs.ErrClosed
	}
	return nil
}

// forgetUses takes back the notes of work that was refused.
func (q *Queue) forgetUses() {
	for _, u := range slices.Backward(q.work.fresh) {
		u.resource.swapUse(q, u.before, u.mode != reading)
	}
}

// Pending appends the unfinished work that a read of r must come after, or a write.
func (r *Resource) Pending(points []Point, write bool) []Point {
	if m := r.place.Memory; m != nil && !m.ready.Reached() {
		points = append(points, m.ready)
	}
	first := batches{r.first.read.Load(), r.first.written.Load()}
	if p := (Point{r.first.queue.Load(), first.before(write)}); !p.Reached() {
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
