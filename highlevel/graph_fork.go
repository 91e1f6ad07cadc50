package highlevel

import (
	"github.com/cubind/cubind/cudadrv"
)

// maxBranches is far more than a GPU runs at once. Each takes a stream of the driver's.
const maxBranches = 256

// Fork queues up to 256 branches of work that do not depend on each other. It calls each function in turn with a stream,
// which ends when the function returns. All branches come after the work so far, and later work comes after all of them.
//
// In a capture, the graph's replays run the branches at the same time. On any other stream they get
// that stream itself, and so run in turn. One function can therefore serve with a graph and without.
func (s *Stream) Fork(branches ...func(*Stream) error) error {
	const op = "fork"
	for i, branch := range branches {
		if branch == nil || i == maxBranches {
			return wrap(op, s.gpu, 0, invalid("branch %d is nil, or one more than the limit of %d", i, maxBranches))
		}
	}
	if s.captured != nil {
		return s.forkCaptured(branches)
	}
	err := s.enqueue(bookkeeping, op, 0, func() error { return nil }) // it fails if the stream is closed
	for i := 0; i < len(branches) && err == nil; i++ {
		err = branches[i](s)
	}
	return err
}

func (s *Stream) forkCaptured(branches []func(*Stream) error) (err error) {
	c := s.captured
	var started []*Stream
	defer func() { err = joined(err, s.join(started)) }() // after a panic too
	err = s.enqueue(delay, "fork", 0, func() error {
		for i := range branches {
			raw, err := c.raw.branch(s.gpu, i)
			if err == nil {
				err = s.orderStreams(c.raw, raw)
			}
			if err != nil {
				return err
			}
			started = append(started, c.recording.newStream(raw))
			s.closed = true // until the join, so that a branch cannot queue work on it by mistake
		}
		return nil
	})
	for i := 0; i < len(branches) && err == nil; i++ {
		err = branches[i](started[i])
		started[i].endCaptured()
	}
	return err
}

// join ends a Fork's branches, and opens their stream for work again.
func (s *Stream) join(branches []*Stream) (err error) {
	for _, branch := range branches {
		branch.endCaptured()
	}
	s.lock()
	defer s.mu.Unlock()
	for i := 0; i < len(branches) && !s.captured.ended.Load(); i++ {
		s.closed = false
		err = joined(err, s.orderStreams(branches[i].captured.raw, s.captured.raw))
	}
	return wrap("join", s.gpu, 0, err)
}

// whyClosed says why a stream takes no work.
func (s *Stream) whyClosed() error {
	if s.captured != nil && !s.captured.ended.Load() {
		return invalid("the stream is in a Fork: use the stream that the branch was given")
	}
	return because(ErrClosed, "the stream")
}

// branch returns the stream for a Fork's branch, and makes it if need be. They are asked for in order.
func (raw *rawStream) branch(g *gpu, i int) (*rawStream, error) {
	if i < len(raw.branches) {
		return raw.branches[i], nil
	}
	err := g.ctx.Do(func() error {
		added, err := g.newRawStream()
		if err == nil {
			raw.branches = append(raw.branches, added)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return raw.branches[i], nil
}

// orderStreams makes later work on one stream come after all that another has so far.
func (s *Stream) orderStreams(earlier, later *rawStream) error {
	return s.call(func() error {
		if err := cudadrv.EventRecord(earlier.event, earlier.stream); err != nil {
			return err
		}
		return cudadrv.StreamWaitEvent(later.stream, earlier.event, 0)
	})
}
