package highlevel

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/undo"
)

// A GPU's transfers hold at most stagedLanes * 2 * slotBytes = 128 MiB of pinned memory.
const (
	stagedLanes = 16
	slotBytes   = 4 << 20
	directLanes = 16
)

// lane is what one worker of a transfer needs. It has two slots, so that the GPU
// can copy one while the CPU copies the other.
type lane struct {
	slots [2]slot
	steps undo.List
}

// slot is a stream, and in a staged lane a piece of pinned memory.
type slot struct {
	stream cudadrv.Stream
	memory []byte
}

// lanes makes lanes as they are needed, keeps them, and hands them out in the
// order of asking.
type lanes struct {
	gpu       *gpu
	slotBytes int
	turns     *semaphore.Weighted
	waiting   atomic.Int32

	mu   sync.Mutex
	idle []*lane
}

func (l *lanes) init(g *gpu, count int64, slotBytes int) {
	l.gpu, l.slotBytes, l.turns = g, slotBytes, semaphore.NewWeighted(count)
}

func (l *lanes) get(ctx context.Context) (*lane, error) {
	if !l.turns.TryAcquire(1) {
		l.waiting.Add(1)
		err := l.turns.Acquire(ctx, 1)
		if l.waiting.Add(-1); err != nil {
			return nil, err
		}
	}
	l.mu.Lock()
	if n := len(l.idle); n > 0 {
		defer l.mu.Unlock()
		next := l.idle[n-1]
		l.idle = l.idle[:n-1]
		return next, nil
	}
	l.mu.Unlock()
	next := new(lane)
	if err := l.gpu.do(func() error { return l.build(next) }); err != nil {
		l.turns.Release(1)
		return nil, joined(err, l.gpu.cleanUp(next.steps.Run))
	}
	return next, nil
}

func (l *lanes) build(next *lane) (err error) {
	for i := range next.slots {
		s := &next.slots[i]
		if s.stream, err = cudadrv.StreamCreate(cudadrv.StreamNonBlocking); err != nil {
			return err
		}
		next.steps.Add(func() error { return cudadrv.StreamDestroy(s.stream) })
		if l.slotBytes == 0 {
			return nil
		}
		var ptr cubind.HostPtr
		if ptr, err = allocPortable(l.slotBytes); err != nil {
			return err
		}
		next.steps.Add(func() error { return cudadrv.MemFreeHost(ptr) })
		s.memory = ptr.Slice(l.slotBytes)
	}
	return nil
}

// put takes back a lane whose streams are idle.
func (l *lanes) put(done *lane) {
	l.mu.Lock()
	l.idle = append(l.idle, done)
	l.mu.Unlock()
	l.turns.Release(1)
}

// finish waits for the slot's copy. It tries twice, so that memory is never handed
// back under a copy unless the context is dead.
func (s *slot) finish() error {
	err := cudadrv.StreamSynchronize(s.stream)
	if err != nil {
		_ = cudadrv.StreamSynchronize(s.stream) // the first error is the one to report
	}
	return err
}

// run queues brief work on a lane's stream, and waits for it.
func (l *lanes) run(ctx context.Context, work func(cudadrv.Stream) error) error {
	next, err := l.get(ctx)
	if err != nil {
		return err
	}
	defer l.put(next)
	return l.gpu.doOnStream(func() error {
		s := &next.slots[0]
		return joined(work(s.stream), s.finish())
	})
}

func (l *lanes) close() (err error) {
	for _, idle := range l.idle {
		err = joined(err, l.gpu.cleanUp(idle.steps.Run))
	}
	return err
}
