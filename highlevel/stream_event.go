package highlevel

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/eventpage"
	"github.com/cubind/cubind/highlevel/internal/poll"
	"github.com/cubind/cubind/highlevel/internal/sharedevent"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// Event marks a point in a stream, which the host or other streams can wait for.
// One that was never recorded counts as reached.
type Event struct {
	r        resource
	closer   track.Closer
	handle   cudadrv.Event // 0 for a shareable event
	last     *lastRecord
	signal   *sharedevent.Signal // of a shareable event
	pageFile *os.File            // of the page, if this process made it
	options  EventOptions
	revoked  <-chan struct{} // nil unless it is imported
}

// lastRecord is where this process last recorded an event. The driver can be asked only
// about an event's latest record, so a wait that a newer record overtakes turns to this point.
type lastRecord struct {
	mu sync.Mutex
	record
	// exposed is true once other code has the event's handle, and so may record it too.
	exposed atomic.Bool
}

// record is a point in a stream, and what the work before it can fail with.
type record struct {
	at     track.Point
	doubts track.Doubts
}

func (r *lastRecord) get() record {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.record
}

func (r *lastRecord) swap(next record) (before record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before, r.record = r.record, next
	return before
}

// EventOptions adjusts [Device.NewEvent]. CUDA allows at most one of the two.
type EventOptions struct {
	Timing    bool // for [Event.Since]
	Shareable bool // for [Exporter.ExportEvent]
}

// NewEvent makes an event.
func (d *Device) NewEvent(options EventOptions) (*Event, error) {
	e := &Event{options: options, last: new(lastRecord)}
	err := e.r.open(d, func() (err error) {
		flags := cudadrv.EventDisableTiming
		switch {
		case options.Timing && options.Shareable:
			return invalid("an event cannot both keep time and be shareable")
		case options.Timing:
			flags = cudadrv.EventDefault
		case options.Shareable:
			return e.makePage()
		}
		if e.handle, err = cudadrv.EventCreate(flags); err != nil {
			return err
		}
		e.r.onRelease(func() error { return cudadrv.EventDestroy(e.handle) })
		return nil
	})
	if err != nil {
		return nil, wrap("create an event", e.r.gpu, 0, err)
	}
	return e, nil
}

// Handle returns the driver's event, or 0 for a shareable one, which has none.
func (e *Event) Handle() cudadrv.Event {
	e.last.exposed.Store(true)
	return e.handle
}

// Revoked is [Imported.Revoked] for an imported event. For any other it returns nil.
func (e *Event) Revoked() <-chan struct{} {
	return e.revoked
}

// Close destroys the event. Streams that wait for it still do. For a shareable
// event, it first waits for the queued work that records it or waits for it.
func (e *Event) Close() error {
	if e == nil || e.r.gpu == nil {
		return nil
	}
	return wrap("close an event", e.r.gpu, 0, e.closer.Run(func(bool) (bool, error) {
		defer sharedevent.Flush()
		return e.r.Close()
	}))
}

func (e *Event) with(fn func() error) error {
	if e == nil || e.r.gpu == nil {
		return invalid("the event is nil")
	}
	return e.r.WhileHeld(fn)
}

// declareEvent checks an event for the work being queued. The driver keeps a local
// event for as long as work needs it, but nothing keeps the page of a shareable one.
func (s *Stream) declareEvent(e *Event) error {
	if err := s.checkRuns("make branches with Fork, and use events before or after the graph's Launch"); err != nil {
		return err
	}
	if err := e.checkOpen(); err != nil || !e.options.Shareable {
		return err
	}
	if err := s.driver.CheckNotCapturing(); err != nil {
		return err
	}
	return s.q.Use(track.Use{Resource: &e.r.Resource, Effect: track.Keeps})
}

// entries returns the most of a stream's queue that a record of the event takes, or a wait for it.
func (e *Event) entries() uint64 {
	if e == nil || !e.options.Shareable {
		return 0
	}
	return 2 // it takes one, but a delay's entries are counted only if there are several
}

// Record sets the event to the point after the work queued so far. The event
// must be of the stream's GPU.
func (s *Stream) Record(event *Event) error {
	return s.enqueue(track.Bookkeeping, event.entries(), "record an event", 0, func() error {
		err := s.declareEvent(event)
		if err == nil && event.r.gpu != s.gpu {
			return invalid("the event belongs to GPU %d", event.r.gpu.Ordinal)
		}
		return err
	}, func() error {
		return event.with(func() error {
			here := record{s.q.Here(), s.q.Doubts()}
			before := event.last.swap(here)
			err := s.driver.Call(func() error {
				if event.signal != nil {
					return event.signal.Record(s.forSignal(), verdictOf(here.doubts))
				}
				return cudadrv.EventRecord(event.handle, s.driver.Handle)
			})
			if err != nil {
				event.last.swap(before)
				return err
			}
			// The user's event may be recorded again, or closed. This mark stays.
			return s.q.Mark()
		})
	})
}

// After makes later work on the stream wait for the point that the event marks
// now. The event may be of any GPU. The host does not wait.
//
// Work on the same bytes in this process needs no event. Use one for other processes, and for what work has not declared.
//
// If work before the record fails, this stream's later work is behind that failure too. If another
// process made the record, and ends before it is reached, the stream goes on: the wait has failed, with [ErrAbandoned].
func (s *Stream) After(event *Event) error {
	var own record
	var remote eventpage.Record
	return s.enqueue(track.Delay, event.entries(), "wait for an event", 0, func() error {
		if err := s.declareEvent(event); err != nil {
			return err
		}
		if event.signal != nil {
			remote = event.declareWait(s)
		} else {
			own = event.last.get()
			s.q.Inherit(own.doubts)
		}
		return nil
	}, func() error {
		switch {
		case remote != eventpage.None:
			return s.driver.Call(func() error { return event.signal.Wait(s.forSignal(), remote) })
		case event.signal != nil:
			return nil
		}
		defer s.q.Waited(own.at)
		return event.with(func() error { return s.driver.WaitEvent(track.Event(event.handle)) })
	})
}

func (e *Event) query() (done bool, err error) {
	err = e.with(func() (err error) {
		done, err = e.r.gpu.ctx.EventDone(e.handle)
		return err
	})
	return done, err
}

func (e *Event) wrap(op string, err error) error {
	if e == nil {
		return wrap(op, nil, 0, err)
	}
	return wrap(op, e.r.gpu, 0, err)
}

// Done reports whether the event has been reached. It fails as [Event.Wait] does.
func (e *Event) Done() (bool, error) {
	done, err := e.done()
	return done && err == nil, e.wrap("query an event", err)
}

func (e *Event) done() (done bool, err error) {
	if err := e.checkOpen(); err != nil {
		return false, err
	}
	query, own := e.query, e.last.get()
	if e.signal != nil {
		query, own = e.signalQuery()
	}
	if done, err = query(); !done || err != nil {
		return false, err
	}
	done, failure := own.doubts.Check(true)
	sharedevent.Flush()
	return done, spoilt("the work before it is", failure)
}

func (e *Event) checkOpen() error { return e.with(func() error { return nil }) }

// Wait waits until the event is reached, or ctx ends. It waits for the record that is the
// latest when it is called, even if the event is recorded again meanwhile. Records through
// the handle are the exception: it then waits until the latest is reached.
//
// If work before the record has failed, every Wait for it fails with [ErrSpoilt]. If another process made
// the record, that error matches [ErrAbandoned] too. So does the one for a process that ends before its record is reached.
func (e *Event) Wait(ctx context.Context) error {
	return e.wrap("wait for an event", e.wait(ctx))
}

func (e *Event) wait(ctx context.Context) (err error) {
	if err := joined(ctx.Err(), e.checkOpen()); err != nil {
		return err
	}
	own := e.last.get()
	if e.signal != nil {
		var query poll.Query
		query, own = e.signalQuery()
		err = poll.Until(ctx, query)
	} else {
		err = e.awaitDriver(ctx, own.at)
	}
	if err != nil || own.at.Queue() == nil {
		return err
	}
	failure, err := own.doubts.Await(ctx)
	sharedevent.Flush()
	return errors.Join(own.at.Queue().Synchronize(), err, spoilt("the work before it is", failure))
}

// awaitDriver waits for CUDA's event, which this process last recorded at a point. The driver
// answers only for the latest record. So if this process records again, the wait turns to that
// point. If somebody else does, there is nothing to turn to, and it goes on asking the driver.
func (e *Event) awaitDriver(ctx context.Context, last track.Point) error {
	reached, foreign := last.Query(), false
	return poll.Until(ctx, func() (done bool, err error) {
		passed := false
		if !foreign && e.last.exposed.Load() {
			passed, _ = reached() // the event's own query reports any failure that matters
		}
		if done, err = e.query(); err != nil || foreign {
			return done, err
		}
		if e.last.get().at != last {
			return reached()
		}
		foreign = passed && !done // our record has been reached, so the event has a later one of somebody else's
		return done, nil
	})
}

// Since returns the GPU's time from start to e. Both must keep time and have been reached.
func (e *Event) Since(start *Event) (time.Duration, error) {
	var milliseconds float32
	measure := func() (err error) {
		if !e.options.Timing || !start.options.Timing || e.r.gpu != start.r.gpu {
			return invalid("both events must be of one GPU, and made with EventOptions.Timing")
		}
		elapsed := cudadrv.EventElapsedTime
		if e.r.gpu.version < 12080 {
			elapsed = cudadrv.EventElapsedTimeV1
		}
		return e.r.gpu.ctx.Do(func() (err error) {
			milliseconds, err = elapsed(start.handle, e.handle)
			return err
		})
	}
	err := e.with(func() error { return start.with(measure) })
	return time.Duration(float64(milliseconds) * float64(time.Millisecond)), e.wrap("time two events", err)
}
