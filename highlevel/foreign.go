package highlevel

import (
	"context"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// Use declares that some work reads memory, writes memory, or needs an object. Make one
// with [Reads], [Writes], [Module.Use] or [Resource.Use].
//
// What work has declared is not released until the work is over, and transfers of that
// memory wait for it. A declaration does not order two streams: an [Event] does.
type Use struct {
	r        region
	readOnly bool
	object   *resource // if it is not of memory
	module   *Module   // if the object is one
}

// Reads declares that work only reads some memory. A download then need not wait for that work.
// The result can also be a kernel's argument, for a pointer to const.
func Reads(memory Memory) Use { return Use{r: regionOf(memory), readOnly: true} }

// Writes declares that work writes some memory, and may read it too. The work's GPU must
// have the right to write it. The result can also be a kernel's argument.
func Writes(memory Memory) Use { return Use{r: regionOf(memory)} }

// declare notes one use by the work being queued. The caller has begun s.
func (s *Stream) declare(u Use) error {
	switch {
	case u.module != nil:
		return s.useModule(u.module)
	case u.object != nil:
		return s.useObject(u.object)
	}
	return s.useRegion(u.r, u.intent())
}

func (u *Use) intent() intent {
	if u.readOnly {
		return reading
	}
	return writing
}

func (s *Stream) declareAll(uses []Use) error {
	for _, u := range uses {
		if err := s.declare(u); err != nil {
			return err
		}
	}
	return nil
}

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
	return s.enqueue(kind, "enqueue", 0, func() error {
		if fn == nil {
			return errNilFunction
		}
		if err := s.declareAll(uses); err != nil {
			return err
		}
		defer s.noteForeignCopies(uses)
		return s.gpu.ctx.Do(func() error { return fn(s.driver.Handle) })
	})
}

// Do is [Stream.Enqueue] for work that uses only memory, and does not say whether it
// writes. It leaves the thread's capture mode as it is.
func (s *Stream) Do(fn func(cudadrv.Stream) error, uses ...Memory) error {
	return s.enqueue(track.Foreign, "do", 0, func() error {
		if fn == nil {
			return errNilFunction
		}
		for _, memory := range uses {
			r := regionOf(memory)
			if err := s.useRegion(r, unknown); err != nil {
				return err
			}
			defer s.noteForeignCopy(r)
		}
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
			defer w.Stream.noteForeignCopies(w.Uses)
		}
		return work[0].Stream.gpu.ctx.Do(func() error { return fn(handles) })
	})
}

// Hold runs fn on the host, once the work that was queued earlier no longer stands in its
// way: work that writes what fn reads, and any work on what it writes or needs. Until fn
// returns, nothing in uses is closed, shrunk or restricted, so fn must not try that itself.
// Work that is queued in the meantime does not wait for fn.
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
		} else if u.r.a.readOnly && !u.readOnly {
			return errReadOnly
		} else {
			points = u.r.pending(points, !u.readOnly)
		}
	}
	if err := track.WaitAll(ctx, points); err != nil {
		return err
	}
	for _, u := range uses {
		if u.object == nil {
			if err := joined(u.r.awaitOrphans(ctx, !u.readOnly), u.r.checkLosses()); err != nil {
				return err
			}
		}
	}
	return fn()
}
