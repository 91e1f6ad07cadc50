package highlevel

import (
	"errors"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// Graph is work that was recorded once, and can be queued many times for about the cost of two launches.
//
// It keeps none of its buffers, modules or other objects open. Closing, shrinking or restricting one
// of them waits for the replays that are queued, and later launches are refused.
type Graph struct {
	gpu    *gpu
	closer track.Closer

	// mu guards the rest, and the driver's graphs, which only one thread may use at a time.
	mu      sync.Mutex
	current *recording // nil once the graph is closed
	// retired holds the recordings that were replaced, until their replays are over.
	retired []*recording
}

// Capture records the work that record queues on the stream that it is given, and runs none of it.
// That can be launches, copies, fills, host functions, foreign work and the branches of [Stream.Fork].
// Arguments are recorded by value, so put what changes between replays in memory, or call [Graph.Update].
//
// The stream is private, and ends when record returns. Other goroutines carry on meanwhile, and may use the same
// buffers. If record fails or panics, nothing is left behind. A call that cannot be captured fails, and says
// what to use in its place. That includes Upload and Download on record's own goroutine.
func (d *Device) Capture(record func(*Stream) error) (*Graph, error) {
	const op = "capture a graph"
	g, err := d.retain()
	if err != nil {
		return nil, wrap(op, nil, 0, err)
	}
	graph := &Graph{gpu: g}
	defer func() {
		if graph.current == nil {
			_ = g.release() // the caller gets an earlier error, or a panic
		}
	}()
	r, err := g.capture(record)
	if err != nil {
		return nil, wrap(op, g, 0, err)
	}
	if err := r.whileSound(r.instantiate); err != nil {
		return nil, wrap(op, g, 0, joined(err, r.release()))
	}
	graph.current = r
	return graph, nil
}

var errGraphClosed = because(ErrClosed, "the graph")

// Launch queues one replay, and allocates nothing. Its cost does not grow with the number of buffers.
// The replays of one graph never overlap, even on different streams. A replay is ordered against other streams' work as its own work would be.
//
// It fails with [ErrClosed] once anything that the graph uses has been closed. It also fails once any of its
// memory has been shrunk away, and for as long as any lacks a right that the graph needs. Update makes it usable again.
func (g *Graph) Launch(stream *Stream) error {
	const op = "launch a graph"
	if err := stream.checkRuns("call the function that the graph was captured from"); err != nil {
		return wrap(op, g.gpu, 0, err)
	}
	if stream.isNil() {
		return wrap(op, g.gpu, 0, errNilStream)
	}
	for {
		// A launch that will be refused is refused here, so that it does not wait for room first.
		g.mu.Lock()
		r, err := g.current, errGraphClosed
		if r != nil {
			err = r.check()
		}
		g.mu.Unlock()
		var attempt track.Attempt
		for again := err == nil; again; {
			again, err = attempt.Retry(g.tryLaunch(r, stream, &attempt))
		}
		if !errors.Is(err, errReplaced) {
			return wrap(op, g.gpu, 0, err)
		}
	}
}

var errReplaced = errors.New("an Update or a Close came while the launch waited")

// tryLaunch is one try of [track.Queue.Run], with the graph's lock held from the checks to the end.
func (g *Graph) tryLaunch(r *recording, s *Stream, attempt *track.Attempt) (err error) {
	if err := s.q.Begin(r.cost.kind, r.cost.entries); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.current != r {
		err = errReplaced
	} else if err = r.declare(s); err == nil {
		err = s.q.Order(attempt)
	}
	launched := false
	if err == nil {
		launched, err = r.replay(s)
	}
	s.q.End(launched)
	return err
}

// Update captures anew, as [Device.Capture] does, and later launches replay that. Replays that are already
// queued are not affected. If it fails, the graph stays as it was.
//
// If the same kinds of work come in the same order, the graph changes in place, which is
// quicker than making one. Arguments, buffers, kernels and their shapes may all differ.
func (g *Graph) Update(record func(*Stream) error) error {
	const op = "update a graph"
	if g.closer.Started() || !g.gpu.retain() {
		return wrap(op, g.gpu, 0, errGraphClosed)
	}
	defer g.gpu.release() //nolint:errcheck // it is the last reference only if Close ran meanwhile, and Update then fails anyway
	r, err := g.gpu.capture(record)
	if err != nil {
		return wrap(op, g.gpu, 0, err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.current == nil {
		err = errGraphClosed
	} else {
		err = g.releaseFinished()
	}
	if err == nil {
		err = r.whileSound(func() error { return r.takeOver(g.current) })
	}
	if err != nil {
		return wrap(op, g.gpu, 0, joined(err, r.release()))
	}
	// Replays must not overlap, and the driver sees to that only if the graph was changed in place.
	r.Succeed(g.current.Graph)
	g.retired, g.current = append(g.retired, g.current), r
	return nil
}

// releaseFinished releases the retired recordings that no replay needs. It does not wait. The caller holds mu.
func (g *Graph) releaseFinished() (err error) {
	running := false // replays finish in order, so after one that has not, the driver need not be asked
	g.retired = slices.DeleteFunc(g.retired, func(r *recording) bool {
		var room [2]track.Point
		for _, p := range r.Pending(room[:0]) {
			if !running {
				done, _ := p.Ask() // Close reports a failure
				running = !done
			}
			if running {
				return false
			}
		}
		err = joined(err, r.release())
		return true
	})
	return err
}

// WriteDOT writes the graph's work and its order, in the language of Graphviz. The driver writes
// only to files, so the text passes through a temporary one.
func (g *Graph) WriteDOT(w io.Writer) error {
	const op = "write a graph"
	if w == nil {
		return wrap(op, nil, 0, invalid("the writer is nil"))
	}
	text, err := g.dot()
	if err == nil {
		_, err = w.Write(text)
	}
	return wrap(op, g.gpu, 0, err)
}

func (g *Graph) dot() (text []byte, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.current == nil {
		return nil, errGraphClosed
	}
	file, err := os.CreateTemp("", "cubind-*.dot")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close(), os.Remove(file.Name())) }()
	if err := g.current.whileSound(func() error { return cudadrv.GraphDebugDotPrint(g.current.graph, file.Name(), 0) }); err != nil {
		return nil, err
	}
	return os.ReadFile(file.Name())
}

// Close waits for the replays that are queued, and releases the graph and its host functions.
func (g *Graph) Close() error {
	if g == nil {
		return nil
	}
	return wrap("close a graph", g.gpu, 0, g.closer.Run(g.close))
}

func (g *Graph) close(bool) (kept bool, err error) {
	g.mu.Lock()
	if g.current != nil {
		g.retired, g.current = append(g.retired, g.current), nil
	}
	g.mu.Unlock()
	// Nothing else touches the list once there is no current recording.
	for ; len(g.retired) > 0; g.retired = g.retired[1:] {
		over, drainErr := g.retired[0].Drain()
		if !over {
			return true, joined(err, track.KeptBecause(drainErr))
		}
		err = joined(joined(err, drainErr), g.retired[0].release())
	}
	g.retired = nil
	return false, joined(err, g.gpu.release())
}
