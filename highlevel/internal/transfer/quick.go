package transfer

import (
	"context"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/poll"
)

// A transfer of a few kilobytes takes 8 µs, and a job would add a tenth to that. So one
// that follows closely on another is made by its caller, with no job, unless it goes wrong.

// quickQueries is about 100 µs of polling.
const quickQueries = 300

// copyQuickly reports whether it took the transfer on. If not, it has done nothing.
func (e *Engine) copyQuickly(ctx context.Context, target Target, host []byte, up bool) (taken bool, err error) {
	r, began := e.route(up), poll.Now()
	if began >= r.trustedUntil.Load() || r.suspect.Load() && e.needsQueue(target.Size, up) {
		return false, nil
	}
	if _, hasDeadline := ctx.Deadline(); hasDeadline {
		return false, nil
	}
	l := e.small.tryGet()
	if l == nil {
		return false, nil
	}
	s := &l.slots[0]
	if up {
		err = guardedCopy(s.memory, host, true)
	}
	if err != nil || !e.gpu.TryQueue() {
		e.small.put(l)
		return err != nil, err
	}
	s.unrecorded = true
	if err = e.queueCopy(target, s.memory, up, r.small); err == nil {
		err = e.gpu.OnStream(func() error { return cudadrv.EventRecord(s.event, r.small) })
		s.unrecorded = err != nil
	}
	e.gpu.EndQueue()
	r.trustedUntil.Store(began + int64(trustFor))

	done := false
	for i := 0; i < quickQueries && !done && err == nil; i++ {
		done, err = e.gpu.EventDone(s.event)
	}
	if !done || err != nil {
		r.trustedUntil.Store(0)
		return true, e.finishSlowly(ctx, target, host, up, l, err)
	}
	if !up {
		err = guardedCopy(host, s.memory, false)
	}
	e.small.put(l)
	return true, err
}

// finishSlowly makes a job of a quick copy that has been queued, and is late or has failed.
func (e *Engine) finishSlowly(ctx context.Context, target Target, host []byte, up bool, l *lane, err error) error {
	j, s := e.newJob(target, up), &l.slots[0]
	j.host, j.lanes, j.queued, s.chunk = host, &e.small, append(j.queued, s), chunk{size: target.Size}
	if err == nil {
		err = j.finish(ctx, s)
	}
	j.fail(err)
	j.giveBack(l)
	if err != nil {
		j.leave()
	}
	return err
}
