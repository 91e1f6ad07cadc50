// Package transfer copies between host memory and a GPU, through pinned slots.
package transfer

import (
	"context"
	"slices"
	"sync"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/staging"
	"github.com/cubind/cubind/highlevel/internal/undo"
)

// Engine is a GPU's means for transfers. Its pinned memory is at most
// stagedLanes * 2 * slotBytes + directLanes * smallBytes, which is 68.25 MiB.
type Engine struct {
	staged lanes[[2]slot]
	direct lanes[directLane]

	// All staged copies of one direction share a stream: the copy engine loses
	// about 10 µs each time that it turns to another.
	mu      sync.Mutex
	streams [2]cudadrv.Stream
	steps   undo.List
}

const (
	stagedLanes = 16
	// slotBytes holds a chunk, and the blocks around it that a direct read needs.
	slotBytes   = staging.MaxChunk + 2*staging.Align
	directLanes = 16
	smallBytes  = 256 << 10
)

// directLane serves a copy that is not worth a pipeline.
type directLane struct {
	stream cudadrv.Stream
	small  []byte // pinned
}

// slot is a piece of pinned memory, and an event for the end of its copy. A
// worker has two, so that the GPU can copy one while the CPU copies the other.
type slot struct {
	memory []byte
	copied cudadrv.Event
}

// New returns an engine, which builds its lanes as they are needed.
func New(g *driver.Context) *Engine {
	e := new(Engine)
	e.staged.gpu, e.staged.unbuilt, e.staged.build = g, stagedLanes, e.buildSlots
	e.direct.gpu, e.direct.unbuilt, e.direct.build = g, directLanes, buildDirect
	return e
}

func buildDirect(steps *undo.List) (*directLane, error) {
	stream, err := buildStream(steps)
	if err != nil {
		return nil, err
	}
	small, err := buildPinned(steps, smallBytes)
	return &directLane{stream, small}, err
}

func buildPinned(steps *undo.List, size int) ([]byte, error) {
	ptr, err := cudadrv.MemHostAlloc(uint64(size), cudadrv.MemHostAllocPortable|cudadrv.MemHostAllocDeviceMap)
	if err != nil {
		return nil, err
	}
	steps.Add(func() error { return cudadrv.MemFreeHost(ptr) })
	return ptr.Slice(size), nil
}

func (e *Engine) stream(up bool) cudadrv.Stream {
	if up {
		return e.streams[0]
	}
	return e.streams[1]
}

func buildStream(steps *undo.List) (cudadrv.Stream, error) {
	stream, err := cudadrv.StreamCreate(cudadrv.StreamNonBlocking)
	if err == nil {
		steps.Add(func() error { return cudadrv.StreamDestroy(stream) })
	}
	return stream, err
}

func (e *Engine) buildSlots(steps *undo.List) (*[2]slot, error) {
	if err := e.buildStreams(); err != nil {
		return nil, err
	}
	var slots [2]slot
	memory, err := buildPinned(steps, len(slots)*slotBytes)
	if err != nil {
		return nil, err
	}
	for i := range slots {
		event, err := cudadrv.EventCreate(cudadrv.EventDisableTiming)
		if err != nil {
			return nil, err
		}
		steps.Add(func() error { return cudadrv.EventDestroy(event) })
		slots[i] = slot{memory[i*slotBytes:][:slotBytes], event}
	}
	return &slots, nil
}

func (e *Engine) buildStreams() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	for i := range e.streams {
		if e.streams[i] == 0 {
			stream, err := buildStream(&e.steps)
			if err != nil {
				return err
			}
			e.streams[i] = stream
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

// Run queues brief work on a stream of its own, and waits for it.
func (e *Engine) Run(ctx context.Context, work func(cudadrv.Stream) error) error {
	lane, err := e.direct.get(ctx)
	if err != nil {
		return err
	}
	defer e.direct.put(lane)
	return lane.run(e.direct.gpu, work)
}

func (l *directLane) run(g *driver.Context, work func(cudadrv.Stream) error) error {
	return g.OnStream(func() error { return errs.Join(work(l.stream), twice(cudadrv.StreamSynchronize, l.stream)) })
}

// Close releases the lanes.
func (e *Engine) Close() error {
	e.staged.steps = slices.Concat(e.steps, e.staged.steps)
	return errs.Join(e.staged.close(), e.direct.close())
}
