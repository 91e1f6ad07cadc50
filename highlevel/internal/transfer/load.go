package transfer

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Source is where a load's bytes come from.
type Source struct {
	// Read puts size bytes, from an offset in the load, somewhere in a buffer, and returns
	// where. The buffer starts on a page, and has two pages more than size. Calls overlap.
	Read func(buffer []byte, offset, size int) ([]byte, error)
	// InMemory is true if Read only copies the caller's memory. Such a read cannot stall,
	// and the caller waits for it even if its context has ended.
	InMemory bool
	// Progress, if set, hears how many bytes have arrived. Its calls do not overlap.
	Progress func(done int)

	mu   sync.Mutex
	done int
}

// Load is [Engine.Copy] for an upload whose bytes are read straight into the slots.
// If ctx ends during a call of the source that does not return soon, Load leaves it running.
func (e *Engine) Load(ctx context.Context, target Target, source *Source) error {
	j := e.newJob(target, true)
	j.source, j.lanes, j.plan.Cores = source, &e.large, runtime.GOMAXPROCS(0)
	return j.do(ctx)
}

// A source can stall, and its worker holds a lane meanwhile. So loads may have only some of
// the lanes between them, and a load that cannot get its turn reads into memory of its own.
const (
	maxReaders     = 12
	readerPatience = 10 * time.Millisecond
)

// readerTurns counts the workers that hold a lane while they call a source.
type readerTurns struct {
	taken   chan struct{}
	waiting atomic.Int32
}

// take reports whether it got a turn before wanted ended or giveUp delivered.
func (r *readerTurns) take(wanted context.Context, giveUp <-chan time.Time) bool {
	if r.tryTake() {
		return true
	}
	r.waiting.Add(1)
	defer r.waiting.Add(-1)
	select {
	case r.taken <- struct{}{}:
		return true
	case <-giveUp:
	case <-wanted.Done():
	}
	return false
}

func (r *readerTurns) tryTake() bool {
	select {
	case r.taken <- struct{}{}:
		return true
	default:
		return false
	}
}

// load is work for a job that has a source. Its first worker makes sure that the job gets on.
func (j *job) load(ctx, wanted context.Context, first bool) {
	readers := &j.engine.readers
	var own []byte // not nil once this worker has run out of patience
	for j.pending() && wanted.Err() == nil {
		var giveUp <-chan time.Time
		if first {
			giveUp = time.After(readerPatience)
		}
		switch {
		case own == nil && readers.take(wanted, giveUp), own != nil && readers.tryTake():
			func() {
				defer func() { <-readers.taken }()
				j.withLane(wanted, func(l *lane) error { return j.turn(ctx, l) })
			}()
		case first && wanted.Err() == nil:
			if own == nil {
				own = make([]byte, smallChunk+slack) // Go starts an object of this size on a page
			}
			j.fail(j.loadAside(ctx, own))
		}
	}
}

// loadAside moves one chunk, and holds a lane only between its calls of the source.
func (j *job) loadAside(ctx context.Context, own []byte) error {
	c := j.take(len(own) - slack)
	if c.size == 0 {
		return nil
	}
	data, err := j.read(own, c)
	if err != nil {
		return err
	}
	if !j.withLane(ctx, func(l *lane) error {
		s := &l.slots[0]
		if err := j.queue(ctx, s, c, s.memory[:copy(s.memory, data)]); err != nil {
			return err
		}
		return j.awaitCopy(ctx, s)
	}) {
		return ctx.Err()
	}
	return j.report(c.size)
}

func (j *job) read(buffer []byte, c chunk) (data []byte, err error) {
	count := &j.calling
	if j.source.InMemory {
		count = &j.touching
	}
	if callErr := j.call(count, func() { data, err = j.source.Read(buffer, c.offset, c.size) }); callErr != nil {
		return nil, callErr
	}
	return data, err
}

// report tells the source that more bytes have arrived.
func (j *job) report(size int) error {
	s := j.source
	if s.Progress == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done += size
	return j.call(&j.calling, func() { s.Progress(s.done) })
}

// readerPanic carries a panic in the caller's code from a worker back to the caller.
type readerPanic struct{ value any }

func (*readerPanic) Error() string { return "the source panicked" }

var errGoexit = errors.New("the reader or Progress called runtime.Goexit")

// call runs the caller's code, unless the caller has gone.
func (j *job) call(count *int, fn func()) (err error) {
	if err := j.enter(count); err != nil {
		return err
	}
	returned := false
	defer func() {
		if cause := recover(); cause != nil {
			err = &readerPanic{cause}
		} else if !returned {
			j.fail(errGoexit)
		}
		j.exit(count)
	}()
	err = guarded(fn)
	returned = true
	return err
}
