//go:build linux && (amd64 || arm64)

package sim

import (
	"slices"
	"sync"
	"time"
)

// This file has the ways in which a real driver holds up its callers, and one stream
// holds up another. None of them orders work: the checks for a missing wait take no
// credit from a stall. The numbers were measured on an H100 and an H200.
const (
	// queueDepth is how many launches, copies and fills a stream holds. The next one blocks.
	queueDepth = 1021
	// copyQueues is how many streams can have copies outstanding over the link in one
	// direction. A copy on any further stream waits until one of them has none left.
	copyQueues = 4
	// inlineUpload is the largest upload that travels with the commands, and needs no copy queue.
	inlineUpload = 24 << 10
)

// stalls is the state of the calls that are blocked.
type stalls struct {
	changed  sync.Cond // on the driver's lock; it is signalled when an op or a stall ends
	stalling int       // calls that are waiting for a whole context
	blocked  int       // calls that are waiting for room in a stream
}

// waitUntil lets go of the lock until a condition holds, or the simulator closes.
func (d *driver) waitUntil(condition func() bool) {
	for !d.closed && !condition() {
		d.changed.Wait()
	}
}

// awaitTurn holds a call up for as long as the driver's own locks would.
func (c *call) awaitTurn(traits trait) {
	switch {
	case traits&exclusive != 0:
		c.waitUntil(func() bool { return c.stalling == 0 && c.blocked == 0 })
	case traits&queues != 0:
		c.waitUntil(func() bool { return c.stalling == 0 })
	}
}

// awaitStream blocks while another call is blocked on s, or while s has no room for this one.
func (c *call) awaitStream(s *stream) {
	c.waitUntil(func() bool { return !s.blocked })
	if c.traits&fills == 0 || s.entries < queueDepth {
		return
	}
	s.blocked = true
	c.blocked++
	c.demand(s.last)
	c.waitUntil(func() bool { return s.entries < queueDepth })
	s.blocked = false
	c.blocked--
	c.changed.Broadcast()
}

// stall waits for all of a context's work, and meanwhile holds up other threads' calls.
func (d *driver) stall(ctx *context) {
	d.stalling++
	d.outwait(ctx)
	d.stalling--
	d.changed.Broadcast()
}

// stallAfterFree is stall for a call that has freed a region. If queued work still needs
// the region, the test is about to fail, and that work is left to meet the fault in its own time.
func (d *driver) stallAfterFree(r *region) {
	for s := range d.busy {
		if slices.ContainsFunc(s.queue, func(o *op) bool { return o.names != nil && o.names(r) }) {
			return
		}
	}
	d.stall(r.ctx)
}

// outwait waits for all of a context's work. The driver does not promise this wait, so
// the host's clock learns nothing from it, and it gives up rather than hang a test.
func (d *driver) outwait(ctx *context) { d.outwaitOps(d.tailsOf(ctx)) }

// tailsOf returns the last op of each of a context's streams that has work left.
func (d *driver) tailsOf(ctx *context) (tails []*op) {
	for s := range d.busy {
		if s.ctx == ctx {
			tails = append(tails, s.last)
		}
	}
	return tails
}

// loadLazily puts a kernel's code on the GPU when it is first needed. The caller does not
// wait, but the context's later work, on every stream, waits for all that is queued now.
func (d *driver) loadLazily(f *function) {
	if !f.loaded {
		f.loaded = true
		f.module.ctx.barrier = d.tailsOf(f.module.ctx)
	}
}

func (ctx *context) pendingBarrier() []*op {
	if !slices.ContainsFunc(ctx.barrier, func(o *op) bool { return !o.done }) {
		ctx.barrier = nil
	}
	return ctx.barrier
}

func (d *driver) outwaitOps(tails []*op) {
	for _, o := range tails {
		d.demand(o)
	}
	if len(tails) == 0 {
		return
	}
	expired := false
	defer time.AfterFunc(d.kernelTimeout, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		expired = true
		d.changed.Broadcast()
	}).Stop()
	d.waitUntil(func() bool {
		for len(tails) > 0 && tails[0].done {
			tails = tails[1:]
		}
		return expired || len(tails) == 0
	})
}

// link is one direction of a GPU's link to the host. It holds each stream's unfinished copies, oldest first.
type link map[*stream][]*op

// linkFor returns the link whose queues a copy needs, or nil.
func (dev *device) linkFor(dst, src operand, n uint64) link {
	switch {
	case dst.onHost() == src.onHost():
		return nil
	case dst.onHost():
		return dev.down
	case n > inlineUpload:
		return dev.up
	}
	return nil
}

func (l link) add(o *op) {
	o.link, o.ticket = l, serials.Add(1)
	l[o.stream] = append(l[o.stream], o)
}

func (l link) remove(o *op) {
	if l[o.stream] = l[o.stream][1:]; len(l[o.stream]) == 0 {
		delete(l, o.stream)
	}
}

// jam returns the earlier copies that keep o from a queue, one for each stream. It returns nil if o can go.
func (l link) jam(o *op) (earlier []*op) {
	if len(l) <= copyQueues {
		return nil
	}
	for s, copies := range l {
		if s != o.stream && copies[0].ticket < o.ticket {
			earlier = append(earlier, copies[0])
		}
	}
	if len(earlier) < copyQueues {
		return nil
	}
	return earlier
}

// awaitCopyQueue returns when a copy that is next in its stream can start.
func (d *driver) awaitCopyQueue(o *op) {
	for earlier := o.link.jam(o); earlier != nil && !d.closed; earlier = o.link.jam(o) {
		for _, other := range earlier {
			d.demand(other)
		}
		d.waitUntil(func() bool { return slices.ContainsFunc(earlier, func(other *op) bool { return other.done }) })
	}
}
