package track

import (
	"sync"
	"sync/atomic"
)

// Closer makes an object's Close do its work once, and makes every other Close wait for
// that. So whichever call returns, the object has been closed. It is only four bytes,
// because every buffer has one.
type Closer struct{ state atomic.Uint32 }

// The states of a closer.
const (
	closerOpen    = iota
	closerRunning // a Close is at work
	closerAwaited // and another is waiting for it
	closerKept    // the last Close could not finish, and the next tries again
	closerDone
)

// closerWaiters serves all closers, since two calls of one Close seldom meet.
var closerWaiters = sync.NewCond(new(sync.Mutex))

// Started reports whether Close has been called.
func (c *Closer) Started() bool { return c.state.Load() != closerOpen }

// Run calls fn unless an earlier call has finished the job. If fn reports that it has
// kept the object, the next call runs it again, with retry set.
func (c *Closer) Run(fn func(retry bool) (kept bool, err error)) (err error) {
	proceed, retry := c.Begin()
	if !proceed {
		return nil
	}
	kept := false
	defer func() { c.End(kept) }()
	kept, err = fn(retry)
	return err
}

// Begin is the first half of Run. If the caller is to proceed, it must call End.
func (c *Closer) Begin() (proceed, retry bool) {
	before := uint32(closerOpen)
	for !c.state.CompareAndSwap(before, closerRunning) {
		if before = c.awaitOther(); before == closerDone {
			return false, false
		}
	}
	return true, before == closerKept
}

// End is the second half of Run.
func (c *Closer) End(kept bool) {
	after := uint32(closerDone)
	if kept {
		after = closerKept
	}
	if c.state.Swap(after) == closerAwaited {
		closerWaiters.L.Lock()
		closerWaiters.Broadcast()
		closerWaiters.L.Unlock()
	}
}

// awaitOther returns the state once no Close is at work.
func (c *Closer) awaitOther() uint32 {
	closerWaiters.L.Lock()
	defer closerWaiters.L.Unlock()
	for {
		state := c.state.Load()
		if state != closerRunning && state != closerAwaited {
			return state
		}
		if c.state.CompareAndSwap(state, closerAwaited) {
			closerWaiters.Wait()
		}
	}
}
