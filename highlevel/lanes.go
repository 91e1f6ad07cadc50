package highlevel

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/undo"
)

// lanes makes up to some number of a thing as they are needed, keeps them, and
// hands them out in the order of asking.
type lanes[T any] struct {
	gpu *gpu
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
	if err := l.gpu.do(func() error { lane, err = l.build(&steps); return err }); err != nil {
		defer l.put(nil)
		return nil, joined(err, l.gpu.cleanUp(steps.Run))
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
	return l.gpu.cleanUp(l.steps.Run)
}

// engine is a GPU's means for transfers. Its pinned memory is at most
// stagedLanes * 2 * slotBytes, which is 65 MiB.
type engine struct {
	staged lanes[[2]slot]
	direct lanes[cudadrv.Stream]

	// All staged copies of one direction share a stream: the copy engine loses
	// about 10 µs each time that it turns to another.
	mu      sync.Mutex
	streams [8]cudadrv.Stream
	steps   undo.List
}

const (
	stagedLanes = 16
	// slotBytes holds a chunk, and the blocks around it that a direct read needs.
	slotBytes   = 2<<20 + 2*directAlign
	directLanes = 16
)

// slot is a piece of pinned memory, and an event for the end of its copy. A
// worker has two, so that the GPU can copy one while the CPU copies the other.
type slot struct {
	memory []byte
	copied cudadrv.Event
}

func (e *engine) init(g *gpu) {
	e.staged.gpu, e.staged.unbuilt, e.staged.build = g, stagedLanes, e.buildSlots
	e.direct.gpu, e.direct.unbuilt, e.direct.build = g, directLanes, buildStream
}

func buildStream(steps *undo.List) (*cudadrv.Stream, error) {
	stream, err := cudadrv.StreamCreate(cudadrv.StreamNonBlocking)
	if err == nil {
		steps.Add(func() error { return cudadrv.StreamDestroy(stream) })
	}
	return &stream, err
}

func (e *engine) buildSlots(steps *undo.List) (*[2]slot, error) {
	if err := e.buildStreams(); err != nil {
		return nil, err
	}
	var slots [2]slot
	ptr, err := allocPortable(len(slots) * slotBytes)
	if err != nil {
		return nil, err
	}
	steps.Add(func() error { return cudadrv.MemFreeHost(ptr) })
	for i := range slots {
		event, err := cudadrv.EventCreate(cudadrv.EventDisableTiming)
		if err != nil {
			return nil, err
		}
		steps.Add(func() error { return cudadrv.EventDestroy(event) })
		slots[i] = slot{(ptr + cubind.HostPtr(i*slotBytes)).Slice(slotBytes), event}
	}
	return &slots, nil
}

func (e *engine) buildStreams() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	for i := range e.streams {
		if e.streams[i] == 0 {
			stream, err := buildStream(&e.steps)
			if err != nil {
				return err
			}
			e.streams[i] = *stream
		}
	}
	return nil
}

// twice makes a wait again if it fails, so that memory is never handed back under
// a copy unless the context is dead.
func twice[H any](wait func(H) error, handle H) error {
	err := wait(handle)
	if err != nil {
		_ = wait(handle) // the first error is the one to report
	}
	return err
}

// run queues brief work on a stream of its own, and waits for it.
func (e *engine) run(ctx context.Context, work func(cudadrv.Stream) error) error {
	stream, err := e.direct.get(ctx)
	if err != nil {
		return err
	}
	defer e.direct.put(stream)
	return e.direct.gpu.doOnStream(func() error { return joined(work(*stream), twice(cudadrv.StreamSynchronize, *stream)) })
}

func (e *engine) close() error {
	e.staged.steps = slices.Concat(e.steps, e.staged.steps)
	return joined(e.staged.close(), e.direct.close())
}
