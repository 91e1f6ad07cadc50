package highlevel

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/track"
	"github.com/cubind/cubind/internal/ccall"
)

// A capture's streams are private, and in CUDA's relaxed mode, and nothing queries them.
// That is why a capture disturbs nobody.

// rawStream is the driver's stream behind a captured [Stream]. Making one can stall the GPU, so they are kept for later captures.
type rawStream struct {
	stream cudadrv.Stream
	event  cudadrv.Event // marks where a branch starts or ends
	// branches are for the Forks of this stream. Each Fork has joined them before the next one reuses them.
	branches []*rawStream
}

// captures holds the streams that a GPU keeps for captures.
type captures struct {
	mu   sync.Mutex
	idle []*rawStream
}

// newRawStream runs with the context current.
func (g *gpu) newRawStream() (*rawStream, error) {
	stream, err := g.createStream(0)
	if err != nil {
		return nil, err
	}
	raw := &rawStream{stream: stream}
	if raw.event, err = cudadrv.EventCreate(cudadrv.EventDisableTiming); err != nil {
		return nil, joined(err, cudadrv.StreamDestroy(raw.stream))
	}
	return raw, nil
}

// destroy runs with the context current.
func (raw *rawStream) destroy() error {
	err := joined(cudadrv.EventDestroy(raw.event), cudadrv.StreamDestroy(raw.stream))
	for _, branch := range raw.branches {
		err = joined(err, branch.destroy())
	}
	return err
}

func (g *gpu) destroyRawStreams() (err error) {
	for _, raw := range g.captures.idle {
		err = joined(err, g.ctx.CleanUp(raw.destroy))
	}
	return err
}

// take returns an idle stream, or nil.
func (c *captures) take() *rawStream {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.idle) == 0 {
		return nil
	}
	raw := c.idle[len(c.idle)-1]
	c.idle = c.idle[:len(c.idle)-1]
	return raw
}

func (c *captures) put(raw *rawStream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = append(c.idle, raw)
}

// capturedStream is what a [Stream] has if its work is recorded and not run.
type capturedStream struct {
	recording *recording
	raw       *rawStream
}

func (r *recording) newStream(raw *rawStream) *Stream {
	s := &Stream{gpu: r.gpu, captured: &capturedStream{r, raw}}
	s.driver = driver.Stream{Context: &r.gpu.ctx, Handle: raw.stream, NeedsContext: true}
	s.q.StartCapture(&r.gpu.GPU, &s.driver, r.Graph, track.Event(raw.event))
	return s
}

// checkRuns is for calls that a graph cannot record. It fails if s is a capture's stream, with
// advice on what to do instead. It is safe on nil.
func (s *Stream) checkRuns(instead string) error {
	if s == nil || s.captured == nil {
		return nil
	}
	if s.q.IsGone() {
		return because(ErrClosed, "the stream, whose capture has ended")
	}
	return cannotCapture(instead)
}

func cannotCapture(instead string) error {
	return because(cudadrv.ErrStreamCaptureUnsupported, "a graph cannot capture this: %s", instead)
}

// capturers knows the goroutines that are inside a capture, by the threads that they are locked to.
var capturers struct {
	count   atomic.Int32
	threads sync.Map
}

// enterCapture lists the calling goroutine in capturers, until leave is called.
func enterCapture() (leave func()) {
	runtime.LockOSThread()
	thread := ccall.Thread()
	_, nested := capturers.threads.Swap(thread, nil)
	capturers.count.Add(1)
	return func() {
		if capturers.count.Add(-1); !nested {
			capturers.threads.Delete(thread)
		}
		runtime.UnlockOSThread()
	}
}

// checkOutsideCapture is for transfers and holds. They take no stream, so in a capture one would run at once, and never at a replay.
func checkOutsideCapture(instead string) error {
	if capturers.count.Load() == 0 {
		return nil
	}
	runtime.LockOSThread() // or a capture could begin on this thread between the two steps
	defer runtime.UnlockOSThread()
	if _, inside := capturers.threads.Load(ccall.Thread()); inside {
		return cannotCapture(instead)
	}
	return nil
}

// capture runs record, and returns what it queued. The caller keeps g open for as long as the result lasts.
func (g *gpu) capture(record func(*Stream) error) (result *recording, err error) {
	if record == nil {
		return nil, errNilFunction
	}
	var raw *rawStream
	err = g.ctx.Do(func() (err error) {
		if raw = g.captures.take(); raw == nil {
			if raw, err = g.newRawStream(); err != nil {
				return err
			}
		}
		if err = cudadrv.StreamBeginCapture(raw.stream, cudadrv.StreamCaptureModeRelaxed); err != nil {
			g.captures.put(raw)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	r := newRecording(g)
	s := r.newStream(raw)
	defer enterCapture()()
	defer func() { // this runs after a panic too
		s.q.EndCapture()
		if err = joined(err, r.end(raw)); err != nil || result == nil {
			result, err = nil, joined(err, r.release())
		} else {
			r.Finish(g.Machine)
		}
	}()
	return r, record(s)
}

// end takes the driver's graph, and gives up the stream.
func (r *recording) end(raw *rawStream) error {
	g := r.gpu
	r.destroying.Lock()
	defer r.destroying.Unlock()
	return g.ctx.CleanUp(func() (err error) {
		if r.graph, err = cudadrv.StreamEndCapture(raw.stream); err == nil {
			g.captures.put(raw)
			r.cost, err = r.findCost()
			return err
		}
		if errors.Is(err, cudadrv.ErrStreamCaptureInvalidated) {
			err = fmt.Errorf("foreign work made a call that a capture does not allow, or other code synchronized the whole context: %w", err)
		}
		return joined(err, raw.destroy())
	})
}
