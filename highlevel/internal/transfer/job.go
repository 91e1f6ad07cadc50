package transfer

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/poll"
	"github.com/cubind/cubind/highlevel/internal/staging"
	"github.com/cubind/cubind/highlevel/internal/sys"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// job is one transfer. Its workers take chunks in turn, since one core copies memory
// at a fifth of the link's speed.
type job struct {
	engine *Engine
	target Target
	plan   staging.Plan
	lanes  *lanes
	host   []byte  // the caller's slice, unless this is a load
	source *Source // of a load
	pieces *Pieces // of a scattered transfer

	// inline is true if the caller is a worker although its context can end. Then no worker may block.
	inline   bool
	byKernel bool
	next     atomic.Int64 // the offset of the first byte that no worker has taken

	failed atomic.Bool // err is set; this can be read without mu

	// mu guards the rest. Once err is set, no worker starts on any of the three things
	// that are counted here, so the caller knows what it leaves behind.
	mu       sync.Mutex
	err      error
	touching int     // workers that are copying to or from the caller's memory
	calling  int     // workers that are in the caller's code
	queueing int     // workers that are giving the driver a copy
	queued   []*slot // whose copies have not been seen to finish
	room     [2]*slot
}

func (e *Engine) newJob(target Target, up bool) *job {
	j := &job{engine: e, target: target, plan: staging.Plan{Size: target.Size, Up: up, Cores: 1}}
	j.queued = j.room[:0]
	return j
}

// do makes the transfer, and returns when it is complete, has failed, or ctx has ended.
//
// Any call that queues work blocks while another thread frees memory or loads a module. So
// if ctx can end, a helper goroutine does the work and the caller only waits. That costs a few
// microseconds, which a quick succession of transfers with no deadline is spared.
func (j *job) do(ctx context.Context) error {
	e, r := j.engine, j.engine.route(j.plan.Up)
	needsQueue, recent := !j.byKernel && e.needsQueue(j.plan.Size, j.plan.Up), r.recent()
	probe := needsQueue && (!recent || r.suspect.Load())
	_, hasDeadline := ctx.Deadline()
	switch {
	case ctx.Done() == nil && j.source == nil: // a source could end the caller's goroutine
		j.run(ctx, probe)
	case recent && !probe && !hasDeadline && j.source == nil && !e.gpu.Stalled() && j.lanes.has(j.plan.Workers()) && !j.suitsRing():
		j.inline = true
		j.run(ctx, false)
	default:
		ended := make(chan struct{})
		e.helpers.Go(func() {
			defer close(ended)
			j.run(ctx, probe)
		})
		j.fail(poll.Await(ctx, ended))
	}
	if err := j.failure(); err != nil {
		j.leave()
		if p, ok := err.(*readerPanic); ok { //nolint:errorlint // it is never wrapped
			panic(p.value)
		}
		return err
	}
	if !needsQueue && !recent {
		r.suspect.Store(true) // this transfer says nothing about the copy queues
	}
	if !j.byKernel {
		r.trust()
	}
	return nil
}

// run does the job's work, and returns when all of its workers have.
func (j *job) run(ctx context.Context, probe bool) {
	if probe {
		var err error
		if j.byKernel, err = j.engine.jammed(ctx, j.plan.Up); err != nil {
			j.fail(err)
			return
		}
	}
	switch ring, err := j.takeRing(); {
	case err != nil:
		j.fail(err)
	case ring != nil:
		ring.run(ctx)
	case j.plan.Workers() == 1:
		j.work(ctx, ctx, true)
	default:
		j.runWorkers(ctx)
	}
	if j.pending() {
		j.fail(ctx.Err())
	}
}

func (j *job) runWorkers(ctx context.Context) {
	// Workers that wait for a lane give up once any has found that nothing is left to do.
	wanted, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	for range j.plan.Workers() - 1 {
		workers.Go(func() {
			defer stop()
			j.work(ctx, wanted, false)
		})
	}
	defer workers.Wait()
	defer stop()
	j.work(ctx, wanted, true)
}

// fail stops the job, unless err is nil. The first error is the one that counts.
func (j *job) fail(err error) {
	if err == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.err == nil {
		j.err = err
		j.failed.Store(true)
	}
}

func (j *job) failure() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.err
}

// pending reports whether chunks are left for a worker to take.
func (j *job) pending() bool { return j.next.Load() < int64(j.plan.Size) && j.failure() == nil }

// enter adds a worker to one of the job's counts, unless the job has stopped. Then it returns why.
func (j *job) enter(count *int) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.err == nil {
		*count++
	}
	return j.err
}

func (j *job) exit(count *int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	*count--
}

// grace is how long the caller of a stopped job waits for its copies and reads. That is
// enough for any that are not stuck, so a cancelled transfer seldom leaves anything behind.
const grace = 5 * time.Millisecond

// leave lets the caller of a stopped job go. It waits until no worker touches the caller's
// memory, which never takes long, and lists any copy that is still queued as an orphan.
func (j *job) leave() {
	for deadline := time.Now().Add(grace); ; sys.Nap(50 * time.Microsecond) {
		done, _ := j.Done() // an error leaves the copies listed, and whoever waits for them gets it
		j.mu.Lock()
		touching, calling := j.touching > 0, j.calling > 0
		j.mu.Unlock()
		switch {
		case touching, (calling || !done) && time.Now().Before(deadline):
			continue
		case !done:
			remove := j.target.Owner.AddOrphan(j.target.addresses(), j.plan.Up, j)
			j.afterCopies(remove)
		}
		return
	}
}

// afterCopies runs fn, on a helper, once all of a stopped job's copies have finished.
func (j *job) afterCopies(fn func()) {
	j.engine.helpers.Go(func() {
		for poll.Until(context.Background(), j.Done) != nil {
			time.Sleep(10 * time.Millisecond)
		}
		fn()
	})
}

// Done reports whether a stopped job has no copy left. It implements track.Orphan.
func (j *job) Done() (done bool, err error) {
	if !j.mu.TryLock() { // Precede may be blocked in the driver
		return false, nil
	}
	defer j.mu.Unlock()
	j.queued = slices.DeleteFunc(j.queued, func(s *slot) bool {
		finished, queryErr := j.finished(s)
		if driver.Stopped(queryErr) {
			return true
		} else if queryErr != nil {
			err = queryErr
		}
		return finished
	})
	return j.queueing == 0 && len(j.queued) == 0, err
}

// finished asks about a slot's copy in a stopped job. The caller holds mu.
func (j *job) finished(s *slot) (bool, error) {
	if err := j.record(s); err != nil {
		return false, err
	}
	return j.engine.gpu.EventDone(s.event)
}

// Precede makes a stream wait for a stopped job's copies. It implements track.Orphan.
func (j *job) Precede(stream track.Driver) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	for j.queueing > 0 { // the driver is stalled, and would block the stream's own work too
		j.mu.Unlock()
		time.Sleep(time.Millisecond)
		j.mu.Lock()
	}
	for _, s := range j.queued {
		if err := j.record(s); err != nil {
			return err
		}
		if err := stream.WaitEvent(track.Event(s.event)); err != nil {
			return err
		}
	}
	return nil
}
