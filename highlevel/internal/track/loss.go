package track

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/poll"
)

// A stream that waits for another process goes on if that process ends first. Its later work then
// runs on data that was never produced. That is a loss, and so is the queued work of a Resource that has
// failed. This file sees that the program hears of it.

// losses is a stream's waits that may yet turn out to be lost, and the first that did.
type losses struct {
	anyUnchecked atomic.Bool // unchecked is not empty
	mu           sync.Mutex
	unchecked    []uncheckedWait // by batch
	// first stays until Wait or Close reports it. It is set before its batch is known to have finished.
	first atomic.Pointer[loss]
	// followers are the streams that wait for this one's events, and so share its abandoned work. mu guards it.
	followers []follower
}

// follower is a stream whose work comes after one of our batches, from a point on.
type follower struct {
	after uint64
	from  Point
}

// uncheckedWait is a queued wait for another process's record. Its query reports whether the
// record has been reached, and fails if the wait was ended without it.
type uncheckedWait struct {
	batch uint64
	query poll.Query
}

type loss struct {
	// batch is the first that is spoilt. The loss stays until a Wait has covered last.
	batch, last uint64
	err         error
	abandoned   bool // it is a Resource's
}

// CheckLater notes that the wait being queued may be lost. The caller has begun q.
func (q *Queue) CheckLater(query poll.Query) {
	l := &q.losses
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unchecked = append(l.unchecked, uncheckedWait{q.batch.Load(), query})
	l.anyUnchecked.Store(true)
}

// checkWaits checks the waits up to a batch, as far as they have ended.
func (q *Queue) checkWaits(batch uint64) {
	l := &q.losses
	l.mu.Lock()
	defer l.mu.Unlock()
	n := 0
	for ; n < len(l.unchecked) && l.unchecked[n].batch <= batch; n++ {
		done, err := l.unchecked[n].query()
		if !done && err == nil {
			break
		}
		if err != nil {
			at := l.unchecked[n].batch
			q.noteLoss(loss{batch: at, last: at, err: fmt.Errorf("the stream went on without an event: %w", err)})
		}
	}
	l.unchecked = slices.Delete(l.unchecked, 0, n)
	l.anyUnchecked.Store(len(l.unchecked) > 0)
}

// noteLoss adds a loss to the one that has not been reported, and says whether that has changed it.
func (q *Queue) noteLoss(next loss) bool {
	for {
		old, both := q.losses.first.Load(), next
		if old != nil {
			if old.batch <= next.batch && (!next.abandoned || old.abandoned && old.last >= next.last) {
				return false
			}
			both.batch, both.last, both.abandoned = min(old.batch, next.batch), max(old.last, next.last), old.abandoned || next.abandoned
		}
		if q.losses.first.CompareAndSwap(old, &both) {
			if old == nil {
				q.machine.unreportedLosses.Add(1)
			}
			return true
		}
	}
}

// firstUnfinished returns the earliest batch up to the point that has not finished. What cannot be asked counts as such.
func (p Point) firstUnfinished() (Point, bool) {
	for !p.Reached() {
		next := Point{p.queue, p.queue.finished.Load() + 1}
		if done, _ := next.Ask(); !done {
			return next, true
		}
	}
	return Point{}, false
}

// abandon notes that the work from a point on is spoilt, and so is whatever other streams do after it.
func (p Point) abandon(err error) {
	q := p.queue
	if q.IsGone() || !q.noteLoss(loss{batch: p.batch, last: max(p.batch, q.queued.Load()), err: err, abandoned: true}) {
		return
	}
	q.losses.mu.Lock()
	followers := slices.Clone(q.losses.followers)
	q.losses.mu.Unlock()
	for _, f := range followers {
		if f.after >= p.batch {
			f.from.abandon(err)
		}
	}
}

// InheritLosses notes that the work being queued comes after a point. The caller has begun q. It
// lists q and then looks for a loss, and abandon does the reverse, so one of them sees the other.
func (q *Queue) InheritLosses(p Point) {
	if p.queue == nil || p.queue == q {
		return
	}
	l, here := &p.queue.losses, Point{q, q.batch.Load()}
	l.mu.Lock()
	if len(l.followers) == cap(l.followers) {
		l.followers = slices.DeleteFunc(l.followers, func(f follower) bool { return Point{p.queue, f.after}.Reached() })
		l.followers = slices.Grow(l.followers, len(l.followers))
	}
	l.followers = append(l.followers, follower{p.batch, here})
	l.mu.Unlock()
	if lost := l.first.Load(); lost != nil && lost.abandoned && lost.batch <= p.batch {
		here.abandon(lost.err)
	}
}

// takeLoss reports the stream's loss to a wait for a batch, and forgets it if that wait has covered it all.
func (q *Queue) takeLoss(batch uint64) error {
	lost := q.losses.first.Load()
	if lost == nil || lost.batch > batch {
		return nil
	}
	if lost.last <= batch && q.losses.first.CompareAndSwap(lost, nil) {
		q.machine.unreportedLosses.Add(-1)
	}
	return lost.err
}

// loss fails if the Point, which has been reached, comes after a loss that has not been reported.
func (p Point) loss() error {
	if p.batch == 0 {
		return nil
	}
	if lost := p.queue.losses.first.Load(); lost != nil && lost.batch <= p.batch {
		return fmt.Errorf("it depends on a stream whose Wait has not yet reported this (wait for that stream, then write the data again): %w", lost.err)
	}
	return nil
}

// LossOnceReached is loss for a point that the driver has said is reached, by other means than the stream's marks.
func (p Point) LossOnceReached() error {
	if p.queue.losses.anyUnchecked.Load() {
		p.queue.checkWaits(p.batch)
	}
	return p.loss()
}

// takeFailures returns what Wait and Close report only once, when they have waited for a batch.
func (q *Queue) takeFailures(batch uint64) error {
	return errs.Join(q.takeHostFailure(), q.takeLoss(batch))
}

func (q *Queue) takeHostFailure() error {
	if q.failure.Load() == nil {
		return nil
	}
	if failure := q.failure.Swap(nil); failure != nil {
		return *failure
	}
	return nil
}

// HostFailed notes the failure of a host function.
func (q *Queue) HostFailed(err error) { q.failure.CompareAndSwap(nil, &err) }

// HasLosses reports whether any queue has a loss that it has not reported.
func (m *Machine) HasLosses() bool { return m.unreportedLosses.Load() != 0 }

// CheckLosses fails if r was written after a loss that has not been reported. Its writers have finished.
func (r *Resource) CheckLosses() error {
	for _, p := range r.writers() {
		if err := p.loss(); err != nil {
			return err
		}
	}
	return nil
}

// Fail refuses new uses with a cause, and gives up the unfinished ones. It reports whether there were any.
func (r *Resource) Fail(cause error) (abandoned bool) {
	r.mu.Lock()
	first := r.failure == nil
	if first {
		r.failure = &cause
		r.closed.Store(true)
		r.refuseGraphs()
	}
	r.mu.Unlock()
	if !first {
		return false
	}
	for _, p := range r.Pending(nil, true) {
		if from, found := p.firstUnfinished(); found {
			from.abandon(fmt.Errorf("the stream's work was abandoned: %w", cause))
			abandoned = true
		}
	}
	return abandoned
}
