package track

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/poll"
)

// Wait is Await, followed by what the driver's own wait would have done.
func (p Point) Wait(ctx context.Context) error {
	if p.queue == nil {
		return nil
	}
	err := p.Await(ctx)
	if err == nil {
		return p.queue.Synchronize()
	}
	if p.queue.driver.Stopped(err) {
		_ = p.queue.Synchronize() // it writes a failed assertion's message, and fails in the same way
	}
	return err
}

// WaitAll waits for several points.
func WaitAll(ctx context.Context, points []Point) error {
	for i := 1; i < len(points); i++ { // their streams may get more work while the first is awaited
		points[i].queue.wantMark()
	}
	for _, p := range points {
		if err := p.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Await returns once the point has been reached, or ctx ends. It makes no call that can
// block, and waits for no lock that is held across one.
func (p Point) Await(ctx context.Context) error {
	if p.Reached() {
		return nil
	}
	q, began := p.queue, int64(0)
	w := waiter{Point: p, burst: 16}
	if q.exposed.Load() {
		began = poll.Now()
		w.cautious = ctx.Done() != nil && began-q.caughtUp.Load() > int64(fillTime)
	}
	wasOpen := p.batch == q.batch.Load()
	var expected time.Duration
	if ends := q.replayEnds.Load(); ends != 0 {
		expected = max(0, time.Duration(ends-poll.Now()))
	}
	done, err := poll.Spin(ctx, poll.Brief+expected, poll.Brief/8, w.query)
	if !done && err == nil {
		sleeper := &waiter{Point: p, cautious: true, helper: w.helper}
		return poll.Sleep(ctx, sleeper.query)
	}
	if done && wasOpen && began != 0 {
		q.caughtUp.Store(began)
	}
	return err
}

// fillTime is less than any thread needs to fill an empty queue, and so to block on it.
const fillTime = time.Millisecond

// waiter polls for a point.
//
// A query of a stream blocks while another thread is blocked on that stream. The stream's
// lock rules that out, unless other code has the handle. A cautious waiter leaves the query of
// such a stream to a helper. A waiter need not be cautious if it has no deadline to keep, or if
// the stream was empty so recently that nobody can have filled it.
type waiter struct {
	Point
	cautious bool
	burst    int // how many more queries of the stream may follow the first, under one hold of its lock
	helper   *markHelper
}

// Ask reports whether the point has been reached, without waiting for it. If the query is
// left to a helper, Ask gives it a moment to answer, and otherwise reports false: a helper is
// slow when it is blocked behind work on the stream.
func (p Point) Ask() (bool, error) {
	if p.Reached() {
		return true, nil
	}
	const patience = 2 * time.Millisecond
	w := waiter{Point: p, cautious: true}
	for began := time.Now(); ; runtime.Gosched() {
		done, err := w.query()
		if done || err != nil || w.helper == nil || time.Since(began) > patience {
			return done, err
		}
	}
}

// finished is query for a point that may have been reached, or be the zero value.
func (w *waiter) finished() (bool, error) {
	if w.Reached() {
		return true, nil
	}
	return w.query()
}

// Query returns a [poll.Query] for the point. It is for one goroutine at a time.
func (p Point) Query() poll.Query { return (&waiter{Point: p, cautious: true}).finished }

// query is a [poll.Query]. It asks the earliest mark that covers the Point, or else the stream.
func (w *waiter) query() (bool, error) {
	q := w.queue
	if m := q.lendMark(w.batch); m != nil {
		defer m.giveBack()
		if w.Reached() {
			return true, nil
		}
		return q.queryMark(m)
	}
	if w.Reached() {
		return true, nil
	}
	q.wantMark()
	if w.cautious && q.exposed.Load() {
		return false, w.askHelper()
	}
	if q.contenders.Load() > 0 || !q.mu.TryLock() {
		return false, nil
	}
	defer q.mu.Unlock()
	return q.queryIdle(w.batch, w.burst)
}

// queryIdle reports whether a batch has finished, by asking whether the whole stream has. The caller holds mu.
func (q *Queue) queryIdle(batch uint64, burst int) (idle bool, err error) {
	if q.finished.Load() >= batch {
		return true, nil
	}
	if err := q.driver.CheckNotCapturing(); err != nil {
		return false, err
	}
	if open := q.batch.Load(); batch >= open || q.queued.Load() == open {
		q.batch.Add(1)
	}
	idle, err = q.driver.Idle()
	for ; burst > 0 && !idle && err == nil && q.contenders.Load() == 0; burst-- {
		idle, err = q.driver.Idle()
	}
	if idle && q.freed.Load() != 0 {
		// This lets the driver take back what the stream has freed. It cannot block while the stream is idle.
		if err = q.driver.Synchronize(); err == nil {
			q.freed.Store(0)
		}
	}
	if idle && err == nil {
		q.markWanted.Store(false)
		q.markedAt, q.markDue = q.entries, false
		q.advance(q.batch.Load()-1, q.entries)
	}
	return idle && err == nil, err
}

// markHelper is a goroutine that queries and marks a stream for waiters who cannot risk
// blocking. A stream has one at a time.
type markHelper struct {
	done atomic.Bool
	err  error // set before done
}

// markHelperTurns bounds the threads that helpers can hold in the driver.
var markHelperTurns = make(chan struct{}, 64)

// askHelper makes sure that a helper is at work, and returns the failure of the last one.
func (w *waiter) askHelper() error {
	if h := w.helper; h != nil {
		if !h.done.Load() {
			return nil
		}
		w.helper = nil // it may have served an earlier batch, which the next query finds out
		return h.err
	}
	q, batch := w.queue, w.batch
	last := q.helper.Load()
	if last != nil && !last.done.Load() {
		w.helper = last
		return nil
	}
	h := new(markHelper)
	if !q.helper.CompareAndSwap(last, h) {
		return nil
	}
	w.helper = h
	go func() {
		defer h.done.Store(true)
		q.lock()
		defer q.mu.Unlock()
		markHelperTurns <- struct{}{}
		defer func() { <-markHelperTurns }()
		var idle bool
		if idle, h.err = q.queryIdle(batch, 0); !idle && h.err == nil {
			h.err = q.mark()
		}
	}()
	runtime.Gosched()
	return nil
}

// Synchronize has the driver write what kernels have printed, and take back freed memory.
// It synchronizes an event that has been reached, so it does not block.
func (q *Queue) Synchronize() error {
	freed := q.freed.Load()
	if freed == 0 && !q.foreign.Load() && q.gpu.Printers.Load() == 0 {
		return nil
	}
	m := q.lendReachedMark()
	if m == nil {
		return nil
	}
	defer m.giveBack()
	err := q.driver.SynchronizeEvent(m.event)
	if err == nil && m.batch >= freed {
		q.freed.CompareAndSwap(freed, 0)
	}
	return err
}

// Drain is wait before a release. If polling fails, it falls back on the driver's own
// wait. If over is false, that failed too, and the work may still be running.
func (p Point) Drain() (over bool, err error) {
	if err = p.Wait(context.Background()); err == nil || p.Reached() {
		return true, err
	}
	q := p.queue
	m := q.lendReachedMark() // the stream lasts as long as a mark is out
	if m == nil {
		return true, err
	}
	defer m.giveBack()
	q.lock() // lets work that is being queued arrive
	again := q.driver.CheckNotCapturing()
	q.mu.Unlock()
	if again == nil {
		again = q.driver.Synchronize()
	}
	return again == nil || q.driver.Stopped(again), err
}

// DrainAll is [Point.Drain] for several points.
func DrainAll(points []Point) (over bool, err error) {
	over = true
	for _, p := range points {
		pointOver, pointErr := p.Drain()
		over, err = over && pointOver, errs.Join(err, pointErr)
	}
	return over, err
}
