package highlevel

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/poll"
)

// Wait waits until the work queued so far is complete, or ctx ends. The work itself is
// never cancelled. What its kernels have printed is written before Wait returns. Wait
// also reports, once, a host function's failure, a wait that ended in [ErrAbandoned], and
// work that was given up by [Resource.Fail].
func (s *Stream) Wait(ctx context.Context) error {
	err := joined(ctx.Err(), s.checkRuns("launch the graph, and wait for the stream that you launched it on"))
	if err == nil && s.isGone() {
		err = because(ErrClosed, "the stream")
	}
	if err == nil {
		// Even an open batch with no work counts, since other code may have used the handle.
		// Work that a caller's function is still queueing does not.
		batch := s.batch.Load()
		if before := s.beforeForeign.Load(); before != 0 {
			batch = before
		}
		if err = (point{s, batch}).wait(ctx); err == nil {
			err = joined(s.takeFailures(batch), s.machine.dyingPools.await(ctx))
		}
	}
	return wrap("wait", s.gpu, 0, err)
}

// wait is await, followed by what the driver's own wait would have done.
func (p point) wait(ctx context.Context) error {
	err := p.await(ctx)
	if err == nil {
		return p.stream.synchronize()
	}
	if driver.Fatal(err) {
		_ = p.stream.synchronize() // it writes a failed assertion's message, and fails in the same way
	}
	return err
}

// waitAll waits for several points.
func waitAll(ctx context.Context, points []point) error {
	for i := 1; i < len(points); i++ { // their streams may get more work while the first is awaited
		points[i].stream.wantMark()
	}
	for _, p := range points {
		if err := p.wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// await returns once the point has been reached, or ctx ends. It makes no call that can
// block, and waits for no lock that is held across one.
func (p point) await(ctx context.Context) error {
	if p.reached() {
		return nil
	}
	s, began := p.stream, int64(0)
	w := waiter{point: p, burst: 16}
	if s.exposed.Load() {
		began = poll.Now()
		w.cautious = ctx.Done() != nil && began-s.caughtUp.Load() > int64(fillTime)
	}
	wasOpen := p.batch == s.batch.Load()
	var expected time.Duration
	if ends := s.replayEnds.Load(); ends != 0 {
		expected = max(0, time.Duration(ends-poll.Now()))
	}
	done, err := poll.Spin(ctx, poll.Brief+expected, poll.Brief/8, w.query)
	if !done && err == nil {
		sleeper := &waiter{point: p, cautious: true, helper: w.helper}
		return poll.Sleep(ctx, sleeper.query)
	}
	if done && wasOpen && began != 0 {
		s.caughtUp.Store(began)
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
	point
	cautious bool
	burst    int // how many more queries of the stream may follow the first, under one hold of its lock
	helper   *markHelper
}

// ask reports whether the point has been reached, without waiting for it. If the query is
// left to a helper, ask gives it a moment to answer, and otherwise reports false: a helper is
// slow when it is blocked behind work on the stream.
func (p point) ask() (bool, error) {
	if p.reached() {
		return true, nil
	}
	const patience = 2 * time.Millisecond
	w := waiter{point: p, cautious: true}
	for began := time.Now(); ; runtime.Gosched() {
		done, err := w.query()
		if done || err != nil || w.helper == nil || time.Since(began) > patience {
			return done, err
		}
	}
}

// finished is query for a point that may have been reached, or be the zero value.
func (w *waiter) finished() (bool, error) {
	if w.reached() {
		return true, nil
	}
	return w.query()
}

// query is a [poll.Query]. It asks the earliest mark that covers the point, or else the stream.
func (w *waiter) query() (bool, error) {
	s := w.stream
	if m := s.lendMark(w.batch); m != nil {
		defer s.returnMark(m)
		if w.reached() {
			return true, nil
		}
		return s.queryMark(m)
	}
	if w.reached() {
		return true, nil
	}
	s.wantMark()
	if w.cautious && s.exposed.Load() {
		return false, w.askHelper()
	}
	if s.contenders.Load() > 0 || !s.mu.TryLock() {
		return false, nil
	}
	defer s.mu.Unlock()
	return s.queryIdle(w.batch, w.burst)
}

// queryIdle reports whether a batch has finished, by asking whether the whole stream has. The caller holds mu.
func (s *Stream) queryIdle(batch uint64, burst int) (idle bool, err error) {
	if s.finished.Load() >= batch {
		return true, nil
	}
	if err := s.checkNotCapturing(); err != nil {
		return false, err
	}
	if open := s.batch.Load(); batch >= open || s.queued.Load() == open {
		s.batch.Add(1)
	}
	err = s.call(func() (err error) {
		idle, err = driver.StreamQuery(s.handle)
		for ; burst > 0 && !idle && err == nil && s.contenders.Load() == 0; burst-- {
			idle, err = driver.StreamQuery(s.handle)
		}
		if !idle || s.freed.Load() == 0 {
			return err
		}
		// This lets the driver take back what the stream has freed. It cannot block while the stream is idle.
		if err = driver.StreamSynchronize(s.handle); err == nil {
			s.freed.Store(0)
		}
		return err
	})
	if idle && err == nil {
		s.markWanted.Store(false)
		s.markedAt, s.markDue = s.entries, false
		s.advance(s.batch.Load()-1, s.entries)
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
	s, batch := w.stream, w.batch
	last := s.helper.Load()
	if last != nil && !last.done.Load() {
		w.helper = last
		return nil
	}
	h := new(markHelper)
	if !s.helper.CompareAndSwap(last, h) {
		return nil
	}
	w.helper = h
	go func() {
		defer h.done.Store(true)
		s.lock()
		defer s.mu.Unlock()
		markHelperTurns <- struct{}{}
		defer func() { <-markHelperTurns }()
		var idle bool
		if idle, h.err = s.queryIdle(batch, 0); !idle && h.err == nil {
			h.err = s.mark()
		}
	}()
	runtime.Gosched()
	return nil
}

// synchronize has the driver write what kernels have printed, and take back freed memory.
// It synchronizes an event that has been reached, so it does not block.
func (s *Stream) synchronize() error {
	freed := s.freed.Load()
	if freed == 0 && !s.foreign.Load() && s.gpu.printers.Load() == 0 {
		return nil
	}
	m := s.lendReachedMark()
	if m == nil {
		return nil
	}
	defer s.returnMark(m)
	err := s.gpu.ctx.OnStream(func() error { return driver.EventSynchronize(m.event) })
	if err == nil && m.batch >= freed {
		s.freed.CompareAndSwap(freed, 0)
	}
	return err
}

// drain is wait before a release. If polling fails, it falls back on the driver's own
// wait. If over is false, that failed too, and the work may still be running.
func (p point) drain() (over bool, err error) {
	if err = p.wait(context.Background()); err == nil || p.reached() {
		return true, err
	}
	s := p.stream
	m := s.lendReachedMark() // the stream lasts as long as a mark is out
	if m == nil {
		return true, err
	}
	defer s.returnMark(m)
	s.lock() // lets work that is being queued arrive
	again := s.checkNotCapturing()
	s.mu.Unlock()
	if again == nil {
		again = s.call(func() error { return driver.StreamSynchronize(s.handle) })
	}
	return again == nil || driver.Stopped(again), err
}
