package highlevel

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cubind/cubind/highlevel/internal/sys"
)

// Some driver calls wait for all of a GPU's work, and block every other thread's launches
// until then: unregistering or freeing host memory, closing another process's plain memory,
// and loading a module. This file makes them at a moment when the GPU is idle, so that
// only their own caller waits. It can see only the streams that this package knows.

// quietTries is how often a call waits for the work that is queued, in the hope of
// finding the GPU idle after it. On a GPU that is never idle, the call then goes ahead.
const quietTries = 4

// whenQuiet runs a call that stalls the GPUs, if possible when they are idle.
func whenQuiet(gpus []*gpu, pause time.Duration, call func() error) error {
	for range quietTries {
		busy, err := ifQuiet(gpus, pause, call)
		if len(busy) == 0 {
			return err
		}
		if waitAll(context.Background(), busy) != nil {
			break // the streams' own users will hear of it
		}
	}
	return stall(gpus, call)
}

// ifQuiet runs the call if the GPUs are idle. Otherwise it returns the work that they still have.
func ifQuiet(gpus []*gpu, pause time.Duration, call func() error) (busy []point, err error) {
	if busy = busyPoints(gpus); len(busy) > 0 {
		return busy, nil
	}
	// A long kernel could slip in before the driver has begun its wait, and that can take
	// milliseconds if another thread is in the driver. So pause new work, and look again.
	if len(gpus) > 0 {
		m := gpus[0].machine
		m.pauses.Add(1)
		resume := sync.OnceFunc(func() { m.pauses.Add(-1) })
		defer resume()
		defer time.AfterFunc(pause, resume).Stop()
	}
	if busy = busyPoints(gpus); len(busy) > 0 {
		return busy, nil
	}
	return nil, stall(gpus, call)
}

// busyPoints asks each stream that may have work whether it has. One that is being captured
// cannot be asked, and counts as busy. One that fails does not, since waiting for it would not help.
func busyPoints(gpus []*gpu) (busy []point) {
	for _, g := range gpus {
		for _, s := range g.active.snapshot() {
			p := s.latest()
			if s.exposed.Load() {
				// It may have work that this package has not seen. Asking about that takes a
				// new mark if it is busy, so the last one is asked first.
				p.batch = s.batch.Load() - 1
				if done, _ := p.ask(); done {
					p.batch = s.batch.Load()
				}
			}
			if done, err := p.ask(); !done && (err == nil || errors.Is(err, errCapturing)) {
				busy = append(busy, p)
			}
		}
	}
	return busy
}

func stall(gpus []*gpu, call func() error) error {
	if len(gpus) == 0 {
		return call()
	}
	return gpus[0].ctx.Stall(func() error { return stall(gpus[1:], call) })
}

// How long new work may be paused for a call, if that has not returned sooner.
const (
	// pauseForRelease is only a safety net. On an idle GPU a release is quick, and blocks launches anyway.
	pauseForRelease = time.Second
	// pauseForLoad is short, because the driver may compile for seconds before it needs an idle GPU.
	pauseForLoad = time.Millisecond
)

// awaitResume returns when new work is no longer paused. The caller's stream already counts as busy,
// so later pauses end at once.
func (m *machine) awaitResume() {
	for m.pauses.Load() > 0 {
		sys.Nap(20 * time.Microsecond)
	}
}
