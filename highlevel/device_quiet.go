package highlevel

import (
	"context"
	"errors"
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
func whenQuiet(gpus []*gpu, call func() error) error {
	for range quietTries {
		busy, err := ifQuiet(gpus, call)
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
func ifQuiet(gpus []*gpu, call func() error) (busy []point, err error) {
	if busy = busyPoints(gpus); len(busy) > 0 {
		return busy, nil
	}
	// A long kernel could slip in between this look and the call. So pause new work, and look again.
	until := sinceStart() + int64(pauseFor)
	if len(gpus) > 0 {
		paused := &gpus[0].machine.pausedUntil
		paused.Store(until)
		defer paused.CompareAndSwap(until, 0)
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

// pauseFor is enough for a call to get past its wait in the driver. It bounds what a pause can cost.
const pauseFor = 300 * time.Microsecond

var processStart = time.Now()

func sinceStart() int64 { return int64(time.Since(processStart)) }

// awaitPause returns when the pause that is in force has ended.
func (m *machine) awaitPause() {
	for until := m.pausedUntil.Load(); sinceStart() < until && m.pausedUntil.Load() == until; {
		sys.Nap(10 * time.Microsecond)
	}
}
