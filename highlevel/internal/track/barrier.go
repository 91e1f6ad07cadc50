package track

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Exchange is work that trades data with the work of other GPUs, as a collective does. See highlevel's type of the same name.
type Exchange interface {
	Queued() (missing func() []int)
	Break(cause error) time.Duration
	Trusted() bool
}

type exchangeUse struct {
	Exchange
	object *Resource
}

// UseExchange declares that the work being queued is an exchange, which needs an object. The caller has begun q.
func (q *Queue) UseExchange(object *Resource, e Exchange) error {
	q.work.exchanges, q.work.risky = append(q.work.exchanges, exchangeUse{e, object}), true
	return q.Use(Use{Resource: object, Effect: Keeps})
}

func (w *work) hasExchanges() bool {
	return len(w.exchanges) > 0 || w.graph != nil && len(w.graph.exchanges) > 0
}

// barrier is an exchange that cannot finish until other GPUs of this process have queued their
// parts. If one of those were made to wait for work behind it first, neither would ever go on.
type barrier struct {
	missing func() []int // the ordinals of those GPUs
}

// barriers is those that a queue's work is behind: its own, and those of the queues that it has waited for.
type barriers struct {
	hasBarriers atomic.Bool
	barriersMu  sync.Mutex
	behind      map[*barrier]uint64 // the first batch that is behind each
	barriersAt  int                 // how many there were after the last pruning
}

func (q *Queue) addBarriers() {
	exchanges := q.work.exchanges
	if q.work.graph != nil {
		exchanges = q.work.graph.exchanges
	}
	for _, e := range exchanges {
		if missing := e.Queued(); missing != nil && !q.work.detached {
			q.addBarrier(&barrier{missing})
		}
	}
}

func (q *Queue) addBarrier(b *barrier) {
	q.barriersMu.Lock()
	defer q.barriersMu.Unlock()
	if len(q.behind) > 2*q.barriersAt {
		q.openBarriers(0, func(*barrier, uint64, []int) {})
	}
	if q.behind == nil {
		q.behind = map[*barrier]uint64{}
	}
	if _, known := q.behind[b]; !known {
		q.behind[b] = q.work.batch
	}
	q.hasBarriers.Store(true)
}

// openBarriers calls fn for the barriers up to a batch that still lack some GPUs, and forgets all that do not. The caller holds barriersMu.
func (q *Queue) openBarriers(upTo uint64, fn func(b *barrier, batch uint64, missing []int)) {
	for b, batch := range q.behind {
		if missing := b.missing(); len(missing) == 0 || (Point{q, batch}).Reached() {
			delete(q.behind, b)
		} else if batch <= upTo {
			fn(b, batch, missing)
		}
	}
	q.barriersAt = len(q.behind)
	q.hasBarriers.Store(len(q.behind) > 0)
}

// beforeBarrier returns the latest point up to p that a GPU can wait for.
func (p Point) beforeBarrier(waiter *GPU) Point {
	if q := p.queue; q.hasBarriers.Load() {
		q.barriersMu.Lock()
		defer q.barriersMu.Unlock()
		q.openBarriers(p.batch, func(_ *barrier, batch uint64, missing []int) {
			if slices.Contains(missing, waiter.Index) {
				p.batch = min(p.batch, batch-1)
			}
		})
	}
	return p
}

// Waited says that the stream has been made to wait for a point, and so is behind its barriers too. The caller has begun q.
func (q *Queue) Waited(p Point) {
	if p.queue == nil || !p.queue.hasBarriers.Load() {
		return
	}
	var open []*barrier
	p.queue.barriersMu.Lock()
	p.queue.openBarriers(p.batch, func(b *barrier, _ uint64, _ []int) { open = append(open, b) })
	p.queue.barriersMu.Unlock()
	for _, b := range open {
		q.addBarrier(b)
	}
}
