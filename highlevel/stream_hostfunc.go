package highlevel

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// Call queues a Go function. Later work on the stream, and the GPU's other host
// functions, wait until it returns, so keep it short. It must not use CUDA. Its
// error or panic does not stop the stream; the next Wait or Close reports the first.
//
// List the memory that fn uses, and it is not released before fn has run. In a capture, fn runs at
// each replay, and the stream that the graph was launched on reports its failure.
func (s *Stream) Call(fn func() error, uses ...Memory) error {
	return s.enqueue(track.Delay, "queue a host function", 0, func() error {
		if fn == nil {
			return errNilFunction
		}
		for _, memory := range uses {
			if err := s.useRegion(regionOf(memory), unknown); err != nil {
				return err
			}
			s.q.MarkSoon() // so that a wait for the memory is not one for later work
		}
		run := func() { s.run(fn) }
		if s.captured != nil {
			run = s.captured.recording.addHostFunc(fn)
		}
		return s.gpu.ctx.Do(func() error { return cudadrv.LaunchHostFunc(s.driver.Handle, run) })
	})
}

func (s *Stream) run(fn func() error) {
	err := errGoexit
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
		if err != nil {
			s.q.HostFailed(fmt.Errorf("a host function failed: %w", err))
		}
	}()
	err = fn()
}

var errGoexit = errors.New("it called runtime.Goexit")
