package highlevel

import (
	"fmt"

	"github.com/cubind/cubind/highlevel/internal/eventpage"
	"github.com/cubind/cubind/highlevel/internal/sharedevent"
	"github.com/cubind/cubind/highlevel/internal/track"
	"github.com/cubind/cubind/highlevel/internal/undo"
)

// A shareable event has none of CUDA's events behind it, since a wait for one of those never
// ends if the recording process dies. It is a page of shared memory: see package sharedevent.

// newSignal takes over an event's page, and adds the step that closes it. It runs with the context current.
func (g *gpu) newSignal(page *eventpage.Page, steps *undo.List) (*sharedevent.Signal, error) {
	signal, err := sharedevent.New(page, &g.ctx, g.waitsOnMemory)
	if err != nil {
		return nil, err
	}
	g.pages.Store(page, nil)
	steps.Add(func() error {
		signal.Finish()
		g.pages.Delete(page)
		return g.deferred.Add(g.freeOf(eventpage.Size, signal.Release))
	})
	return signal, nil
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
	if err := e.r.gpu.require(e.r.gpu.Can.ShareEvents, "interprocess events"); err != nil {
		return err
	}
	page, file, err := eventpage.New()
	if err != nil {
		return err
	}
	e.pageFile = file
	e.r.Steps.Add(file.Close)
	e.signal, err = e.r.gpu.newSignal(page, &e.r.Steps)
	e.r.Steps.Add(e.r.settleRisks)
	return err
}

func (s *Stream) forSignal() sharedevent.Stream {
	return sharedevent.Stream{Handle: s.driver.Handle, Serial: s.q.Serial(), Direct: s.gpu.waitsOnMemory}
}

// verdictOf returns what tells other processes whether the work before a record is sound.
func verdictOf(doubts track.Doubts) sharedevent.Verdict {
	if doubts.None() {
		return nil
	}
	return func(reached bool) (known, sound bool) {
		known, failure := doubts.Check(reached)
		return known, failure == nil
	}
}

// declareWait declares a wait for the page's latest record. It returns that record
// if the stream must wait on the page for it. The caller has begun s.
func (e *Event) declareWait(s *Stream) (pending eventpage.Record) {
	r := e.signal.Latest()
	if e.signal.Own(r) { // no other process can disturb a wait for the stream's own mark
		own := e.last.get()
		s.q.Follow(own.at)
		s.q.Inherit(own.doubts)
		return eventpage.None
	}
	state := e.signal.State(r)
	if state != eventpage.Reached {
		s.q.UseProbe(&e.r.Resource, func() (ended, confirmed bool, err error) {
			ended = e.signal.State(r) != eventpage.Pending
			confirmed, err = e.queryRecord(r)
			return ended, confirmed, err
		})
	}
	if state != eventpage.Pending {
		return eventpage.None
	}
	return r
}

var errProducerEnded = because(ErrAbandoned, "the process that made it ended before it was reached")

// queryRecord reports whether a record has been reached, and fails if it never will be.
func (e *Event) queryRecord(r eventpage.Record) (done bool, err error) {
	switch state := e.signal.State(r); {
	case state == eventpage.Spoilt:
		return false, because(ErrAbandoned, "in the process that made it, it is %w", ErrSpoilt)
	case state != eventpage.Abandoned:
		return state == eventpage.Reached, nil
	case r.ByExporter():
		return false, fmt.Errorf("%w (%w)", errProducerEnded, ErrNoExporter)
	default:
		return false, errProducerEnded
	}
}

// signalQuery returns the query for a shareable event's latest record, and that record if this process made it.
func (e *Event) signalQuery() (query func() (bool, error), own record) {
	r := e.signal.Latest()
	ask := func() (bool, error) { return e.queryRecord(r) }
	if e.signal.Own(r) { // the stream says more than the page: it also reports a failure of the GPU
		own = e.last.get()
		finished := own.at.Query()
		ask = func() (bool, error) {
			done, err := finished()
			if done && e.r.gpu.crashed.Load() { // a stream that was closed after a crash counts as finished
				return e.queryRecord(r)
			}
			return done, err
		}
	}
	return func() (done bool, err error) {
		err = e.with(func() (err error) {
			done, err = ask()
			return err
		})
		return done, err
	}, own
}
