package highlevel

import (
	"context"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// noteForeignCopies follows work that may have copied any of the memory that it declared.
func (s *Stream) noteForeignCopies(uses []Use) {
	for _, u := range uses {
		s.noteForeignCopy(u.r)
	}
}

var errNilFunction = invalid("the function is nil")

// Enqueue lets another library queue work on the stream. It calls fn with the stream's
// handle, on a locked thread with the GPU's context current, and in CUDA's relaxed capture
// mode. If any use is of something closed or out of reach, fn is not called.
//
// The work counts as one entry in the stream's queue. If it is many more, and fills the
// queue, other goroutines' allocations wait in the driver until there is room.
//
// fn holds the stream's lock, so it should be brief. It may ask this package for a Ptr, Len,
// Handle or Device, or whether a stream is Capturing, and must not call it otherwise.
func (s *Stream) Enqueue(fn func(cudadrv.Stream) error, uses ...Use) error {
	return s.enqueueForeign(track.Foreign, fn, uses)
}

// EnqueueBrief is [Stream.Enqueue] for a function that returns as promptly as a launch, and whose kernels do not print.
// Enqueue records an event before the work, so that no wait for earlier work depends on fn. This saves that, about a microsecond.
func (s *Stream) EnqueueBrief(fn func(cudadrv.Stream) error, uses ...Use) error {
	return s.enqueueForeign(track.Entry, fn, uses)
}

func (s *Stream) enqueueForeign(kind track.Kind, fn func(cudadrv.Stream) error, uses []Use) error {
	return s.enqueue(kind, 1, "enqueue", 0, func() error {
		if fn == nil {
			return errNilFunction
		}
		return s.declareAll(uses)
	}, func() error {
		defer s.noteForeignCopies(uses)
		return s.gpu.ctx.Do(func() error { return fn(s.driver.Handle) })
	})
}

// Do is [Stream.Enqueue] for work that need not say whether it writes its memory. That counts as
// written, unless it is given by [Reads]. Do leaves the thread's capture mode as it is.
func (s *Stream) Do(fn func(cudadrv.Stream) error, uses ...Memory) error {
	return s.enqueue(track.Foreign, 1, "do", 0, func() (err error) {
		if fn == nil {
			return errNilFunction
		}
		for i := 0; i < len(uses) && err == nil; i++ {
			u := useOf(uses[i])
			err = s.declare(&u)
		}
		return err
	}, func() error {
		defer func() {
			for _, memory := range uses {
				s.noteForeignCopy(regionOf(memory))
			}
		}()
		return s.gpu.ctx.DoUnrelaxed(func() error { return fn(s.driver.Handle) })
	})
}

// Work is one stream's share of the work in [EnqueueAll].
type Work struct {
	Stream *Stream
	Uses   []Use
}

// EnqueueAll is [Stream.Enqueue] for work on several streams that must be queued together,
// such as a group of collectives. The streams may be of different GPUs, and one may repeat.
// fn gets their handles in the order of work, and runs with the first one's context current.
func EnqueueAll(work []Work, fn func([]cudadrv.Stream) error) error {
	return wrap("enqueue", nil, 0, enqueueAll(work, fn))
}

func enqueueAll(work []Work, fn func([]cudadrv.Stream) error) error {
	if fn == nil || len(work) == 0 {
		return invalid("the function is nil, or there is no stream")
	}
	queues, handles := make([]*track.Queue, len(work)), make([]cudadrv.Stream, len(work))
	for i, w := range work {
		if w.Stream.isNil() {
			return errNilStream
		}
		queues[i], handles[i] = &w.Stream.q, w.Stream.driver.Handle
	}
	return track.RunAll(queues, func() error {
		for _, w := range work {
			if err := w.Stream.declareAll(w.Uses); err != nil {
				return err
			}
		}
		return nil
	}, func() error {
		for _, w := range work {
			defer w.Stream.noteForeignCopies(w.Uses)
		}
		return work[0].Stream.gpu.ctx.Do(func() error { return fn(handles) })
	})
}

// Hold runs fn on the host, once the work that was queued earlier no longer stands in its
// way: work that writes what fn reads, and any work on what it writes or needs. Until fn
// returns, nothing in uses is closed, shrunk or restricted, so fn must not try that itself.
// Work that is queued in the meantime does not wait for fn. If memory that fn
// may read is spoilt, Hold fails with [ErrSpoilt], and fn does not run.
//
// ctx bounds only the wait. fn runs on the caller's goroutine, with no context made current.
func Hold(ctx context.Context, fn func() error, uses ...Use) error {
	return wrap("hold", nil, 0, hold(ctx, fn, uses))
}

func hold(ctx context.Context, fn func() error, uses []Use) error {
	if fn == nil {
		return errNilFunction
	}
	if err := joined(ctx.Err(), checkOutsideCapture("use Stream.Call")); err != nil {
		return err
	}
	var points []track.Point
	var doubts []track.Doubts
	for _, u := range uses {
		r := u.object
		if r == nil {
			if err := u.r.check(); err != nil {
				return err
			}
			r = &u.r.a.resource
		}
		h, err := r.Hold()
		if err != nil {
			return r.FailureOr(err)
		}
		defer r.Unhold(h)
		if u.object != nil {
			points = r.Pending(points, true)
		} else if err := u.r.checkEnd(); err != nil {
			return err
		} else if u.r.a.readOnly && u.effect != track.Reads {
			return errReadOnly
		} else {
			doubts = append(doubts, u.r.hostUse(u.effect, nil).Doubts())
			points = r.PendingAt(points, u.r.addresses(), u.effect != track.Reads)
		}
	}
	err := track.WaitAll(ctx, points)
	for _, u := range uses {
		if err == nil && u.object == nil {
			err = u.r.awaitOrphans(ctx, u.effect != track.Reads)
		}
	}
	for i := 0; i < len(doubts) && err == nil; i++ {
		err = awaitSound(ctx, doubts[i])
	}
	if err == nil {
		err = fn()
	}
	for _, u := range uses {
		if err == nil && u.effect == track.Replaces {
			u.r.hostUse(u.effect, nil).Replaced()
		}
	}
	return err
}
