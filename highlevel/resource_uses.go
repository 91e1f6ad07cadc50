package highlevel

import (
	"maps"
	"sync/atomic"
	"unsafe"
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
	stream unsafe.Pointer // a *Stream, set once
	batches
}

// setAllocated notes the batch that allocates a resource which nothing else can see yet.
func (u *use) setAllocated(s *Stream, batch uint64) { u.stream, u.written = unsafe.Pointer(s), batch }

func (u *use) by() *Stream { return (*Stream)(atomic.LoadPointer(&u.stream)) }

// otherUses holds the uses by streams other than the first. Finished ones are dropped.
type otherUses struct {
	of   map[*Stream]batches
	peak int // the most that the map has held, to which the cost of a pass is proportional
	kept int // how many were unfinished after the last pass
}

func (o *otherUses) note(s *Stream, batch uint64, write bool) {
	if o.of == nil {
		o.of = map[*Stream]batches{}
	} else if len(o.of) > 2*o.kept+16 {
		o.dropFinished()
	}
	b := o.of[s]
	*b.field(write) = max(*b.field(write), batch)
	o.of[s] = b
}

func (o *otherUses) dropFinished() {
	o.peak = max(o.peak, len(o.of))
	maps.DeleteFunc(o.of, func(s *Stream, b batches) bool {
		return point{s, b.before(true)}.reached() && point{s, b.written}.loss() == nil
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
	resource *resource
	batch    uint64
	write    bool
}

// use notes that the work being queued reads r, or writes it. The caller has begun s.
func (s *Stream) use(r *resource, write bool) error {
	batch := s.batch.Load()
	if r.first.by() != s || atomic.LoadUint64(r.first.field(write)) != batch {
		if err := s.noteUse(r, batch, write); err != nil {
			return err
		}
	}
	if r.closed.Load() {
		return ErrClosed
	}
	return nil
}

func (s *Stream) noteUse(r *resource, batch uint64, write bool) error {
	if r.closed.Load() { // the closer should not wait for a use that is about to be refused
		return ErrClosed
	}
	if s.captured != nil {
		return s.captured.use(r, write)
	}
	if first := r.first.by(); first == s || first == nil && atomic.CompareAndSwapPointer(&r.first.stream, nil, unsafe.Pointer(s)) {
		atomic.StoreUint64(r.first.field(write), batch)
		return nil
	}
	noted := notedUse{r, batch, write}
	for i := range s.noted.entries {
		if s.noted.entries[i] == noted {
			return nil
		}
	}
	if err := s.follow(r.allocation()); err != nil {
		return err
	}
	x := r.extra()
	x.mu.Lock()
	defer x.mu.Unlock()
	x.others.note(s, batch, write)
	s.noted.entries[s.noted.next%uint(len(s.noted.entries))] = noted
	s.noted.next++
	return nil
}

// allocation returns the point at which r is allocated. For all but pool memory, that has been reached.
func (r *resource) allocation() point { return point{r.first.by(), r.allocatedIn} }

// writers returns where each stream last wrote r. It may leave out those that have finished with no loss.
func (r *resource) writers() []point {
	written := atomic.LoadUint64(&r.first.written)
	points := []point{{r.first.by(), written}}
	x := r.extra()
	x.mu.Lock()
	defer x.mu.Unlock()
	for s, b := range x.others.of {
		points = append(points, point{s, b.written})
	}
	for graph, writes := range x.graphs {
		if writes {
			points = append(points, graph.replays.writers()...)
		}
	}
	return points
}

// pending appends the unfinished work that a read of r must come after, or a write.
func (r *resource) pending(points []point, write bool) []point {
	first := batches{atomic.LoadUint64(&r.first.read), atomic.LoadUint64(&r.first.written)}
	if p := (point{r.first.by(), first.before(write)}); !p.reached() {
		points = append(points, p)
	}
	x := r.more.Load()
	if x == nil {
		return points
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.others.of) > 0 {
		x.others.dropFinished()
		for s, b := range x.others.of {
			if p := (point{s, b.before(write)}); !p.reached() {
				points = append(points, p)
			}
		}
	}
	for graph, writes := range x.graphs {
		if writes || write {
			points = graph.replays.pending(points, true)
		}
	}
	return points
}
