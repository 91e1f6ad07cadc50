package transfer

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/staging"
	"github.com/cubind/cubind/highlevel/internal/undo"
)

// slot is a piece of pinned memory, and an event for the end of its copy.
type slot struct {
	memory []byte
	event  cudadrv.Event

	chunk      chunk // the one that the GPU is copying; empty if none
	unrecorded bool  // the event is not yet behind that copy
}

// lane is what a worker needs: two slots.
type lane struct {
	slots [2]slot
	pool  *lanes
}

// newLane runs with the context current, and adds the steps that destroy its result.
func (p *lanes) newLane(steps *undo.List, memory []byte) (l *lane, err error) {
	l, half := &lane{pool: p}, len(memory)/2
	for i := range l.slots {
		l.slots[i].memory = memory[i*half:][:half]
		if l.slots[i].event, err = newEvent(steps); err != nil {
			return nil, err
		}
	}
	return l, nil
}

// capacity returns the largest chunk that fits a slot.
func (l *lane) capacity() int { return len(l.slots[0].memory) - slack }

func (l *lane) busy() bool { return l.slots[0].chunk.size != 0 || l.slots[1].chunk.size != 0 }

// reset forgets copies that have finished with no worker watching, and returns l.
func (l *lane) reset() *lane {
	l.slots[0].chunk, l.slots[1].chunk = chunk{}, chunk{}
	return l
}

// lanes is a pool that hands lanes out in the order of asking. It builds up to some number of large ones as they are needed.
type lanes struct {
	gpu            *driver.Context
	built, waiting atomic.Int32

	mu      sync.Mutex
	unbuilt int
	idle    []*lane
	queue   []chan *lane // a nil that arrives is permission to build one
	steps   undo.List
}

// takeIdle returns nil if there is none. The caller holds mu.
func (p *lanes) takeIdle() *lane {
	if len(p.idle) == 0 {
		return nil
	}
	l := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return l
}

// tryGet returns an idle lane, or nil.
func (p *lanes) tryGet() *lane {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.takeIdle()
}

// has reports whether n lanes have been built.
func (p *lanes) has(n int) bool { return int(p.built.Load()) >= n }

// get waits for a lane. Building one can block in the driver, so it does that only if it may.
func (p *lanes) get(ctx context.Context, mayBuild bool) (*lane, error) {
	p.mu.Lock()
	if l := p.takeIdle(); l != nil {
		p.mu.Unlock()
		return l, nil
	}
	if p.unbuilt > 0 && mayBuild {
		p.unbuilt--
		p.mu.Unlock()
		return p.build()
	}
	turn := make(chan *lane, 1)
	p.queue = append(p.queue, turn)
	p.mu.Unlock()
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	select {
	case l := <-turn:
		if l == nil {
			return p.build()
		}
		return l, nil
	case <-ctx.Done():
		p.leave(turn)
		return nil, ctx.Err()
	}
}

// leave takes a waiter out of the queue, and passes on what it may just have got.
func (p *lanes) leave(turn chan *lane) {
	p.mu.Lock()
	p.queue = slices.DeleteFunc(p.queue, func(other chan *lane) bool { return other == turn })
	p.mu.Unlock()
	select {
	case l := <-turn:
		p.put(l)
	default:
	}
}

func (p *lanes) build() (l *lane, err error) {
	var steps undo.List
	err = p.gpu.Do(func() error {
		memory, err := newPinned(&steps, 2*(staging.MaxChunk+slack))
		if err == nil {
			l, err = p.newLane(&steps, memory)
		}
		return err
	})
	if err != nil {
		defer p.put(nil)
		return nil, errs.Join(err, p.gpu.CleanUp(steps.Run))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.steps = append(p.steps, steps...)
	p.built.Add(1)
	return l, nil
}

// put takes back an idle lane, or with nil the permission to build one.
func (p *lanes) put(l *lane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case len(p.queue) > 0:
		p.queue[0] <- l
		p.queue = p.queue[1:]
	case l == nil:
		p.unbuilt++
	default:
		p.idle = append(p.idle, l)
	}
}
