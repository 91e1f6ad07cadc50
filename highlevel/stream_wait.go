package highlevel

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/poll"
)

// Wait waits until the work queued so far is complete, or ctx ends. The work
// itself is never cancelled. Wait also reports, once, a host function's failure.
func (s *Stream) Wait(ctx context.Context) error {
	if s == nil || s.gpu == nil {
		return wrap("wait", nil, 0, invalid("the stream is nil"))
	}
	err := checkContext(ctx)
	if err == nil && s.finished.Load() == math.MaxUint64 {
		err = because(ErrClosed, "the stream")
	}
	if err == nil {
		err = s.wait(ctx)
	}
	if err == nil {
		err = s.takeFailure()
	}
	return wrap("wait", s.gpu, 0, err)
}

// alive runs fn on the handle, unless the stream has been drained and destroyed.
func (s *Stream) alive(fn func() error) error {
	s.life.RLock()
	defer s.life.RUnlock()
	switch {
	case s.gone:
		return nil
	case s.needsContext:
		return s.gpu.ctx.Do(fn)
	}
	return fn()
}

// queriesBeforeMark is about 20 µs of polling, which is all that short work needs.
const queriesBeforeMark = 100

// wait polls the stream. If that takes a while it polls an event instead, since
// a stream that other goroutines keep feeding may never be idle.
func (s *Stream) wait(ctx context.Context) (err error) {
	target, queries := s.queued.Load(), 0
	var mark cudadrv.Event
	err = poll.Until(ctx, func() (done bool, err error) {
		done = true
		queries++
		err = s.alive(func() (err error) {
			if mark == 0 && queries > queriesBeforeMark {
				if mark, err = s.mark(); err != nil {
					return err
				}
			}
			if mark == 0 {
				done, err = cudadrv.StreamQuery(s.handle)
			} else {
				done, err = cudadrv.EventQuery(mark)
			}
			return err
		})
		return done, err
	})
	if mark != 0 {
		err = joined(err, s.gpu.unmark(mark))
	}
	if err == nil && s.freed.Load() {
		err = s.releasePooled()
	}
	for err == nil {
		if known := s.finished.Load(); known >= target || s.finished.CompareAndSwap(known, target) {
			break
		}
	}
	return err
}

// releasePooled lets pools release or trim what the stream has freed. For that the
// driver needs a synchronize of this stream, which cannot block while it is idle.
func (s *Stream) releasePooled() error {
	if !s.mu.TryLock() {
		return nil // it is not idle, and a later wait will try again
	}
	defer s.mu.Unlock()
	return s.alive(func() error {
		if idle, err := cudadrv.StreamQuery(s.handle); !idle {
			return err
		}
		s.freed.Store(false)
		return cudadrv.StreamSynchronize(s.handle)
	})
}

// drain is wait before a release. If polling fails it falls back on the driver's
// own wait, so that nothing is released under work that may still run.
func (s *Stream) drain() error {
	err := s.wait(context.Background())
	if err != nil {
		_ = s.alive(func() error { return cudadrv.StreamSynchronize(s.handle) }) // fails again only if the context is dead
	}
	return err
}

// mark records a spare event after the work queued so far. It holds the GPU until unmark.
func (s *Stream) mark() (event cudadrv.Event, err error) {
	g := s.gpu
	g.retain() // the live stream has a reference, so this cannot fail
	g.mu.Lock()
	if n := len(g.marks); n > 0 {
		event, g.marks = g.marks[n-1], g.marks[:n-1]
	}
	g.mu.Unlock()
	if event == 0 {
		err = g.ctx.Do(func() (err error) {
			event, err = cudadrv.EventCreate(cudadrv.EventDisableTiming)
			return err
		})
	}
	if err == nil {
		err = cudadrv.EventRecord(event, s.handle)
	}
	if err != nil {
		return 0, joined(err, g.unmark(event))
	}
	return event, nil
}

func (g *gpu) unmark(event cudadrv.Event) error {
	if event != 0 {
		g.mu.Lock()
		g.marks = append(g.marks, event)
		g.mu.Unlock()
	}
	return g.release()
}

// follow makes later work on s come after the work of a number on other. The caller has begun s.
func (s *Stream) follow(other *Stream, number uint64) error {
	if other == s || other.finished.Load() >= number {
		return nil
	}
	var mark cudadrv.Event
	err := other.alive(func() (err error) {
		mark, err = other.mark()
		return err
	})
	if mark == 0 {
		return err
	}
	return errors.Join(err, cudadrv.StreamWaitEvent(s.handle, mark, 0), other.gpu.unmark(mark))
}

// settle waits for the work on all of the GPU's streams.
func (g *gpu) settle(ctx context.Context) error {
	g.mu.Lock()
	streams := slices.Collect(maps.Keys(g.streams))
	g.mu.Unlock()
	for _, s := range streams {
		s.mu.Lock() // lets work that is being queued arrive
		pending := s.finished.Load() < s.queued.Load()
		s.mu.Unlock()
		if pending {
			if err := s.wait(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}
