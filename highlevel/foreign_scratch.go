package highlevel

import (
	"math/bits"
	"sync"

	"github.com/cubind/cubind/highlevel/internal/track"
)

// Scratch returns size bytes of GPU memory that belong to the stream, aligned to 256, for a library's
// workspace. All work on the stream shares them, so they keep nothing from one call of
// [Stream.Enqueue] to the next. Work on other streams must not use them.
//
// The memory is allocated when it is first asked for, and freed with the stream. On a capture's
// stream it belongs to the graph, so replays can run beside any other work. While other code
// captures the stream, Scratch fails, because that graph could outlive the memory.
func (s *Stream) Scratch(size int) (View[byte], error) {
	const op = "get scratch memory"
	memory := &s.scratch
	if s.captured != nil {
		if memory = s.capturedScratch(); memory == nil {
			return View[byte]{}, wrap(op, s.gpu, size, errScratchClosed)
		}
	} else if s.q.Exposed() {
		if capturing, _ := s.Capturing(); capturing { // the work itself reports any other failure
			return View[byte]{}, wrap(op, s.gpu, size, cannotCapture("work that needs scratch memory must be captured by Device.Capture"))
		}
	}
	view, err := memory.get(s.Device(), size)
	return view, wrap(op, s.gpu, size, err)
}

var errScratchClosed = because(ErrClosed, "the stream")

// scratch is a stream's workspace. Queued work may use a buffer that has been outgrown, so all are
// kept. Their sizes are powers of two, so together they are less than twice the last.
type scratch struct {
	mu      sync.Mutex
	buffers []*Buffer[byte]
	closed  bool
}

func (m *scratch) get(dev *Device, size int) (View[byte], error) {
	const smallest, largest = 64 << 10, 1 << 40
	if size < 0 || int64(size) > largest {
		return View[byte]{}, invalid("the size is not from 0 to 1 TiB")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return View[byte]{}, errScratchClosed
	}
	if len(m.buffers) == 0 || m.buffers[len(m.buffers)-1].Len() < size {
		buffer, err := allocScratch(dev, 1<<bits.Len(uint(max(size, smallest)-1)))
		if err != nil {
			return View[byte]{}, err
		}
		m.buffers = append(m.buffers, buffer)
	}
	return m.buffers[len(m.buffers)-1].Slice(0, size), nil
}

// allocScratch is [Alloc] for memory that keeps nothing, and so is neither zeroed nor ever spoilt.
func allocScratch(dev *Device, size int) (*Buffer[byte], error) {
	return newBuffer[byte]("allocate", dev, KindDevice, size, func(r *region) (err error) {
		if r.ptr, err = r.a.allocDevice(size); err == nil {
			r.own(track.Point{}).Exempt()
		}
		return err
	})
}

func (m *scratch) close() (err error) {
	m.mu.Lock()
	buffers := m.buffers
	m.buffers, m.closed = nil, true
	m.mu.Unlock()
	for _, buffer := range buffers {
		err = joined(err, buffer.Close())
	}
	return err
}

// capturedScratch returns a captured stream's scratch memory, or nil once the capture has ended. Branches
// that have the same stream of the driver's run in turn, so they share it.
func (s *Stream) capturedScratch() *scratch {
	c, r := s.captured, s.captured.recording
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.q.IsGone() {
		return nil
	}
	if r.scratch == nil {
		r.scratch = map[*rawStream]*scratch{}
	}
	if r.scratch[c.raw] == nil {
		r.scratch[c.raw] = new(scratch)
	}
	return r.scratch[c.raw]
}
