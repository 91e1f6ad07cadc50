package transfer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/poll"
	"github.com/cubind/cubind/internal/bulk"
)

// chunk is a part of a transfer.
type chunk struct{ offset, size int }

// chunksPerTurn is how long a worker keeps its lane while others wait for one.
const chunksPerTurn = 4

// work moves chunks until none is left or the job stops. It waits for a lane only while wanted lasts.
func (j *job) work(ctx, wanted context.Context, first bool) {
	if j.source != nil {
		j.load(ctx, wanted, first)
		return
	}
	for j.pending() {
		if !j.withLane(wanted, func(l *lane) error { return j.turn(ctx, l) }) {
			return
		}
	}
}

// withLane runs fn with a lane, and stops the job if either fails. It returns false if wanted ended first.
func (j *job) withLane(wanted context.Context, fn func(*lane) error) bool {
	l, err := j.lanes.get(wanted, !j.inline)
	if errors.Is(err, cudadrv.ErrOutOfMemory) { // the small lanes are slower, but always there
		l, err = j.engine.small.get(wanted, false)
	}
	if err != nil {
		if err != wanted.Err() { //nolint:errorlint // only the wait's own error is no failure
			j.fail(err)
		}
		return false
	}
	defer j.giveBack(l)
	j.fail(fn(l))
	return true
}

// giveBack returns a lane to its pool. If the job has stopped with a copy in the lane, that happens later.
func (j *job) giveBack(l *lane) {
	if l.busy() {
		j.afterCopies(func() { l.pool.put(l.reset()) })
	} else {
		l.pool.put(l)
	}
}

// turn moves chunks through a lane's two slots, so that the GPU copies one while the CPU copies the other.
func (j *job) turn(ctx context.Context, l *lane) error {
	i := 0
	for ; i < chunksPerTurn || !j.othersWait(l); i++ {
		s := &l.slots[i%2]
		if err := j.finish(ctx, s); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		c := j.take(l.capacity())
		if c.size == 0 {
			break
		}
		pinned, err := j.fill(s, c)
		if err == nil {
			err = j.queue(ctx, s, c, pinned)
		}
		if err != nil {
			return err
		}
	}
	if err := j.finish(ctx, &l.slots[i%2]); err != nil {
		return err
	}
	return j.finish(ctx, &l.slots[(i+1)%2])
}

func (j *job) othersWait(l *lane) bool {
	return l.pool.waiting.Load() > 0 || j.source != nil && j.engine.readers.waiting.Load() > 0
}

// take returns the next chunk, of at most limit bytes. It is empty if none is left.
func (j *job) take(limit int) chunk {
	for {
		offset := j.next.Load()
		size := min(j.plan.Chunk(int(offset)), limit)
		if j.pieces != nil {
			size = min(size, j.pieces.limit(int(offset), j.engine.mover.SurelyFit()))
		}
		if j.next.CompareAndSwap(offset, offset+int64(size)) {
			return chunk{int(offset), size}
		}
	}
}

// fill puts an upload's chunk into a slot. It returns the part of the slot that the GPU is to copy.
func (j *job) fill(s *slot, c chunk) ([]byte, error) {
	pinned := s.memory[:c.size]
	switch {
	case j.source != nil:
		return j.read(s.memory, c)
	case j.plan.Up && j.pieces != nil:
		return pinned, j.copyPiecesOnHost(pinned, c)
	case j.plan.Up:
		return pinned, j.copyOnHost(pinned, j.host[c.offset:][:c.size], c.offset >= j.plan.Cached(bulk.SharedCache()))
	}
	return pinned, nil
}

// copyOnHost copies to or from the caller's slice, unless the caller has gone.
func (j *job) copyOnHost(dst, src []byte, bypassCaches bool) error {
	if err := j.enter(&j.touching); err != nil {
		return err
	}
	defer j.exit(&j.touching)
	return guardedCopy(dst, src, bypassCaches)
}

// queue gives the GPU a slot's copy.
func (j *job) queue(ctx context.Context, s *slot, c chunk, pinned []byte) (err error) {
	e := j.engine
	if j.inline {
		for !e.gpu.TryQueue() {
			if err := poll.Sleep(ctx, func() (bool, error) { return !e.gpu.Stalled(), nil }); err != nil {
				return err
			}
		}
		defer e.gpu.EndQueue()
	}
	if err := j.enter(&j.queueing); err != nil {
		return err
	}
	target := Target{Ptr: j.target.Ptr + cudadrv.DevicePtr(c.offset), Size: c.size, Mapped: j.target.Mapped}
	switch {
	case j.pieces != nil:
		err = j.queuePieces(pinned, c)
	case j.byKernel:
		err = e.queueKernel(target, pinned, j.plan.Up)
	default:
		err = e.queueCopy(target, pinned, j.plan.Up, j.stream())
	}
	// Even a call that failed may have queued the copy, so the slot counts as busy either way.
	s.chunk, s.unrecorded = c, true
	if err == nil {
		err = j.record(s)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.queueing--
	j.queued = append(j.queued, s)
	return err
}

func (j *job) stream() cudadrv.Stream {
	switch r := j.engine.route(j.plan.Up); {
	case j.byKernel:
		return j.engine.kernelStream
	case j.lanes == &j.engine.small:
		return r.small
	default:
		return r.large
	}
}

// record puts a slot's event behind its copy, if that has not been done.
func (j *job) record(s *slot) error {
	if !s.unrecorded {
		return nil
	}
	err := j.engine.gpu.OnStream(func() error { return cudadrv.EventRecord(s.event, j.stream()) })
	s.unrecorded = err != nil
	return err
}

// spinFor covers the wait for a chunk behind those of all other workers. They do not yield
// meanwhile, which costs a large download 7%.
const spinFor = 2 * time.Millisecond

// finish waits for a slot's copy, if it has one. It then delivers a download's chunk, or reports a load's.
func (j *job) finish(ctx context.Context, s *slot) error {
	c := s.chunk
	if c.size == 0 {
		return nil
	}
	switch err := j.awaitCopy(ctx, s); {
	case err != nil:
		return err
	case j.source != nil:
		return j.report(c.size)
	case !j.plan.Up && j.pieces != nil:
		return j.copyPiecesOnHost(s.memory, c)
	case !j.plan.Up:
		return j.copyOnHost(j.host[c.offset:][:c.size], s.memory, j.target.Size >= minLarge)
	}
	return nil
}

func (j *job) awaitCopy(ctx context.Context, s *slot) error {
	gpu := j.engine.gpu
	done, err := poll.Spin(ctx, spinFor, spinFor, func() (bool, error) { return gpu.EventDone(s.event) })
	if !done && err == nil {
		err = poll.Sleep(ctx, func() (bool, error) { return gpu.EventDone(s.event) })
	}
	if err == nil {
		j.forget(s)
	}
	return err
}

// forget notes that a slot's copy has finished.
func (j *job) forget(s *slot) {
	s.chunk = chunk{}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.queued = slices.DeleteFunc(j.queued, func(other *slot) bool { return other == s })
}
