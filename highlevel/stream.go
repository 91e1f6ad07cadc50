package highlevel

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/kernarg"
)

// Stream is a queue of GPU work that runs in order. It holds about a thousand launches,
// copies and fills. When it is full, the next one waits for room, and holds up nothing else.
type Stream struct {
	// The fields that every launch touches come first, and fill few cache lines.
	gpu          *gpu
	machine      *machine
	handle       cudadrv.Stream
	needsContext bool
	borrowed     bool
	captured     *capturedStream // nil unless [Device.Capture] made the stream

	// mu is held while work is queued, which can block in the driver. So a call
	// that takes a context only ever tries it. It guards the fields up to progress, and noted.
	mu      sync.Mutex
	closed  bool
	orphans bool // the machine had orphans when the present work began
	// markDue asks for a mark before the next work that takes the GPU any time. It follows
	// work that others are likely to wait for, and beside which a mark is cheap.
	markDue bool
	// entries counts the launches, copies and fills so far. At checkAt it is time for another
	// mark, or for a look at the queue's room. markedAt was its value at the latest mark.
	entries, checkAt, markedAt uint64
	args                       kernarg.Scratch
	extended                   *extendedLaunch // nil until a launch needs it
	progress
	noted notedUses

	serial uint64 // the order in which streams are locked
	closer closer
	// contenders counts the goroutines that are waiting for mu. Polling gives way to them.
	contenders atomic.Int32
	// exposed is true once other code has the handle, and so may queue work at any time.
	exposed atomic.Bool
	// caughtUp is a time from poll.Now. All that was queued before it has finished.
	caughtUp atomic.Int64
	// replayEnds is a time from poll.Now, by which a graph that was launched may be done. A wait spins until then.
	replayEnds atomic.Int64
	listed     atomic.Bool           // it is among its GPU's active streams
	failure    atomic.Pointer[error] // of a host function
	losses     losses
	scratch    scratch
}

var streamSerials atomic.Uint64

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
		s.handle, err = s.gpu.createStream(priority)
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
		s.handle, s.borrowed = handle, true
		s.foreign.Store(true)
		s.needsContext = s.needsContext || handle == 0 || handle == cudadrv.StreamLegacy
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
	s := &Stream{gpu: g, machine: g.machine, serial: streamSerials.Add(1), needsContext: !g.ctx.Optional}
	err = g.ctx.Do(func() error {
		if err := build(s); err != nil {
			return err
		}
		return s.startProgress()
	})
	if err != nil {
		return nil, wrap(op, g, 0, joined(err, s.destroy()))
	}
	if s.borrowed {
		s.expose()
	}
	return s, nil
}

func (s *Stream) destroy() error {
	err := s.gpu.ctx.CleanUp(func() error {
		err := s.destroyMarks()
		if !s.borrowed && s.handle != 0 {
			err = joined(err, cudadrv.StreamDestroy(s.handle))
		}
		return err
	})
	return joined(err, s.gpu.release())
}

var errNilStream = invalid("the stream is nil")

func (s *Stream) isNil() bool { return s == nil || s.gpu == nil }

// Handle returns the driver's stream. To queue work on it, prefer [Stream.Enqueue].
func (s *Stream) Handle() cudadrv.Stream {
	if !s.exposed.Load() && s.captured == nil {
		s.expose()
	}
	return s.handle
}

func (s *Stream) expose() {
	s.exposed.Store(true)
	s.gpu.active.add(s)
}

// Device returns the stream's GPU. See [View.Device].
func (s *Stream) Device() *Device {
	return &s.gpu.shared
}

// Capturing reports whether the stream's work is being captured into a graph, rather than run.
func (s *Stream) Capturing() (capturing bool, err error) {
	const op = "ask whether a stream is capturing"
	if s.captured != nil && !s.captured.ended.Load() {
		return true, nil
	}
	m := s.lendReachedMark() // the stream lasts as long as a mark is out
	if m == nil {
		return false, wrap(op, s.gpu, 0, because(ErrClosed, "the stream"))
	}
	defer s.returnMark(m)
	if err = s.checkNotCapturing(); errors.Is(err, errCapturing) {
		return true, nil
	}
	return false, wrap(op, s.gpu, 0, err)
}

var errCapturing = because(cudadrv.ErrStreamCaptureUnsupported, "the stream is being captured into a graph, which a wait would spoil")

// checkNotCapturing must precede any query of the stream and any mark.
func (s *Stream) checkNotCapturing() error {
	return s.call(func() error {
		status, err := cudadrv.StreamIsCapturing(s.handle)
		if err == nil && status != cudadrv.StreamCaptureStatusNone {
			return errCapturing
		}
		return err
	})
}

// call runs driver calls that name the stream. See driver.Context.OnStream for which may.
func (s *Stream) call(fn func() error) error {
	if s.needsContext {
		return s.gpu.ctx.Do(fn)
	}
	return s.gpu.ctx.OnStream(fn)
}

// Close waits for the stream's work, and then destroys it unless it is borrowed.
// For a stream of a capture, which ends by itself, it does nothing.
func (s *Stream) Close() error {
	if s.isNil() || s.captured != nil {
		return nil
	}
	return wrap("close a stream", s.gpu, 0, s.closer.run(s.close))
}

func (s *Stream) close(bool) (kept bool, err error) {
	s.lock()
	s.closed = true
	s.mu.Unlock()
	over, err := point{s, s.batch.Load()}.drain()
	if s.borrowed && errors.Is(err, errCapturing) && s.latest().reached() { // the capture is its owner's business
		over, err = true, nil
	}
	if !over {
		return true, keptBecause(err)
	}
	s.lock()
	s.advance(math.MaxUint64, s.entries)
	s.noted = notedUses{}
	s.mu.Unlock()
	err = joined(joined(err, s.takeFailures(math.MaxUint64)), s.machine.dyingPools.await(context.Background()))
	return false, joined(joined(err, s.scratch.close()), s.destroy())
}
