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
// interprocess events. Records and waits go to CUDA's as well only if something cannot use the
// page: an older program, code that has the handle, a capture, or a GPU that cannot wait on memory.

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
	g.pages.Store(page, nil)
	steps.Add(func() error {
		g.pages.Delete(page)
		return g.freeWhenQuiet(deferredFree{size: eventpage.Size, release: release})
	})
	address, err := cudadrv.MemHostGetDevicePointer(host, 0) // the same on every GPU
	return &sharedPage{page, g, address}, err
}

// noteCrash lets other processes go on, once this one has learnt that the GPU will reach none of its records.
func (g *gpu) noteCrash() {
	g.crashed.Store(true)
	for page := range g.pages.Range {
		page.(*eventpage.Page).AbandonOwn()
	}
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

// pageFor returns the event's page, or nil if a stream must use CUDA's event alone. The caller has begun s.
func (e *Event) pageFor(s *Stream) (*sharedPage, error) {
	if e.page == nil {
		return nil, nil
	}
	err := s.checkNotCapturing()
	if errors.Is(err, errCapturing) || err == nil && !s.gpu.waitsOnMemory {
		e.expose()
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return e.page, nil
}

// recordInPage queues the write that signals a record, and publishes it. It reports whether
// CUDA's event must be recorded too. The caller has begun s, and p is from pageFor.
func (e *Event) recordInPage(s *Stream, p *sharedPage) (driverToo bool, err error) {
	if p == nil {
		if e.page != nil {
			e.page.Publish(eventpage.DriverOnly)
		}
		return true, nil
	}
	r := p.Begin(s.serial)
	if r != eventpage.DriverOnly {
		err := s.call(func() error { return cudadrv.StreamWriteValue32(s.handle, p.wordOf(r), r.Number(), 0) })
		if err != nil {
			p.Cancel(r)
			return false, err
		}
	}
	return p.Publish(r), nil
}

// waitInPage makes s wait for the page's latest record, and reports whether it must wait for
// CUDA's event too. The caller has begun s.
func (e *Event) waitInPage(s *Stream) (driverToo bool, err error) {
	p, err := e.pageFor(s)
	if p == nil {
		return err == nil, err
	}
	r, driverToo := p.Latest()
	state := p.State(r)
	switch {
	case p.Own(r): // no other process can disturb a wait for the stream's own mark
		err = s.follow(e.last.get())
		return driverToo && err == nil, err
	case state == eventpage.Reached:
		return driverToo, nil
	}
	err = s.call(func() error {
		return cudadrv.StreamWaitValue64(s.handle, p.wordOf(r), uint64(r.Number()), cudadrv.StreamWaitValueGeq)
	})
	if err != nil {
		return false, err
	}
	s.checkLater(func() (bool, error) { return p.query(r) })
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

// hostWait is what the host must wait for, to have waited for an event's latest record.
type hostWait struct {
	page   poll.Query // nil if the event has no page
	driver bool       // CUDA's event too
	own    point      // this process's last record, unless the page knows of a later one
}

func (e *Event) latest() hostWait {
	w := hostWait{driver: true, own: e.last.get()}
	if e.page == nil {
		return w
	}
	r, driverToo := e.page.Latest()
	ask := func() (bool, error) { return e.page.query(r) }
	if e.page.Own(r) { // the stream says more than the page: it also reports a failure of the GPU
		w.own = e.last.get()
		stream := &waiter{point: w.own, cautious: true}
		ask = func() (bool, error) {
			done, err := stream.finished()
			if done && e.page.gpu.crashed.Load() { // a stream that was closed after a crash counts as finished
				return e.page.query(r)
			}
			return done, err
		}
	} else if !driverToo {
		w.own = point{}
	}
	w.driver, w.page = driverToo, func() (done bool, err error) {
		err = e.with(func() (err error) {
			done, err = ask()
			return err
		})
		return done, err
	}
	return w
}

// bridge is the stream on which catchUp waits for the page and then records CUDA's event. Few events ever need one.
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
		return s.enqueueEntries(delay, e.entries(), "bring an event up to date", 0, func() error {
			if _, err := e.waitInPage(s); err != nil {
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
		_ = poll.Until(context.Background(), e.latest().page) // the event's next use reports the same failure
	}
}

// admitOld puts CUDA's event in use for an importer that knows nothing of the page, until leave is called.
func (e *Event) admitOld() (leave func(), err error) {
	dismiss := e.page.AdmitOld()
	if err := e.catchUp(); err != nil {
		dismiss()
		return nil, err
	}
	// The importer may have died with a record unreached, which the page knows nothing of. To
	// stop asking CUDA's event then would be to report that record as reached.
	return func() {
		if done, _ := e.query(); done {
			dismiss()
			return
		}
		go func() {
			_ = poll.Until(context.Background(), e.query) // after a failure nobody waits for the event
			dismiss()
		}()
	}, nil
}
