package highlevel

import "github.com/cubind/cubind/highlevel/internal/track"

// maxBranches is far more than a GPU runs at once. Each takes a stream of the driver's.
const maxBranches = 256

// Fork queues up to 256 branches of work. It calls each function in turn with a stream,
// which ends when the function returns. All branches come after the work so far, and later work comes after all of them.
//
// In a capture, the graph's replays run the branches at the same time. Work that has bytes in common with an
// earlier branch, which either writes, waits for that branch. On any other stream the branches get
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
	err := s.enqueue(track.Bookkeeping, 0, op, 0, nothing, nothing) // it fails if the stream is closed
	for i := 0; i < len(branches) && err == nil; i++ {
		err = branches[i](s)
	}
	return err
}

func (s *Stream) forkCaptured(branches []func(*Stream) error) (err error) {
	var streams []*Stream
	queues, err := s.q.Fork(len(branches), func(i int) (*track.Queue, error) {
		raw, err := s.captured.raw.branch(s.gpu, i)
		if err != nil {
			return nil, err
		}
		streams = append(streams, s.captured.recording.newStream(raw))
		return &streams[i].q, nil
	})
	defer func() { err = joined(err, wrap("join", s.gpu, 0, s.q.Join(queues))) }() // after a panic too
	err = wrap("fork", s.gpu, 0, err)
	for i := 0; i < len(branches) && err == nil; i++ {
		err = branches[i](streams[i])
		queues[i].EndCapture()
	}
	return err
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
