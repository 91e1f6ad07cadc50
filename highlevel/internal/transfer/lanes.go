package transfer

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/undo"
)

// lanes makes up to some number of a thing as they are needed, keeps them, and
// hands them out in the order of asking.
type lanes[T any] struct {
	gpu *driver.Context
	// build runs with the context current, and adds the steps that destroy its result.
	build   func(*undo.List) (*T, error)
	waiting atomic.Int32

	mu      sync.Mutex
	unbuilt int
	idle    []*T
	queue   []chan *T // a nil that arrives is leave to build one
	steps   undo.List
}

func (l *lanes[T]) get(ctx context.Context) (*T, error) {
	l.mu.Lock()
	if n := len(l.idle); n > 0 {
		lane := l.idle[n-1]
		l.idle = l.idle[:n-1]
		l.mu.Unlock()
		return lane, nil
	}
	if l.unbuilt > 0 {
		l.unbuilt--
		l.mu.Unlock()
		return l.make()
	}
	turn := make(chan *T, 1)
	l.queue = append(l.queue, turn)
	l.mu.Unlock()
	l.waiting.Add(1)
	defer l.waiting.Add(-1)
	select {
	case lane := <-turn:
		if lane == nil {
			return l.make()
		}
		return lane, nil
	case <-ctx.Done():
		l.leave(turn)
		return nil, ctx.Err()
	}
}

// leave takes a waiter out of the queue, and passes on what it may just have got.
func (l *lanes[T]) leave(turn chan *T) {
	l.mu.Lock()
	l.queue = slices.DeleteFunc(l.queue, func(other chan *T) bool { return other == turn })
	l.mu.Unlock()
	select {
	case lane := <-turn:
		l.put(lane)
	default:
	}
}

func (l *lanes[T]) make() (lane *T, err error) {
	var steps undo.List
	if err := l.gpu.Do(func() error { lane, err = l.build(&steps); return err }); err != nil {
		defer l.put(nil)
		return nil, errs.Join(err, l.gpu.CleanUp(steps.Run))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.steps = append(l.steps, steps...)
	return lane, nil
}

// put takes back an idle lane, or with nil the leave to build one.
func (l *lanes[T]) put(lane *T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case len(l.queue) > 0:
		l.queue[0] <- lane
		l.queue = l.queue[1:]
	case lane == nil:
		l.unbuilt++
	default:
		l.idle = append(l.idle, lane)
	}
}

func (l *lanes[T]) close() error {
	if len(l.steps) == 0 {
		return nil
	}
	return l.gpu.CleanUp(l.steps.Run)
}
