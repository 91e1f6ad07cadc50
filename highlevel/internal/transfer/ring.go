package transfer

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/poll"
	"github.com/cubind/cubind/highlevel/internal/undo"
	"github.com/cubind/cubind/internal/bulk"
)

// Each copy costs the GPU's copy engine about 3 µs, so large copies are best for the link. Small chunks are best
// for the workers, which start the link sooner. A ring has both: its cells lie side by side, so one
// goroutine can send all that the workers have filled as one copy. One upload has the ring at a time.
const (
	ringBytes = 32 << 20
	cellBytes = 512 << 10
	// maxRun is the most that one copy takes. Its cells are not free until all of it has gone.
	maxRun = 8 << 20
	// The ring serves uploads from this size on, where there is a core to spare for sending.
	minRingUpload, minRingCores = 64 << 20, 13
	ringWorkers                 = 14
)

type ring struct {
	taken  atomic.Bool // it guards the rest, until the last copy of the job that took it has finished
	memory []byte      // nil until the ring is first needed
	// copies has an event for each copy that is queued. With one running and one behind it, the link never waits.
	copies [3]slot
	crew   crew
	steps  undo.List
}

// ringUpload is a job's use of the ring.
type ringUpload struct {
	*job
	*ring
	// filled has, for each cell, the offset at which its latest chunk ends.
	filled []atomic.Int64
	// arrived is how many bytes the GPU has. Their cells can be filled again.
	arrived atomic.Int64
}

func (j *job) suitsRing() bool {
	return j.plan.Up && j.host != nil && j.pieces == nil && j.plan.Size >= minRingUpload && j.plan.Cores >= minRingCores
}

// takeRing returns nil unless the ring suits the job, and is free. Building it can block in the driver.
func (j *job) takeRing() (*ringUpload, error) {
	r := &j.engine.ring
	if !j.suitsRing() || j.byKernel || r.taken.Swap(true) {
		return nil, nil
	}
	if r.memory == nil {
		if err := j.engine.buildRing(); err != nil {
			r.taken.Store(false)
			if errors.Is(err, cudadrv.ErrOutOfMemory) { // the lanes will do
				return nil, nil
			}
			return nil, err
		}
	}
	return &ringUpload{job: j, ring: r, filled: make([]atomic.Int64, ringBytes/cellBytes)}, nil
}

func (e *Engine) buildRing() error {
	r := &e.ring
	var steps undo.List
	var memory []byte
	err := e.gpu.Do(func() (err error) {
		memory, err = newPinned(&steps, ringBytes)
		for i := 0; i < len(r.copies) && err == nil; i++ {
			r.copies[i].event, err = newEvent(&steps)
		}
		return err
	})
	if err != nil {
		return errs.Join(err, e.gpu.CleanUp(steps.Run))
	}
	r.memory, r.steps = memory, steps
	return nil
}

// run returns when the upload has arrived or stopped, and all of its workers have ended.
func (u *ringUpload) run(ctx context.Context) {
	var workers sync.WaitGroup
	n := min(u.plan.Cores-1, ringWorkers)
	workers.Add(n)
	u.crew.start(n, func() {
		defer workers.Done()
		u.fail(u.fillCells(ctx))
	})
	u.fail(u.send(ctx))
	workers.Wait()
	free := func() {
		for i := range u.copies {
			u.copies[i].chunk = chunk{}
		}
		u.taken.Store(false)
	}
	if u.failure() != nil {
		u.afterCopies(free)
	} else {
		free()
	}
}

func (u *ringUpload) cell(offset int) *atomic.Int64 { return &u.filled[offset%ringBytes/cellBytes] }

func (u *ringUpload) fillCells(ctx context.Context) error {
	cached := u.plan.Cached(bulk.SharedCache())
	for {
		offset := int(u.next.Add(int64(cellBytes))) - cellBytes
		if offset >= u.plan.Size {
			return nil
		}
		end := min(offset+cellBytes, u.plan.Size)
		if err := u.await(ctx, func() (bool, error) { return end-int(u.arrived.Load()) <= ringBytes, nil }); err != nil {
			return err
		}
		if err := u.copyOnHost(u.memory[offset%ringBytes:], u.host[offset:end], offset >= cached); err != nil {
			return err
		}
		u.cell(offset).Store(int64(end))
	}
}

// errStopped reaches no caller, since the job has an earlier error.
var errStopped = errors.New("the transfer has stopped")

// await waits for a query, unless the job stops or ctx ends first.
func (u *ringUpload) await(ctx context.Context, query poll.Query) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	orStopped := func() (bool, error) {
		if u.failed.Load() {
			return false, errStopped
		}
		return query()
	}
	if done, err := poll.Spin(ctx, spinFor, spinFor, orStopped); done || err != nil {
		return err
	}
	return poll.Sleep(ctx, orStopped)
}

// send queues runs of filled cells, and frees the cells of those that have arrived.
func (u *ringUpload) send(ctx context.Context) error {
	sent := 0              // bytes
	oldest, queued := 0, 0 // the copies are numbered, and those from oldest up to queued are unfinished
	for int(u.arrived.Load()) < u.plan.Size {
		var run int
		var finished bool
		err := u.await(ctx, func() (_ bool, err error) {
			if oldest < queued {
				finished, err = u.engine.gpu.EventDone(u.copies[oldest%len(u.copies)].event)
			}
			run = u.worthSending(sent, queued-oldest)
			return finished || run > 0, err
		})
		if err != nil {
			return err
		}
		if run > 0 {
			if err := u.queue(ctx, &u.copies[queued%len(u.copies)], chunk{sent, run}, u.memory[sent%ringBytes:][:run]); err != nil {
				return err
			}
			sent, queued = sent+run, queued+1
		}
		if finished {
			s := &u.copies[oldest%len(u.copies)]
			size := s.chunk.size
			u.forget(s)
			u.arrived.Add(int64(size))
			oldest++
		}
	}
	return nil
}

// worthSending returns how many filled bytes to send now, from an offset on. While two copies
// are queued the link has work, so it waits for a run that cannot grow.
func (u *ringUpload) worthSending(offset, queued int) int {
	limit, end := min(offset+maxRun, offset-offset%ringBytes+ringBytes, u.plan.Size), offset
	for end < limit && int(u.cell(end).Load()) > end {
		end = int(u.cell(end).Load())
	}
	if queued < 2 || queued < len(u.copies) && end == limit {
		return end - offset
	}
	return 0
}
