package track

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/highlevel/internal/errs"
)

// Event is one of the driver's events.
type Event uint64

// Driver is one of the driver's streams. Its methods may be called from any goroutine.
type Driver interface {
	NewEvent() (Event, error)
	DestroyEvent(Event) error
	// Record, WaitEvent and HostFunc queue work on the stream, so they can block.
	Record(Event) error
	WaitEvent(Event) error
	HostFunc(func()) error
	// EventDone never blocks. Idle blocks while another thread is blocked on the stream.
	EventDone(Event) (bool, error)
	Idle() (bool, error)
	SynchronizeEvent(Event) error
	Synchronize() error
	// CheckNotCapturing precedes any query of the stream and any mark. It fails with [errs.ErrCapturing] during a capture.
	CheckNotCapturing() error
	// Stopped reports whether a failed wait proves that the work will never run again.
	Stopped(error) bool
}

// Machine is what the GPUs of one loaded driver share.
type Machine struct {
	pauses   atomic.Int32 // counts the calls of [GPU.Pause] that are in force
	orphans  atomic.Int32 // counts those of all its memories
	failures failures
	barriers barriers
	foreign  foreignMemories
}

// GPU is what the queues of one GPU share.
type GPU struct {
	Machine *Machine
	Index   int // its ordinal
	// Printers counts the loaded modules whose kernels may call printf.
	Printers atomic.Int32
	active   activeQueues
}

// Queue is what is known of one stream's work.
type Queue struct {
	// The fields that every launch touches come first, and fill few cache lines.
	gpu     *GPU
	machine *Machine
	driver  Driver
	capture *capture // nil unless the work is recorded in a [Graph], and not run

	// mu is held while work is queued, which can block in the driver. So a call
	// that takes a context only ever tries it. It guards the fields up to progress.
	mu     sync.Mutex
	closed bool
	// markDue asks for a mark before the next work that takes the GPU any time. It follows
	// work that others are likely to wait for, and beside which a mark is cheap.
	markDue bool
	// entries counts the launches, copies and fills so far. At checkAt it is time for another
	// mark, or for a look at the queue's room. markedAt was its value at the latest mark.
	entries, checkAt, markedAt uint64
	work                       work
	recent                     recentUses
	// followed has the points on other queues that the stream has waited for.
	followed latestPoints
	obsolete []rangeKey // scratch
	progress
	queueDoubts
	queueBarriers

	user // its serial is the order in which queues are locked
	// brief is true if its work waits for nothing, and so is over in a moment.
	brief bool
	// stopped is true if it was closed after its GPU had failed.
	stopped atomic.Bool
	// contenders counts the goroutines that are waiting for mu. Polling gives way to them.
	contenders atomic.Int32
	// exposed is true once other code has the stream's handle, and so may queue work at any time.
	exposed atomic.Bool
	// caughtUp is a time from poll.Now. All that was queued before it has finished.
	caughtUp atomic.Int64
	// replayEnds is a time from poll.Now, by which a graph that was launched may be done. A wait spins until then.
	replayEnds atomic.Int64
	listed     atomic.Bool // it is among its GPU's active queues
	// strayFailure is that of a host function which ran in a graph that other code had captured.
	strayFailure atomic.Pointer[error]
}

var serials atomic.Uint64

func (q *Queue) attach(gpu *GPU, driver Driver) {
	q.gpu, q.machine, q.driver = gpu, gpu.Machine, driver
	q.user = user{serial: serials.Add(1), queue: q}
	q.batch.Store(1)
}

// Brief says that the work of a new queue will never wait for anything.
func (q *Queue) Brief() { q.brief = true }

// IsBrief reports whether the point, which is not the zero value, is on such a queue.
func (p Point) IsBrief() bool { return p.queue.brief }

// Serial returns a number, from 1, that no other queue has.
func (q *Queue) Serial() uint64 { return q.serial }

// Here returns the point after the work that is being queued. The caller has begun q.
func (q *Queue) Here() Point { return Point{q, q.batch.Load()} }

// Queue returns the point's queue, or nil for the zero value.
func (p Point) Queue() *Queue { return p.queue }

// Expose notes that other code has the stream's handle.
func (q *Queue) Expose() {
	if !q.exposed.Load() && q.capture == nil {
		q.exposed.Store(true)
		q.gpu.active.add(q)
	}
}

// Exposed reports whether Expose has been called.
func (q *Queue) Exposed() bool { return q.exposed.Load() }

// MayPrint notes that the queue has work from other code, whose kernels may call printf.
func (q *Queue) MayPrint() {
	if !q.foreign.Load() { // a load costs less than a store
		q.foreign.Store(true)
	}
}

// MarkSoon asks for a mark between the work being queued and the next that takes any time. The caller has begun q.
func (q *Queue) MarkSoon() { q.markDue = true }

// NoteFree notes that the work being queued frees pool memory. The caller has begun q.
func (q *Queue) NoteFree() {
	if batch := q.batch.Load(); q.freed.Load() != batch {
		q.freed.Store(batch)
	}
}

var errQueueClosed = errs.Because(errs.ErrClosed, "the stream")

// Capturing reports whether the queue's work is being captured, by this package or by other code.
func (q *Queue) Capturing() (bool, error) {
	if q.capture != nil && !q.IsGone() {
		return true, nil
	}
	m := q.lendReachedMark() // the stream lasts as long as a mark is out
	if m == nil {
		return false, errQueueClosed
	}
	defer m.giveBack()
	err := q.driver.CheckNotCapturing()
	if errors.Is(err, errs.ErrCapturing) {
		return true, nil
	}
	return false, err
}

// Wait waits for the work so far. If that has finished, failure is any that spoils it. Work
// that is queued after the report is no longer behind that failure.
func (q *Queue) Wait(ctx context.Context) (failure, err error) {
	if q.IsGone() {
		return nil, errQueueClosed
	}
	doubts, version := q.doubtsAndVersion()
	// Even an open batch with no work counts, since other code may have used the handle.
	// Work that a caller's function is still queueing does not.
	batch := q.batch.Load()
	if before := q.beforeForeign.Load(); before != 0 {
		batch = before
	}
	if err := (Point{q, batch}).Wait(ctx); err != nil {
		return nil, err
	}
	if !doubts.None() {
		if failure, err = doubts.Await(ctx); err != nil {
			return nil, err
		}
		q.afterWait(batch, doubts, version, failure != nil)
	}
	return errs.Join(failure, q.takeStrayFailure()), nil
}

func (q *Queue) takeStrayFailure() error {
	if q.strayFailure.Load() == nil {
		return nil
	}
	if failure := q.strayFailure.Swap(nil); failure != nil {
		return *failure
	}
	return nil
}

// Close refuses new work, and waits for the rest. If that fails the stream must be kept, and Close can be
// called again. For a borrowed stream, a capture that other code has begun is no failure.
func (q *Queue) Close(borrowed bool) (kept bool, failure, err error) {
	q.lock()
	q.closed = true
	q.mu.Unlock()
	over, err := q.Here().Drain()
	if borrowed && errors.Is(err, errs.ErrCapturing) && q.latest().Reached() {
		over, err = true, nil
	}
	if !over {
		return true, nil, KeptBecause(err)
	}
	q.stopped.Store(err != nil && q.driver.Stopped(err))
	q.lock()
	q.advance(math.MaxUint64, q.entries)
	q.work, q.recent, q.followed = work{}, recentUses{}, latestPoints{}
	q.mu.Unlock()
	if err == nil {
		failure, err = q.Doubts().Await(context.Background())
	}
	return false, errs.Join(failure, q.takeStrayFailure()), err
}

func (q *Queue) lock() {
	if !q.mu.TryLock() {
		q.contenders.Add(1)
		q.mu.Lock()
		q.contenders.Add(-1)
	}
}
