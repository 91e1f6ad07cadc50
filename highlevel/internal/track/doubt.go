package track

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/cubind/cubind/highlevel/internal/poll"
)

// doubt says that something is spoilt if any of some risks fails: those of a log after one number, and up to another.
// All methods here need the lock of the machine's failures.
type doubt struct {
	log         *riskLog
	after, upTo uint64
	batch       uint64 // of the last of them
}

// cause returns why the thing is spoilt, or nil if it is not known to be.
func (d doubt) cause() error {
	d.log.update()
	switch first, last := d.log.first, d.log.last; {
	case d.after >= d.upTo || first.number == 0 || first.number > d.upTo || last.number <= d.after:
		return nil
	case first.number > d.after:
		return first.cause
	default:
		return last.cause
	}
}

// lifted reports whether all the risks are over, and none has failed.
func (d doubt) lifted() bool {
	l := d.log
	return Point{l.queue, d.batch}.Reached() && d.cause() == nil && (len(l.unsettled) == 0 || l.unsettled[0].number > d.upTo)
}

// doubts has at most one doubt for each log. It is never changed, so that many can share one.
type doubts []doubt

// plus returns the doubts of both. It adds no second failure, so a list stays short however often work fails.
func (ds doubts) plus(more ...doubt) doubts {
	for _, d := range more {
		i := slices.IndexFunc(ds, func(known doubt) bool { return known.log == d.log })
		if i >= 0 && ds[i].after <= d.after && d.upTo <= ds[i].upTo || d.lifted() || i < 0 && d.cause() != nil && ds.cause() != nil {
			continue
		}
		if i >= 0 {
			d = doubt{d.log, min(d.after, ds[i].after), max(d.upTo, ds[i].upTo), max(d.batch, ds[i].batch)}
		}
		others := ds
		ds = append(make(doubts, 0, len(others)+1), others...)
		ds = append(slices.DeleteFunc(ds, func(known doubt) bool { return known.log == d.log || known.lifted() }), d)
	}
	return ds
}

// union is plus, and shares the second list if it can.
func (ds doubts) union(more doubts) doubts {
	if len(ds) == 0 {
		return more.without(doubt.lifted)
	}
	return ds.plus(more...)
}

func (ds doubts) without(drop func(doubt) bool) doubts {
	if !slices.ContainsFunc(ds, drop) {
		return ds
	}
	var rest doubts
	for _, d := range ds {
		if !drop(d) {
			rest = append(rest, d)
		}
	}
	return rest
}

func (ds doubts) cause() error {
	for _, d := range ds {
		if cause := d.cause(); cause != nil {
			return cause
		}
	}
	return nil
}

// known reports whether the outcome of all the risks is known, if the GPU is past them.
func (ds doubts) known() bool {
	for _, d := range ds {
		for _, r := range d.log.unsettled {
			if r.number <= d.upTo && d.log.unconfirmed(r) {
				return false
			}
		}
	}
	return true
}

// hasProbe reports whether any of the risks is a wait for another process that can still fail.
func (ds doubts) hasProbe() bool {
	return slices.ContainsFunc(ds, func(d doubt) bool {
		return slices.ContainsFunc(d.log.unsettled, func(r *risk) bool { return r.number <= d.upTo && r.probe != nil && !d.log.settle(r) })
	})
}

// Doubts is what some work, or some bytes, depend on that can fail. It never changes. The zero value is no doubt.
type Doubts struct {
	// behind spoils all later work on a queue. all includes it, and what earlier work there has read.
	behind, all doubts
}

// None reports whether there is nothing that can fail.
func (d Doubts) None() bool { return len(d.all) == 0 }

// Check reports whether it is known how the risks went, and returns the cause of any failure. passed says that
// the caller has seen the work finish. Even then, another process may have yet to confirm it. Check does not block.
func (d Doubts) Check(passed bool) (known bool, failure error) {
	if d.None() {
		return true, nil
	}
	f := &d.all[0].log.queue.machine.failures
	f.Lock()
	defer f.Unlock()
	if passed {
		known = d.all.known()
	} else {
		known = len(d.all.without(doubt.lifted)) == 0
	}
	if cause := d.all.cause(); cause != nil {
		return true, cause
	}
	return known, nil
}

// Await is Check for work that has finished, and waits until the outcome is known. Only ctx can cause err.
func (d Doubts) Await(ctx context.Context) (failure, err error) {
	if known, failure := d.Check(true); known {
		return failure, nil
	}
	return d.awaitSlowly(ctx)
}

func (d Doubts) awaitSlowly(ctx context.Context) (failure, err error) {
	err = poll.Until(ctx, func() (known bool, _ error) {
		known, failure = d.Check(true)
		return known, nil
	})
	return failure, err
}

// queueDoubts is what a queue knows of failures. The lock of the machine's failures guards all but doubtful.
type queueDoubts struct {
	doubtful atomic.Bool // doubts is not empty
	doubts   Doubts
	log      *riskLog // nil until the next risk
	version  uint64   // counts the work that was queued in doubt, and the reports
	reported uint64   // the last batch that a Wait has reported a failure for
}

func (q *Queue) setDoubts(d Doubts) {
	q.doubts = d
	q.doubtful.Store(!d.None())
}

// Doubts returns those of the work so far.
func (q *Queue) Doubts() Doubts {
	d, _ := q.doubtsAndVersion()
	return d
}

func (q *Queue) doubtsAndVersion() (Doubts, uint64) {
	if !q.doubtful.Load() {
		return Doubts{}, 0
	}
	q.machine.failures.Lock()
	defer q.machine.failures.Unlock()
	return q.doubts, q.version
}

// afterWait follows a wait up to a batch, which began when the queue had the doubts seen. If that
// has found a failure, it is about to be reported, and the queue's later work starts afresh.
func (q *Queue) afterWait(batch uint64, seen Doubts, version uint64, failed bool) {
	q.machine.failures.Lock()
	defer q.machine.failures.Unlock()
	if !failed {
		q.setDoubts(Doubts{q.doubts.behind.without(doubt.lifted), q.doubts.all.without(doubt.lifted)})
		return
	}
	var rest Doubts
	if q.version != version {
		// Work that was queued meanwhile is spoilt, which the next Wait reports. Its own risks still count for later work.
		rest.all = q.doubts.all
		for _, d := range q.doubts.behind {
			if i := slices.IndexFunc(seen.all, func(old doubt) bool { return old.log == d.log }); i >= 0 {
				d.after = max(d.after, seen.all[i].upTo)
			}
			if d.after < d.upTo {
				rest.behind = append(rest.behind, d)
			}
		}
	}
	q.setDoubts(rest)
	q.log, q.reported = nil, max(q.reported, batch)
	q.version++
}
