package highlevel

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/eventpage"
	"github.com/cubind/cubind/highlevel/internal/poll"
	"github.com/cubind/cubind/highlevel/internal/undo"
	"github.com/cubind/cubind/internal/ffi"
)

// A shareable event is a page of shared memory, as package eventpage describes, and one of CUDA's
// interprocess events. CUDA's is used as well only while somebody needs it who knows nothing
// of the page: an older program, code that has the handle, or a GPU that cannot wait on memory.

// sharedPage is an event's page, as this process's GPUs see it.
type sharedPage struct {
	*eventpage.Page
	gpu     *gpu // it registered the page, and CUDA's event is in its context
	address cudadrv.DevicePtr
}

// sharePage registers a page, and adds the step that closes it. It runs with the context current.
func (g *gpu) sharePage(page *eventpage.Page, steps *undo.List) (*sharedPage, error) {
	host := cubind.HostPtr(ffi.Data(page.Bytes()))
	if err := cudadrv.MemHostRegister(host, uint64(eventpage.Size), cudadrv.MemHostRegisterPortable|cudadrv.MemHostRegisterDeviceMap); err != nil {
		return nil, joined(err, page.Close())
	}
	release := func() error { return joined(cudadrv.MemHostUnregister(host), page.Close()) }
	steps.Add(func() error { return g.freeWhenQuiet(deferredFree{size: eventpage.Size, release: release}) })
	address, err := cudadrv.MemHostGetDevicePointer(host, 0) // the same on every GPU
	return &sharedPage{page, g, address}, err
}

// makePage gives a new shareable event its page. It runs with the context current.
func (e *Event) makePage() error {
	page, file, err := eventpage.New()
	if err != nil {
		return err
	}
	e.pageFile = file
	e.steps().Add(file.Close)
	e.page, err = e.gpu.sharePage(page, e.steps())
	return err
}

func (p *sharedPage) wordOf(r eventpage.Record) cudadrv.DevicePtr {
	return p.address + cudadrv.DevicePtr(r.Offset())
}

// record queues the write that signals a record, and publishes it. It reports whether CUDA's event
// must be recorded too. The caller has begun s, and p may be nil.
func (p *sharedPage) record(s *Stream) (driverToo bool, err error) {
	if p == nil {
		return true, nil
	}
	if err := s.checkNotCapturing(); errors.Is(err, errCapturing) {
		return true, nil // a captured record belongs to its graph
	} else if err != nil {
		return false, err
	}
	r := eventpage.DriverOnly
	if s.gpu.waitsOnMemory {
		r = p.Begin(s.serial)
	}
	if r != eventpage.DriverOnly {
		err := s.call(func() error { return cudadrv.StreamWriteValue32(s.handle, p.wordOf(r), r.Number(), 0) })
		if err != nil {
			p.Cancel(r)
			return false, err
		}
	}
	return p.Publish(r), nil
}

// after makes s wait for the latest record, and reports whether it must wait for CUDA's event too.
// The caller has begun s, and p may be nil.
func (p *sharedPage) after(s *Stream) (driverToo bool, err error) {
	if p == nil || !s.gpu.waitsOnMemory {
		return true, nil
	}
	if err := s.checkNotCapturing(); errors.Is(err, errCapturing) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	r, driverToo := p.Latest()
	state := p.State(r)
	if state == eventpage.Reached {
		return driverToo, nil
	}
	err = s.call(func() error {
		return cudadrv.StreamWaitValue64(s.handle, p.wordOf(r), uint64(r.Number()), cudadrv.StreamWaitValueGeq)
	})
	if err != nil {
		return false, err
	}
	s.doubt(func() (bool, error) { return p.query(r) })
	return driverToo && state != eventpage.Abandoned, nil
}

// query reports whether a record has been reached, and fails if it never will be.
func (p *sharedPage) query(r eventpage.Record) (done bool, err error) {
	switch state := p.State(r); {
	case state != eventpage.Abandoned:
		return state == eventpage.Reached, nil
	case r.ByExporter():
		return false, fmt.Errorf("%w (%w)", ErrAbandoned, ErrNoExporter)
	default:
		return false, ErrAbandoned
	}
}

// pageQuery returns the query for the page's latest record, and reports whether a wait
// must be for CUDA's event too. The event must have a page.
func (e *Event) pageQuery() (query poll.Query, driverToo bool) {
	r, driverToo := e.page.Latest()
	ask := func() (bool, error) { return e.page.query(r) }
	if e.page.Own(r) { // the stream says more than the page: it also reports a failure of the GPU
		ask = (&waiter{point: e.last.get(), cautious: true}).finished
	}
	return func() (done bool, err error) {
		err = e.with(func() (err error) {
			done, err = ask()
			return err
		})
		return done, err
	}, driverToo
}

// bridge is a stream of an event's own, made when it is first needed.
type bridge struct {
	mu     sync.Mutex
	stream *Stream
}

// catchUp makes CUDA's event follow a record that only the page has, and that has not been reached.
// It comes after the page has been told that CUDA's event is in use.
func (e *Event) catchUp() error {
	return e.with(func() (err error) {
		if r, _ := e.page.Latest(); e.page.State(r) != eventpage.Pending {
			return nil
		}
		e.bridge.mu.Lock()
		defer e.bridge.mu.Unlock()
		if e.bridge.stream == nil {
			if e.bridge.stream, err = e.page.gpu.shared.NewStream(); err != nil {
				return err
			}
			e.steps().Add(e.bridge.stream.Close) // the hold keeps the steps from running meanwhile
		}
		s := e.bridge.stream
		return s.enqueueTaking(2, delay, "bring an event up to date", func() error {
			if _, err := e.page.after(s); err != nil {
				return err
			}
			return s.call(func() error { return cudadrv.EventRecord(e.handle, s.handle) })
		})
	})
}

// expose hands the event over to code that knows only CUDA's. If that cannot be made to follow
// the latest record, expose waits for that record instead.
func (e *Event) expose() {
	defer e.last.exposed.Store(true)
	if e.page == nil || e.last.exposed.Load() {
		return
	}
	e.page.Expose()
	if e.catchUp() != nil {
		query, _ := e.pageQuery()
		_ = poll.Until(context.Background(), query) // the event's next use reports the same failure
	}
}
