package track

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/interval"
)

// What work writes has the doubts of all that it is queued behind, and of all that it reads. This file keeps
// those doubts on the bytes. Everything in it needs the lock of the machine's failures, unless it takes it.

// spoilage is the bytes of one memory that are spoilt, or may turn out to be.
type spoilage struct {
	// kinds has a bit for each spanKind that there is a span of. It can be read without the lock.
	kinds  atomic.Uint32
	unseen atomic.Bool
	exempt bool

	spans  interval.Tree[*span]
	counts [2]int // by kind
	kept   int    // how many spans there were after the last pruning
	// graphs has those that use the memory, and the bits of the kinds that matter to each.
	graphs map[*Graph]uint32
}

type spanKind uint8

const (
	written spanKind = iota
	// scribbled is for the globals of a module whose kernel ran in doubt. Its other kernels are not taken
	// to read them. Otherwise one failure would spoil all later work of a module that may have no globals at all.
	scribbled
)

// span is the doubts of some bytes. It lies in the tree under their hull.
type span struct {
	interval.Entry[*span]
	offsets interval.Set
	doubts  doubts
	writer  Point
	kind    spanKind
	memory  *Memory
	unseen  bool // the memory was written unseen when the span was made
	listed  bool
}

// WrittenUnseen says that code which this package does not see can write the memory. Bytes
// that are spoilt from now on count as sound again once a Wait for their writer has reported the failure.
func (m *Memory) WrittenUnseen() {
	if !m.unseen.Load() {
		m.unseen.Store(true)
	}
}

// Exempt says that a new memory carries nothing from one piece of work to the next, and so is never spoilt.
func (m *Memory) Exempt() { m.exempt = true }

// kindsFor returns the bits of the kinds of span that a use can meet.
func kindsFor(effect Effect) uint32 {
	if effect == Runs {
		return 1 << written
	}
	return 1<<written | 1<<scribbled
}

func (s *span) list(listed bool) {
	m := s.memory
	switch {
	case s.listed == listed:
		return
	case listed:
		m.spans.Add(&s.Entry)
		m.counts[s.kind]++
	default:
		m.spans.Remove(&s.Entry)
		m.counts[s.kind]--
	}
	s.listed = listed
	before, now := m.kinds.Load(), uint32(min(m.counts[written], 1)<<written|min(m.counts[scribbled], 1)<<scribbled)
	if now == before {
		return
	}
	m.machine.doubted.Add(int32(min(now, 1)) - int32(min(before, 1)))
	m.kinds.Store(now)
	for g, kinds := range m.graphs {
		g.doubted.Add(int32(min(now&kinds, 1)) - int32(min(before&kinds, 1)))
	}
}

// with returns a span like s, which is not listed yet.
func (s span) with(offsets interval.Set) *span {
	s.offsets, s.listed = offsets, false
	s.Entry = interval.Entry[*span]{Range: offsets.Hull(), Value: &s}
	return &s
}

// spansAt appends the spans that have any of some offsets. On the way, it drops those that no longer matter.
func (m *Memory) spansAt(spans []*span, offsets interval.Set) []*span {
	for entry := range m.spans.Overlapping(offsets.Hull()) {
		spans = append(spans, entry.Value)
	}
	return slices.DeleteFunc(spans, func(s *span) bool {
		reported := s.unseen && s.writer.queue.reported >= s.writer.batch
		if s.doubts = s.doubts.without(doubt.lifted); reported || len(s.doubts) == 0 {
			s.list(false)
		}
		return !s.listed || !s.offsets.Overlaps(offsets)
	})
}

// Everywhere is the addresses of a module, whose globals can lie anywhere.
var Everywhere = interval.Range{End: math.MaxUint64}

var everything = interval.Set{Everywhere}

// prune drops the spans that no longer matter, if there are few or their number has doubled.
func (m *Memory) prune() {
	if n := m.counts[written] + m.counts[scribbled]; n > 0 && (n <= 4 || n > 2*m.kept) {
		var room [4]*span
		m.kept = len(m.spansAt(room[:0], everything))
	}
}

func (m *Memory) isDoubted() bool {
	m.machine.failures.Lock()
	defer m.machine.failures.Unlock()
	m.spansAt(nil, everything)
	return m.kinds.Load() != 0
}

// doubted reports whether the use's memory has spans that could matter to it. It needs no lock.
func (u *Use) doubted() bool {
	m := u.Resource.place.Memory
	return m != nil && m.kinds.Load()&kindsFor(u.Effect) != 0
}

// touched returns the offsets that the use touches, in room if that will do.
func (u *Use) touched(room *[1]interval.Range) interval.Set {
	if u.Pieces != nil || u.Addresses.Start >= u.Addresses.End {
		return u.Pieces
	}
	room[0] = u.offsets()
	return room[:]
}

// read adds the doubts of the bytes that the use reads.
func (u *Use) read(ds doubts) doubts {
	if u.Effect == Replaces || !u.doubted() {
		return ds
	}
	var room [4]*span
	for _, s := range u.Resource.place.Memory.spansAt(room[:0], u.touched(new([1]interval.Range))) {
		if s.kind == written || u.Effect != Runs {
			ds = ds.union(s.doubts)
		}
	}
	return ds
}

// spoilUndo is what the work being queued has changed, in case it is not queued after all.
type spoilUndo struct {
	active  bool
	doubts  Doubts
	version uint64
	risks   []*risk
	hosts   []*HostFunc
	// removed has the spans that were replaced or cut. added has what took their place, and the new ones.
	removed, added []*span
}

// replace puts one span, or none, in the place of another, or none. undo may be nil.
func replace(old, next *span, undo *spoilUndo) {
	if next != nil && len(next.offsets) > 0 {
		next.list(true)
		if undo != nil {
			undo.added = append(undo.added, next)
		}
	}
	if old != nil {
		old.list(false)
		if undo != nil {
			undo.removed = append(undo.removed, old)
		}
	}
}

// clear makes the bytes that a use replaces sound. If the use may overtake unfinished writers, it leaves their doubts.
func (u *Use) clear(mayOvertake bool, undo *spoilUndo) {
	var room [4]*span
	offsets := u.touched(new([1]interval.Range))
	for _, s := range u.Resource.place.Memory.spansAt(room[:0], offsets) {
		if !mayOvertake || s.writer.Reached() {
			replace(s, s.with(s.offsets.Minus(offsets)), undo)
		}
	}
}

// write gives the bytes that a use writes the doubts of its work.
func (q *Queue) write(u *Use, ds doubts) {
	m, undo := u.Resource.place.Memory, &q.work.undo
	if u.Effect == Replaces && u.doubted() {
		u.clear(u.Unordered || q.work.skipped, undo)
	}
	if len(ds) == 0 || m.exempt {
		return
	}
	next := span{doubts: ds, writer: Point{q, q.work.batch}, memory: m, unseen: m.unseen.Load()}
	offsets := u.touched(new([1]interval.Range))
	if u.Effect == Runs {
		next.kind = scribbled
	} else if u.Effect == Changes && u.Resource.name.Range != Everywhere {
		offsets = interval.Set{u.Resource.name.Range}
	}
	var old *span
	var room [4]*span
	m.prune()
	for _, s := range m.spansAt(room[:0], offsets) {
		if s.writer.queue == q && s.kind == next.kind && s.unseen == next.unseen && slices.Equal(s.offsets, offsets) {
			old, next.doubts = s, s.doubts.union(ds)
		}
	}
	if old != nil && slices.Equal(old.doubts, next.doubts) {
		old.writer = next.writer
	} else {
		replace(old, next.with(slices.Clone(offsets)), undo)
	}
}

// mayFail reports whether the work being queued can fail, or depends on anything that can. It needs no lock.
func (q *Queue) mayFail() bool {
	w := &q.work
	if w.risky || q.doubtful.Load() || w.graph != nil && (w.graph.risky || w.graph.doubted.Load() > 0) {
		return true
	}
	return q.machine.doubted.Load() > 0 && q.usesDoubted()
}

func (q *Queue) usesDoubted() bool {
	q.listRepeats()
	q.work.slow = true
	for i := range q.work.uses {
		if q.work.uses[i].doubted() {
			return true
		}
	}
	return false
}

// WantsPieces reports whether it matters exactly which bytes of a memory the work being queued touches. If not,
// work that touches only pieces can spare itself their list. It then declares that it updates all that lies between.
func (q *Queue) WantsPieces(r *Resource) bool {
	return q.capture != nil || q.doubtful.Load() || r.Doubted()
}

// Doubted reports whether any bytes of r's memory may be spoilt. It takes no lock.
func (r *Resource) Doubted() bool { return r.place.Memory.kinds.Load() != 0 }

// spoil passes the doubts of the work being queued to the queue and the memory that it writes. It takes the lock.
// It returns the inputs of any exchanges that need a [Queue.gate].
func (q *Queue) spoil() (gated Doubts, refusal error) {
	w, f := &q.work, &q.machine.failures
	if w.detached || q.exposed.Load() && errors.Is(q.driver.CheckNotCapturing(), errs.ErrCapturing) {
		return gated, nil
	}
	q.listRepeats()
	f.Lock()
	q.version++
	w.undo.active, w.undo.doubts, w.undo.version = true, q.doubts, q.version
	d := Doubts{q.doubts.behind.without(doubt.lifted).union(w.inherit.behind), q.doubts.all.without(doubt.lifted).union(w.inherit.all)}
	if w.probe != nil {
		d.add(q.newRisk(w.probe))
	}
	q.apply(&w.step, &d)
	if g := w.graph; g != nil {
		for i := range g.steps {
			q.apply(&g.steps[i], &d)
		}
		for _, m := range g.memories {
			m.prune()
		}
	}
	q.setDoubts(d)
	for _, r := range w.undo.risks {
		if r.object.closed.Load() { // Fail sets that before it looks for risks
			refusal = cmp.Or(refusal, r.object.FailureOr(nil))
		}
		if cause := r.inputs.cause(); cause != nil {
			refusal = cmp.Or(refusal, spoiltInput(cause))
			defer r.exchange.Break(spoiltInput(cause))
		}
		if r.inputs.hasProbe() {
			gated.all = gated.all.union(r.inputs)
		}
	}
	f.Unlock()
	return gated, refusal
}

// gate keeps an exchange from sending what a dead process has left unwritten, until its peers have been warned.
// Other failures warn them before the stream goes on. A wait for another process ends without this one's help.
func (q *Queue) gate(inputs Doubts) error {
	return q.driver.HostFunc(func() {
		if failure, _ := inputs.Await(context.Background()); failure != nil {
			time.Sleep(q.machine.failures.breakExchanges())
		}
	})
}

// add adds the doubt of a queue's own new risk.
func (d *Doubts) add(own doubt) {
	same := slices.Equal(d.behind, d.all)
	if d.behind = d.behind.plus(own); same {
		d.all = d.behind
	} else {
		d.all = d.all.plus(own)
	}
}

// apply is spoil for one step. d is the queue's doubts.
func (q *Queue) apply(s *step, d *Doubts) {
	var inputs doubts
	for i := range s.uses {
		inputs = s.uses[i].read(inputs)
	}
	d.all = d.all.union(inputs)
	for _, e := range s.exchanges {
		d.add(q.newRisk(&risk{object: e.object, exchange: e.Exchange, inputs: d.behind.union(inputs)}))
	}
	for i := range s.uses {
		if u := &s.uses[i]; u.Effect == Needs {
			d.add(q.newRisk(&risk{object: u.Resource}))
		}
	}
	if s.host != nil {
		own := q.newRisk(nil)
		d.add(own)
		s.host.expect(hostRun{own, inputs})
		q.work.undo.hosts = append(q.work.undo.hosts, s.host)
	}
	outputs := d.behind.union(inputs)
	for i := range s.uses {
		if u := &s.uses[i]; u.Effect != Reads && u.Resource.place.Memory != nil {
			q.write(u, outputs)
		}
	}
}

// endSpoiling is the part of End that follows spoil. It takes the lock.
func (q *Queue) endSpoiling(complete bool) {
	undo := &q.work.undo
	if !complete {
		q.machine.failures.Lock()
		for _, s := range undo.removed {
			s.list(true)
		}
		for _, h := range undo.hosts {
			h.cancel()
		}
		if !q.work.ordered {
			for _, s := range undo.added {
				s.list(false)
			}
			for _, r := range undo.risks {
				r.settled = true
			}
			if q.version == undo.version {
				q.setDoubts(undo.doubts)
			}
		}
		q.machine.failures.Unlock()
	}
	*undo = spoilUndo{}
}

// Doubts returns those of the bytes that a host call reads. To be sure of them, the
// caller then waits for their writers, and then for the result. It takes the lock.
func (u Use) Doubts() Doubts {
	if !u.doubted() {
		return Doubts{}
	}
	f := &u.Resource.place.Memory.machine.failures
	f.Lock()
	defer f.Unlock()
	return Doubts{all: u.read(nil)}
}

// Replaced makes the bytes sound, after a host call has written every one of them. It takes the lock.
func (u Use) Replaced() {
	if u.doubted() {
		f := &u.Resource.place.Memory.machine.failures
		f.Lock()
		defer f.Unlock()
		u.clear(false, nil)
	}
}

// Trust forgets the failures that have spoilt the bytes. Those that have yet to happen still count. It takes the lock.
func (u Use) Trust() {
	m := u.Resource.place.Memory
	m.machine.failures.Lock()
	defer m.machine.failures.Unlock()
	offsets := u.touched(new([1]interval.Range))
	for _, s := range m.spansAt(nil, offsets) {
		outside := s.offsets.Minus(offsets)
		inside := s.with(s.offsets.Minus(outside))
		inside.doubts = s.doubts.without(func(d doubt) bool { return d.cause() != nil })
		replace(s, s.with(outside), nil)
		replace(nil, inside, nil)
	}
	m.spansAt(nil, offsets)
}
