package highlevel

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
)

// Stream is a queue of GPU work that runs in order.
type Stream struct {
	gpu          *gpu
	handle       cudadrv.Stream
	borrowed     bool
	needsContext bool

	// mu is held while work is queued. Whoever holds it knows that all earlier
	// work has reached the driver, which is what makes a Close safe beside a launch.
	mu     sync.Mutex
	closed bool
	args   []cubind.Arg // scratch for launches
	values []uint64

	// Work is numbered from 1. All up to finished is known to be complete.
	queued, finished atomic.Uint64
	freed            atomic.Bool           // it has freed into a pool since it was last synchronized
	failure          atomic.Pointer[error] // of a host function

	// life keeps the handle from being destroyed under a wait.
	life sync.RWMutex
	gone bool
}

// NewStream makes a stream of the default priority. It does not synchronise with
// CUDA's default stream.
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
		s.handle, err = cudadrv.StreamCreateWithPriority(cudadrv.StreamNonBlocking, int32(priority))
		return err
	})
}

// BorrowStream wraps a stream that other code made in the GPU's primary context;
// 0 is the default stream. Close the result before its owner destroys the stream.
func (d *Device) BorrowStream(handle cudadrv.Stream) (*Stream, error) {
	return d.makeStream("borrow a stream", func(s *Stream) error {
		s.handle, s.borrowed = handle, true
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
	s := &Stream{gpu: g, needsContext: !g.ctx.Optional}
	if err := g.ctx.Do(func() error { return build(s) }); err != nil {
		return nil, wrap(op, g, 0, joined(err, s.destroy()))
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.streams[s] = struct{}{}
	return s, nil
}

func (s *Stream) destroy() error {
	var err error
	if !s.borrowed && s.handle != 0 {
		err = s.gpu.ctx.CleanUp(func() error { return cudadrv.StreamDestroy(s.handle) })
	}
	return joined(err, s.gpu.release())
}

// Handle returns the driver's stream. To queue work on it, prefer [Stream.Do].
func (s *Stream) Handle() cudadrv.Stream { return s.handle }

// Close waits for the stream's work, and then destroys it unless it is borrowed.
func (s *Stream) Close() error {
	if s == nil || s.gpu == nil {
		return nil
	}
	s.mu.Lock()
	wasClosed := s.closed
	s.closed = true
	s.mu.Unlock()
	if wasClosed {
		return nil
	}
	err := joined(s.drain(), s.takeFailure())
	s.life.Lock()
	s.gone = true
	s.finished.Store(math.MaxUint64)
	s.life.Unlock()
	s.gpu.mu.Lock()
	delete(s.gpu.streams, s)
	s.gpu.mu.Unlock()
	return wrap("close a stream", s.gpu, 0, joined(err, s.destroy()))
}

// begin starts one piece of work. Unless it fails, end must follow.
func (s *Stream) begin() error {
	if s == nil || s.gpu == nil {
		return invalid("the stream is nil")
	}
	s.mu.Lock()
	var err error
	if s.closed {
		err = because(ErrClosed, "the stream")
	} else if s.needsContext {
		err = s.gpu.ctx.Enter()
	}
	if err != nil {
		s.mu.Unlock()
	}
	return err
}

func (s *Stream) end(err error) error {
	if s.needsContext {
		err = s.gpu.ctx.Leave(err)
	}
	s.queued.Add(1)
	s.mu.Unlock()
	return err
}

// enqueue runs fn between begin and end, and wraps its error.
func (s *Stream) enqueue(op string, bytes int, fn func() error) (err error) {
	if err := s.begin(); err != nil {
		return wrap(op, nil, bytes, err)
	}
	defer func() { err = wrap(op, s.gpu, bytes, s.end(err)) }()
	return fn()
}

// Do runs fn with the GPU's context current, so that it can queue work on the
// stream through cudadrv, cudart or another library. List the memory which that
// work uses, and it is not released under it. fn holds the stream's lock: it
// must be brief, and must not call this package, other than for a Ptr, Len or Handle.
func (s *Stream) Do(fn func(cudadrv.Stream) error, uses ...Memory) error {
	return s.enqueue("do", 0, func() error {
		if fn == nil {
			return invalid("the function is nil")
		}
		if err := s.useAll(uses); err != nil {
			return err
		}
		return s.gpu.ctx.Do(func() error { return fn(s.handle) })
	})
}
