package transfer

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/cubind/cubind/highlevel/internal/sys"
)

// crew starts several goroutines at once. Go wakes idle threads one after another, which on a virtual machine takes
// a millisecond for a dozen. So a goroutine that has done its task keeps its thread for a while, asleep
// in the kernel, where one call wakes them all.
type crew struct {
	bell    atomic.Uint32 // they sleep on this
	members sync.WaitGroup

	mu             sync.Mutex
	asleep, wanted int // wanted is how many of those that are asleep have yet to take the task
	task           func()
	closed         bool
}

// linger is how long a member waits for another task.
const linger = 250 * time.Millisecond

// start runs a task n times at once. Every run of the task before it must have begun.
func (c *crew) start(n int, task func()) {
	c.mu.Lock()
	woken := min(n, c.asleep)
	if woken > 0 {
		c.wanted, c.task = woken, task
	}
	c.bell.Add(1)
	c.mu.Unlock()
	sys.WakeAll(&c.bell)
	for range n - woken {
		c.members.Go(func() { c.serve(task) })
	}
}

func (c *crew) serve(task func()) {
	for ; task != nil; task = c.next() {
		task()
	}
}

// next returns nil if no task comes in time.
func (c *crew) next() (task func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.asleep++
	for end := time.Now().Add(linger); c.wanted == 0 && !c.closed && time.Now().Before(end); c.mu.Lock() {
		rung := c.bell.Load()
		c.mu.Unlock()
		sys.SleepOn(&c.bell, rung, time.Until(end))
	}
	c.asleep--
	if c.wanted == 0 {
		return nil
	}
	task = c.task
	if c.wanted--; c.wanted == 0 {
		c.task = nil // it refers to the caller's slice
	}
	return task
}

// close ends the members. No task may be running.
func (c *crew) close() {
	c.mu.Lock()
	c.closed = true
	c.bell.Add(1)
	c.mu.Unlock()
	sys.WakeAll(&c.bell)
	c.members.Wait()
}
