//go:build linux && (amd64 || arm64)

package sim

import (
	"fmt"

	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/ccall"
)

// capture is a stream's capture in progress. The simulator keeps the rules of a capture:
// which calls it refuses, and which spoil it. The graph that comes out cannot be run.
type capture struct {
	mode    cu.StreamCaptureMode
	thread  int
	spoiled bool
}

type captures struct {
	capturing map[*stream]bool
	modes     map[int]cu.StreamCaptureMode // by thread; global if absent
}

type graph struct{ handle uint64 }

func (g *graph) describe() string { return fmt.Sprintf("graph %#x", g.handle) }

func (c *call) captureMode(word uint32) cu.StreamCaptureMode {
	valid(word <= uint32(cu.StreamCaptureModeRelaxed))
	return cu.StreamCaptureMode(word)
}

func (c *call) threadExchangeStreamCaptureMode() {
	mode, thread := c.captureMode(get[uint32](c.a[0])), ccall.Thread()
	put(c.a[0], c.modes[thread])
	c.modes[thread] = mode
}

func (c *call) streamBeginCapture() {
	s, mode := c.anyStream(0), c.captureMode(c.uint(1))
	need(!s.legacy(), cu.ErrStreamCaptureUnsupported)
	need(s.capture == nil, cu.ErrIllegalState)
	s.capture, c.capturing[s] = &capture{mode: mode, thread: ccall.Thread()}, true
}

func (c *call) streamEndCapture() {
	s := c.anyStream(0)
	ended := s.capture
	need(ended != nil, cu.ErrIllegalState)
	s.capture = nil
	delete(c.capturing, s)
	put(c.a[1], uint64(0))
	need(ended.mode == cu.StreamCaptureModeRelaxed || ended.thread == ccall.Thread(), cu.ErrStreamCaptureWrongThread)
	need(!ended.spoiled, cu.ErrStreamCaptureInvalidated)
	g := new(graph)
	g.handle = c.adopt(g)
	put(c.a[1], g.handle)
}

func (c *call) graphDestroy() {
	delete(c.objects, resolve[*graph](c, c.a[0], cu.ErrInvalidValue).handle)
}

func (c *call) streamIsCapturing() {
	status := cu.StreamCaptureStatusNone
	if active := c.anyStream(0).capture; active != nil && active.spoiled {
		status = cu.StreamCaptureStatusInvalidated
	} else if active != nil {
		status = cu.StreamCaptureStatusActive
	}
	put(c.a[1], status)
}

// spoil refuses the call if any capture objects to it, and spoils those that do.
func (c *call) spoil(objects func(*stream) bool) {
	refused := false
	for s := range c.capturing {
		if objects(s) {
			s.capture.spoiled, refused = true, true
		}
	}
	need(!refused, cu.ErrStreamCaptureUnsupported)
}

// checkCaptures refuses a call that is unsafe beside a capture, unless the thread's mode or the capture's allows it.
func (c *call) checkCaptures() {
	if len(c.capturing) == 0 {
		return
	}
	thread := ccall.Thread()
	c.spoil(func(s *stream) bool {
		switch mine, theirs := c.modes[thread], s.capture.mode; {
		case mine == cu.StreamCaptureModeRelaxed || theirs == cu.StreamCaptureModeRelaxed:
			return false
		case s.capture.thread == thread:
			return true
		default:
			return mine == cu.StreamCaptureModeGlobal && theirs == cu.StreamCaptureModeGlobal
		}
	})
}

// captured ends a call that names a capturing stream. Work succeeds, and never runs.
func (c *call) captured(s *stream) {
	switch c.name {
	case "cuStreamQuery", "cuStreamSynchronize":
		c.spoil(func(other *stream) bool { return other == s })
	case "cuMemAllocAsync", "cuMemAllocFromPoolAsync", "cuMemFreeAsync":
		c.explain(cu.ErrNotSupported, "cudatest does not simulate allocation in a capture")
	}
	need(!s.capture.spoiled, cu.ErrStreamCaptureInvalidated)
	if c.name == "cuEventRecord" {
		c.event(0).captured = s.capture
	}
	refuse(cu.Success)
}

// checkCaptured refuses to wait for an event whose last record was captured.
func (e *event) checkCaptured() {
	if e.captured != nil {
		e.captured.spoiled = true
		refuse(cu.ErrCapturedEvent)
	}
}
