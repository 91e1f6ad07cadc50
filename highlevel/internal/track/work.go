package track

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/cubind/cubind/highlevel/internal/errs"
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

const (
	// Depth is just under what the driver's queue holds. A thread that blocks there
	// makes every other thread's allocations block too, so this package waits for room itself.
	Depth = 1020
	// markEvery is how many entries get one mark, by which the queue's room is known.
	markEvery = 128
)

func (q *Queue) lock() {
	if !q.mu.TryLock() {
		q.contenders.Add(1)
		q.mu.Lock()
		q.contenders.Add(-1)
	}
}

// Begin starts one piece of work, which takes n entries of the queue if that is several.
// Unless it fails, the caller holds the queue's lock, and must call End.
func (q *Queue) Begin(kind Kind, n uint64) error {
	q.lock()
	if n > 1 && q.entries+n > q.checkAt || q.entries >= q.checkAt && (kind == Entry || kind == Foreign) {
		if err := q.makeRoom(max(n, 1)); err != nil {
			q.mu.Unlock()
			return err
		}
	}
	after := q.entries + n
	err := q.beginLocked(kind)
	if err == nil && n > 1 {
		q.entries = after
	}
	return err
}

// RunAll runs fn as foreign work of several queues at once. One may repeat.
func RunAll(queues []*Queue, fn func() error) error {
	slices.SortFunc(queues, func(a, b *Queue) int { return cmp.Compare(a.serial, b.serial) })
	queues = slices.Compact(queues)
	for _, q := range queues { // first, so that no queue is locked while another is full
		var err error
		q.lock()
		if q.entries >= q.checkAt {
			err = q.makeRoom(1)
		}
		q.mu.Unlock()
		if err != nil {
			return err
		}
	}
	for _, q := range queues {
		q.lock()
		if err := q.beginLocked(Foreign); err != nil {
			return err
		}
		defer q.End(Foreign)
	}
	return fn()
}

// beginLocked is Begin for a caller that holds mu, and does not wait for room. It unlocks if it fails.
func (q *Queue) beginLocked(kind Kind) error {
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
	if batch := q.batch.Load(); q.queued.Load() != batch {
		q.queued.Store(batch)
		if !q.listed.Load() {
			q.gpu.active.add(q)
		}
	}
	if kind == Bookkeeping {
		return nil
	}
	if kind != Delay {
		q.entries++
	}
	q.Orphans = !q.machine.Orphans.Empty()
	if q.machine.pauses.Load() > 0 {
		q.machine.awaitResume()
	}
	return nil
}

// Mark ends the open batch with a mark, unless the queue is being captured. The caller has begun q.
func (q *Queue) Mark() error { return q.markBefore(Bookkeeping) }

func (q *Queue) markBefore(kind Kind) error {
	if q.capture != nil {
		return nil
	}
	if kind == Foreign {
		q.beforeForeign.Store(q.batch.Load())
	}
	err := q.mark()
	if err != nil {
		q.beforeForeign.Store(0)
	}
	if errors.Is(err, errs.ErrCapturing) { // captured work does not run, so it needs no mark
		return nil
	}
	return err
}

// End follows a Begin that succeeded.
func (q *Queue) End(kind Kind) {
	if kind == Foreign {
		q.MayPrint()
		q.markDue = true
		q.beforeForeign.Store(0)
	}
	if q.capture != nil {
		q.capture.endWork(kind)
	}
	q.mu.Unlock()
}

// makeRoom marks the stream if that is due, and waits until its queue has room for
// some entries, or is empty. The caller holds mu, which makeRoom lets go of while it waits.
func (q *Queue) makeRoom(entries uint64) error {
	full := func() bool {
		queued := q.entries - q.finishedEntries.Load()
		return queued > 0 && queued+entries > Depth
	}
	for !q.closed {
		err := q.driver.CheckNotCapturing()
		if errors.Is(err, errs.ErrCapturing) { // captured work takes no room
			q.markedAt = q.entries
			raise(&q.finishedEntries, q.entries)
			break
		}
		if err == nil && q.entries-q.markedAt >= markEvery {
			err = q.mark()
		}
		if err == nil && full() {
			err = q.recycleMarks()
		}
		if err != nil {
			return err
		}
		if !full() {
			break
		}
		oldest := Point{q, q.finished.Load() + 1}
		q.mu.Unlock()
		err = oldest.Await(context.Background())
		q.lock()
		if err != nil {
			return err
		}
	}
	q.checkAt = min(q.markedAt+markEvery, q.finishedEntries.Load()+Depth)
	return nil
}
