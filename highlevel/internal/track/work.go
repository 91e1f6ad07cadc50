package track

import (
	"cmp"
	"slices"

	"github.com/cubind/cubind/highlevel/internal/interval"
)

// Kind says what a call is about to queue, which decides whether a mark goes before it.
type Kind int

const (
	// Bookkeeping takes the GPU no time: a record, or a pool's allocation or free.
	Bookkeeping Kind = iota
	// Entry is a launch, a copy or a fill. It gets a mark only if one is wanted or due.
	Entry
	// Delay is a host function or a wait for an event. Earlier entries are marked off from it.
	Delay
	// Foreign is whatever a caller's function queues. All earlier work is marked off
	// from it, so that no wait for that work depends on the function's returning.
	Foreign
)

// Effect is what work does with something that it uses.
type Effect uint8

// The effects on memory, and then those on objects.
const (
	Reads Effect = iota
	// Changes reads the bytes, and may write them. It is for code that could stray, so a failure spoils the whole resource.
	Changes
	// Updates reads the bytes, and may write them and no others.
	Updates
	// Replaces writes every one of the bytes, and reads none.
	Replaces
	// Runs runs a module's code, which may use any of its globals. Such uses do not wait for each other.
	Runs

	// Keeps only keeps an object from being released.
	Keeps
	// Needs is for an object whose [Resource.Fail] fails the work.
	Needs
)

// Use is one thing that some work uses.
type Use struct {
	Resource  *Resource
	Addresses interval.Range // of memory
	Effect    Effect
	// Unordered uses do not wait for each other. For all other work they count as writes.
	Unordered bool
	// Pieces, unless it is nil, holds the only offsets that the work touches. See [Queue.WantsPieces].
	Pieces interval.Set
}

func (u *Use) writes() bool { return u.Effect != Reads || u.Unordered }

func (u *Use) offsets() interval.Range { return u.Addresses.Shift(u.Resource.place.Shift) }

func (u *Use) mode() mode {
	switch {
	case u.Unordered || u.Effect == Runs:
		return unordered
	case u.Effect == Reads:
		return reading
	}
	return writing
}

// step is what one piece of work declares. A graph keeps its steps, and each replay applies them.
type step struct {
	uses      []Use
	host      *HostFunc
	exchanges []exchangeUse
}

// work is the piece that is being queued. The queue's mu guards it.
type work struct {
	kind    Kind
	batch   uint64
	entries uint64
	// repeats has a bit for each of the queue's recent uses that the work repeats. Those are not in uses.
	repeats uint16
	ordered bool // Order has succeeded, so some of it may have been queued
	// doubted is true if a use that it repeats has bytes in doubt.
	doubted bool
	// risky is true if the work can fail, or takes on other work's doubts.
	risky bool
	// The first of uses are fresh: the queue had not made them in this batch, so only they can conflict with
	// anything. before has, for each, the batch that its note in the resource has replaced.
	before []uint64
	waits  []wait
	graph  *Graph    // if it is a replay
	frees  *Resource // if it is a free
	slow   bool      // Order has had something to do
	step

	probe    *risk
	inherit  Doubts // of an event that it waits for
	skipped  bool   // it does not wait for all that it conflicts with
	detached bool   // other code is capturing the stream, so it does not run now
	undo     spoilUndo
}

// isPlain reports whether the work is like the queue's recent work, and so has declared nothing new.
func (w *work) isPlain() bool {
	return len(w.before) == 0 && len(w.waits) == 0 && !w.risky && w.graph == nil && w.frees == nil
}

// Run queues one piece of work, which takes n entries of the queue if that is several. declare checks it, and
// says what it uses. call hands it to the driver. declare may run twice, and both hold the queue's lock.
func (q *Queue) Run(kind Kind, n uint64, declare, call func() error) error {
	var attempt Attempt
	for {
		err := q.try(kind, n, &attempt, declare, call)
		if again, err := attempt.Retry(err); !again {
			return err
		}
	}
}

func (q *Queue) try(kind Kind, n uint64, attempt *Attempt, declare, call func() error) error {
	if err := q.Begin(kind, n); err != nil {
		return err
	}
	complete := false
	defer func() { q.End(complete) }() // after a panic too
	err := declare()
	if err == nil {
		err = q.Order(attempt)
	}
	if err == nil {
		err = call()
	}
	complete = err == nil
	return err
}

// RunAll is [Queue.Run] for foreign work on several queues at once. One may repeat.
func RunAll(queues []*Queue, declare, call func() error) error {
	slices.SortFunc(queues, func(a, b *Queue) int { return cmp.Compare(a.serial, b.serial) })
	queues = slices.Compact(queues)
	attempts := make([]Attempt, len(queues))
	for {
		err := tryAll(queues, attempts, declare, call)
		if err != errNotReady { //nolint:errorlint // it is never wrapped
			return err
		}
		for i := range attempts {
			if again, err := attempts[i].Retry(err); !again {
				return err
			}
		}
	}
}

func tryAll(queues []*Queue, attempts []Attempt, declare, call func() error) (err error) {
	for _, q := range queues { // first, so that no queue is locked while another is full
		q.lock()
		if q.entries >= q.checkAt {
			err = q.makeRoom(1)
		}
		q.mu.Unlock()
		if err != nil {
			return err
		}
	}
	complete := false
	for _, q := range queues {
		q.lock()
		if err := q.beginLocked(Foreign, 1); err != nil {
			return err
		}
		defer func() { q.End(complete) }()
	}
	if err := declare(); err != nil {
		return err
	}
	for i, q := range queues {
		if planErr := q.plan(&attempts[i]); planErr != nil && (err == nil || err == errNotReady) { //nolint:errorlint // as above
			err = planErr
		}
	}
	for i := 0; i < len(queues) && err == nil; i++ {
		err = queues[i].carryOut(&attempts[i])
	}
	if err == nil {
		err = call()
	}
	complete = err == nil
	return err
}

// Begin is the first step of [Queue.Run]. Unless it fails, the caller holds the queue's lock, and must call End.
func (q *Queue) Begin(kind Kind, n uint64) error {
	if n <= 1 {
		n = 0
		if kind == Entry || kind == Foreign {
			n = 1
		}
	}
	q.lock()
	if n > 0 && q.entries+n > q.checkAt {
		if err := q.makeRoom(n); err != nil {
			q.mu.Unlock()
			return err
		}
	}
	return q.beginLocked(kind, n)
}

// beginLocked is Begin for a caller that holds mu, and does not wait for room. It unlocks if it fails.
func (q *Queue) beginLocked(kind Kind, entries uint64) error {
	if q.closed {
		q.mu.Unlock()
		return q.whyClosed()
	}
	// The constants of Kind say which work needs a mark before it. A waiter can also ask for one.
	if kind == Foreign || kind == Delay && q.entries > q.markedAt || kind != Bookkeeping && q.markDue || q.markWanted.Load() {
		if err := q.markBefore(kind); err != nil {
			q.mu.Unlock()
			return err
		}
	}
	w, batch := &q.work, q.batch.Load()
	w.kind, w.entries, w.batch = kind, entries, batch
	if q.queued.Load() != batch {
		q.queued.Store(batch)
		q.recent.clear()
		if !q.listed.Load() {
			q.gpu.active.add(q)
		}
	}
	if kind != Bookkeeping && q.machine.pauses.Load() > 0 {
		q.machine.awaitResume()
	}
	return nil
}

// End follows a Begin that succeeded. Work that did not get past Order leaves no trace. Work that
// did, and is not complete, counts as queued, since a part of it may be. It replaces nothing.
func (q *Queue) End(complete bool) {
	w := &q.work
	if w.ordered {
		q.entries += w.entries
	}
	if w.slow || !w.ordered {
		q.endSlowly(complete)
	}
	if w.kind == Foreign {
		q.MayPrint()
		q.markDue = true
		q.beforeForeign.Store(0)
	}
	w.repeats, w.ordered, w.doubted = 0, false, false
	q.mu.Unlock()
}

func (q *Queue) endSlowly(complete bool) {
	w := &q.work
	switch {
	case q.capture != nil:
		q.capture.end(q)
	case w.ordered && (complete || w.graph == nil): // a replay is queued whole, or not at all
		q.commit()
	default:
		w.ordered = false
		q.forgetUses()
	}
	if w.undo.active {
		q.endSpoiling(complete)
	}
	w.step, w.before, w.waits = step{uses: w.uses[:0]}, w.before[:0], w.waits[:0]
	w.graph, w.frees, w.probe, w.inherit = nil, nil, nil, Doubts{}
	w.slow, w.risky, w.skipped, w.detached = false, false, false, false
}
