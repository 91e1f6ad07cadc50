package highlevel

import (
	"context"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/kernarg"
	"github.com/cubind/cubind/highlevel/internal/sharedevent"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// Stream is a queue of GPU work that runs in order. Work also waits for other streams' earlier work
// on the same bytes, unless both only read them.
//
// A stream holds about a thousand launches,
// copies and fills. When it is full, the next one waits for room, and holds up nothing else.
type Stream struct {
	gpu      *gpu
	driver   driver.Stream
	captured *capturedStream // nil unless [Device.Capture] made the stream
	q        track.Queue
	// These two are scratch for launches. The queue's lock guards them.
	args     kernarg.Scratch
	extended *extendedLaunch // nil until a launch needs it

	borrowed bool
	closer   track.Closer
	scratch  scratch
}

// NewStream makes a stream of the default priority. It does not synchronise with
// CUDA's default stream.
//
// About once in forty streams, the driver waits for the whole GPU and holds up other
// goroutines' work meanwhile. A server should make its streams when it starts.
func (d *Device) NewStream() (*Stream, error) { return d.NewPriorityStream(0) }

// NewPriorityStream is [Device.NewStream] with a priority: lower numbers run
// first, and 0 is the default. A number outside the GPU's range is an error that gives the range.
func (d *Device) NewPriorityStream(priority int) (*Stream, error) {
	return d.makeStream("create a stream", func(s *Stream) error {
		least, greatest, err := cudadrv.CtxGetStreamPriorityRange()
		if err != nil {
			return err
		}
		if priority < int(greatest) || priority > int(least) {
			return invalid("the priority %d is not from %d to %d", priority, greatest, least)
		}
		s.driver.Handle, err = s.gpu.createStream(priority)
		return err
	})
}

// createStream makes one of the driver's streams, which can stall the GPU. It runs with the context current.
func (g *gpu) createStream(priority int) (handle cudadrv.Stream, err error) {
	err = g.allocating(context.Background(), func() error {
		return g.ctx.Stall(func() (err error) {
			handle, err = cudadrv.StreamCreateWithPriority(cudadrv.StreamNonBlocking, int32(priority))
			return err
		})
	})
	return handle, err
}

// BorrowStream wraps a stream that other code made in the GPU's primary context;
// 0 is the default stream. Close the result before its owner destroys the stream.
func (d *Device) BorrowStream(handle cudadrv.Stream) (*Stream, error) {
	return d.makeStream("borrow a stream", func(s *Stream) error {
		s.driver.Handle, s.borrowed = handle, true
		s.q.MayPrint()
		s.driver.NeedsContext = s.driver.NeedsContext || handle == 0 || handle == cudadrv.StreamLegacy
		if handle == cudadrv.StreamPerThread {
			return invalid("the per-thread stream cannot follow a goroutine")
		}
		ctx, err := cudadrv.StreamGetCtx(handle)
		if err == nil && ctx != s.gpu.ctx.Handle {
			return invalid("the stream belongs to another context")
		}
		return err
	})
}

func (d *Device) makeStream(op string, build func(*Stream) error) (*Stream, error) {
	g, err := d.retain()
	if err != nil {
		return nil, wrap(op, nil, 0, err)
	}
	s := &Stream{gpu: g, driver: driver.Stream{Context: &g.ctx, NeedsContext: !g.ctx.Optional}}
	err = g.ctx.Do(func() error {
		if err := build(s); err != nil {
			return err
		}
		return s.q.Start(&g.GPU, &s.driver)
	})
	if err != nil {
		return nil, wrap(op, g, 0, joined(err, s.destroy()))
	}
	if s.borrowed {
		s.q.Expose()
	}
	return s, nil
}

func (s *Stream) destroy() error {
	err := s.gpu.ctx.CleanUp(func() error {
		err := s.q.Destroy()
		if !s.borrowed && s.driver.Handle != 0 {
			err = joined(err, cudadrv.StreamDestroy(s.driver.Handle))
		}
		return err
	})
	return joined(err, s.gpu.release())
}

var errNilStream = invalid("the stream is nil")

func (s *Stream) isNil() bool { return s == nil || s.gpu == nil }

// Handle returns the driver's stream. To queue work on it, prefer [Stream.Enqueue].
func (s *Stream) Handle() cudadrv.Stream {
	s.q.Expose()
	return s.driver.Handle
}

// Device returns the stream's GPU. See [View.Device].
func (s *Stream) Device() *Device {
	return &s.gpu.shared
}

// Capturing reports whether the stream's work is being captured into a graph, rather than run.
func (s *Stream) Capturing() (bool, error) {
	capturing, err := s.q.Capturing()
	return capturing, wrap("ask whether a stream is capturing", s.gpu, 0, err)
}

// Wait waits until the work queued so far is complete, or ctx ends. The work itself is
// never cancelled. What its kernels have printed is written before Wait returns.
//
// Wait fails with [ErrSpoilt] if any of that work has failed, or depends on work that has. Work that is queued after
// that report starts afresh, and the next Wait does not repeat it. What the failure has spoilt stays so: see [View.Trust].
func (s *Stream) Wait(ctx context.Context) error {
	err := joined(ctx.Err(), s.checkRuns("launch the graph, and wait for the stream that you launched it on"))
	if err == nil {
		var failure error
		if failure, err = s.q.Wait(ctx); err == nil {
			sharedevent.Flush()
			err = joined(spoilt("the work is", failure), s.gpu.machine.releases.Await(ctx))
		}
	}
	return wrap("wait", s.gpu, 0, err)
}

// enqueue is [track.Queue.Run], and wraps its error.
func (s *Stream) enqueue(kind track.Kind, entries uint64, op string, bytes int, declare, call func() error) error {
	if s.isNil() {
		return wrap(op, nil, bytes, errNilStream)
	}
	return wrap(op, s.gpu, bytes, s.q.Run(kind, entries, declare, call))
}

func nothing() error { return nil }

// Close waits for the stream's work, fails as Wait does, and destroys the stream unless it is borrowed.
// For a stream of a capture, which ends by itself, it does nothing.
func (s *Stream) Close() error {
	if s.isNil() || s.captured != nil {
		return nil
	}
	return wrap("close a stream", s.gpu, 0, s.closer.Run(s.close))
}

func (s *Stream) close(bool) (kept bool, err error) {
	kept, failure, err := s.q.Close(s.borrowed)
	if kept {
		return true, err
	}
	sharedevent.Flush()
	err = joined(joined(err, spoilt("the work is", failure)), s.gpu.machine.releases.Await(context.Background()))
	return false, joined(joined(err, s.scratch.close()), s.destroy())
}
