// Package reap releases what cannot be released at once: because the driver would wait for the whole
// GPU, because queued work still needs it, or because the caller has a deadline to keep.
//
// It imports track, and makes no driver call of its own.
package reap

import (
	"context"
	"time"

	"github.com/cubind/cubind/highlevel/internal/track"
)

// Some driver calls wait for all of a GPU's work, and block every other thread's launches
// until then: unregistering or freeing host memory, closing another process's plain memory,
// and loading a module. This file makes them at a moment when the GPU is idle, so that
// only their own caller waits. It can see only the streams that track knows.

// GPU is one whose queues can be asked and paused, as those of a [track.GPU] can.
type GPU interface {
	Busy() []track.Point
	Pause(limit time.Duration) (resume func())
	// Stall runs a call that may wait for the whole GPU.
	Stall(call func() error) error
}

// idleTries is how often a call waits for the work that is queued, in the hope of
// finding the GPU idle after it. On a GPU that is never idle, the call then goes ahead.
const idleTries = 4

// WhenIdle runs a call that stalls the GPUs, if possible when they are idle.
func WhenIdle(gpus []GPU, pause time.Duration, call func() error) error {
	for range idleTries {
		busy, err := ifIdle(gpus, pause, call)
		if len(busy) == 0 {
			return err
		}
		if track.WaitAll(context.Background(), busy) != nil {
			break // the streams' own users will hear of it
		}
	}
	return stall(gpus, call)
}

// ifIdle runs the call if the GPUs are idle. Otherwise it returns the work that they still have.
func ifIdle(gpus []GPU, pause time.Duration, call func() error) (busy []track.Point, err error) {
	if busy = busyPoints(gpus); len(busy) > 0 {
		return busy, nil
	}
	// A long kernel could slip in before the driver has begun its wait, and that can take
	// milliseconds if another thread is in the driver. So pause new work, and look again.
	if len(gpus) > 0 {
		defer gpus[0].Pause(pause)()
	}
	if busy = busyPoints(gpus); len(busy) > 0 {
		return busy, nil
	}
	return nil, stall(gpus, call)
}

func busyPoints(gpus []GPU) (busy []track.Point) {
	for _, g := range gpus {
		busy = append(busy, g.Busy()...)
	}
	return busy
}

func stall(gpus []GPU, call func() error) error {
	if len(gpus) == 0 {
		return call()
	}
	return gpus[0].Stall(func() error { return stall(gpus[1:], call) })
}

// How long new work may be paused for a call, if that has not returned sooner.
const (
	// PauseForRelease is only a safety net. On an idle GPU a release is quick, and blocks launches anyway.
	PauseForRelease = time.Second
	// PauseForLoad is short, because the driver may compile for seconds before it needs an idle GPU.
	PauseForLoad = time.Millisecond
)
