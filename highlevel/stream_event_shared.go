package highlevel

import (
	"errors"
	"fmt"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/eventpage"
	"github.com/cubind/cubind/highlevel/internal/undo"
	"github.com/cubind/cubind/internal/ffi"
)

// A shareable event is CUDA's interprocess event and a page of shared memory: see package
// eventpage. Each record goes to both. A wait uses the page, unless somebody may have recorded
// only CUDA's event: an older program, or code that has the handle.

// sharedPage is an event's page, as this process's GPUs see it.
type sharedPage struct {
	*eventpage.Page
	address cudadrv.DevicePtr // 0 if the GPU cannot write and wait there
}

// sharePage registers a page, and adds the step that closes it. It runs with the context current.
func (g *gpu) sharePage(page *eventpage.Page, steps *undo.List) (*sharedPage, error) {
	p, host := &sharedPage{Page: page}, cubind.HostPtr(ffi.Data(page.Bytes()))
	canWait, err := cudadrv.DeviceGetAttribute(cudadrv.DeviceAttributeCanUse64BitStreamMemOps, g.handle())
	usable := err == nil && canWait != 0 && g.Can.Register
	if usable {
		err = cudadrv.MemHostRegister(host, uint64(eventpage.Size), cudadrv.MemHostRegisterPortable|cudadrv.MemHostRegisterDeviceMap)
	}
	if !usable || err != nil {
		steps.Add(page.Close)
		return p, err
	}
	release := func() error { return joined(cudadrv.MemHostUnregister(host), page.Close()) }
	steps.Add(func() error { return g.freeWhenQuiet(deferredFree{size: eventpage.Size, release: release}) })
	p.address, err = cudadrv.MemHostGetDevicePointer(host, 0) // the same on every GPU
	return p, err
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

// record queues the write that signals a record, and publishes it. The caller has begun s.
func (p *sharedPage) record(s *Stream) error {
	if err := s.checkNotCapturing(); errors.Is(err, errCapturing) {
		return nil // a captured record belongs to its graph
	} else if err != nil {
		return err
	}
	r := eventpage.DriverOnly
	if p.address != 0 {
		r = p.Begin(s.serial)
	}
	if r != eventpage.DriverOnly {
		err := s.call(func() error { return cudadrv.StreamWriteValue32(s.handle, p.wordOf(r), r.Number(), 0) })
		if err != nil {
			p.Cancel(r)
			return err
		}
	}
	p.Publish(r)
	return nil
}

// foreignRecord returns the latest record, if it is another process's and the page knows it.
// For this process's own, CUDA's event says more: it also reports a failure of the GPU.
func (p *sharedPage) foreignRecord() (r eventpage.Record, ok bool) {
	if p == nil {
		return r, false
	}
	r = p.Latest()
	return r, r != eventpage.DriverOnly && !p.Own(r)
}

// after makes s wait for the latest record. It reports false if only CUDA's event can do that. The caller has begun s.
func (p *sharedPage) after(s *Stream) (queued bool, err error) {
	if p == nil || p.address == 0 {
		return false, nil
	}
	r := p.Latest()
	if r == eventpage.DriverOnly || s.checkNotCapturing() != nil {
		return false, nil
	}
	if p.State(r) == eventpage.Reached {
		return true, nil
	}
	err = s.call(func() error {
		return cudadrv.StreamWaitValue64(s.handle, p.wordOf(r), uint64(r.Number()), cudadrv.StreamWaitValueGeq)
	})
	if err == nil {
		s.doubt(func() (bool, error) { return p.query(r) })
	}
	return true, err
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
