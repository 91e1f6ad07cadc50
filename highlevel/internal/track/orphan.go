package track

import (
	"context"
	"slices"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/interval"
	"github.com/cubind/cubind/highlevel/internal/poll"
)

// Orphan is a copy whose caller has gone. A transfer that is cancelled returns at once, but a copy that it has
// queued cannot be taken back. Until that has run, its memory must stay, and later work on it must come after it.
type Orphan interface {
	// Done is a [poll.Query].
	Done() (bool, error)
	// Precede makes later work on a stream wait for the copy.
	Precede(Driver) error
}

type orphan struct {
	interval.Range
	writes bool
	work   Orphan
}

// AddOrphan lists a copy that reads some of r's addresses, or writes them, until remove is called.
func (r *Resource) AddOrphan(addresses interval.Range, writes bool, work Orphan) (remove func()) {
	m, added := r.place.Memory, &orphan{addresses.Shift(r.place.Shift), writes, work}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.orphans = append(m.orphans, added)
	m.machine.orphans.Add(1)
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.orphans = slices.DeleteFunc(m.orphans, func(o *orphan) bool { return o == added })
		m.machine.orphans.Add(-1)
	}
}

// orphansAt returns the copies that a read of some offsets must come after, or a write. m may be nil.
func (m *Memory) orphansAt(offsets interval.Range, write bool) (found []Orphan) {
	if m == nil || m.machine.orphans.Load() == 0 {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, o := range m.orphans {
		if o.Overlaps(offsets) && (write || o.writes) {
			found = append(found, o.work)
		}
	}
	return found
}

// AwaitOrphans waits for the copies that a read of some of r's addresses must come after, or a write.
func (r *Resource) AwaitOrphans(ctx context.Context, addresses interval.Range, write bool) error {
	return awaitOrphans(ctx, r.place.Memory.orphansAt(addresses.Shift(r.place.Shift), write))
}

func awaitOrphans(ctx context.Context, orphans []Orphan) error {
	for _, work := range orphans {
		if err := poll.Until(ctx, work.Done); err != nil {
			return err
		}
	}
	return nil
}

// followOrphans makes the work being queued come after the copies on any part of what it uses.
func (q *Queue) followOrphans() (err error) {
	follow := func(r *Resource, write bool) {
		for _, work := range r.place.Memory.orphansAt(r.name.Range, write) {
			err = errs.Join(err, work.Precede(q.driver))
		}
	}
	q.listRepeats()
	for _, u := range q.work.uses {
		follow(u.Resource, u.writes())
	}
	if q.work.frees != nil {
		follow(q.work.frees, true)
	}
	if g := q.work.graph; g != nil {
		for r, write := range g.resources {
			follow(r, write)
		}
	}
	return err
}

// FollowUses says that the work being queued frees some memory, and so must come after
// all work on it, under any name. The memory is closed, and the caller has begun q.
func (q *Queue) FollowUses(r *Resource) {
	var room [4]Point
	for _, p := range r.PendingAt(room[:0], r.name.Shift(-r.place.Shift), true) {
		q.Follow(p)
	}
	q.work.frees = r
}
