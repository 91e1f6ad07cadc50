package highlevel

import "github.com/cubind/cubind/highlevel/internal/track"

// Call queues a Go function. Later work on the stream, and the GPU's other host
// functions, wait until it returns, so keep it short. It must not use CUDA.
//
// List the memory that fn uses. That is ordered against other streams' work, and is not released before fn has
// run. It counts as read and written, unless it is given by [Reads] or [Overwrites]. If what fn reads is spoilt, fn is skipped.
//
// An error or a panic does not stop the stream. It spoils what fn and the later work write, until a Wait
// has reported it. In a capture, fn runs at each replay, as work of the stream that the graph was launched on.
func (s *Stream) Call(fn func() error, uses ...Memory) error {
	var host *track.HostFunc
	return s.enqueue(track.Delay, 0, "queue a host function", 0, func() error {
		if fn == nil {
			return errNilFunction
		}
		for _, memory := range uses {
			u := useOf(memory)
			if u.plain && u.r.check() == nil && u.r.a.readOnly { // the host has no address for it
				u = Reads(memory)
			} else if u.effect == track.Changes {
				u.effect = track.Updates
			}
			if err := s.declare(&u); err != nil {
				return err
			}
		}
		host = s.q.UseHostFunc(fn)
		return nil
	}, func() error {
		if len(uses) > 0 {
			s.q.MarkSoon() // so that a wait for the memory is not one for later work
		}
		return s.driver.HostFunc(host.Run)
	})
}
