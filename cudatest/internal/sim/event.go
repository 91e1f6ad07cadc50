//go:build linux && (amd64 || arm64)

package sim

import (
	"fmt"

	cu "github.com/cubind/cubind/cudadrv"
)

type event struct {
	handle   uint64
	ctx      *context
	flags    cu.EventFlags
	last     *op      // this process's latest record
	captured *capture // not nil if a later record was captured
	frontier []*node  // what that record came after

	shared *block // an interprocess event's ledger
	serial uint64 // last's number in that ledger
}

func (e *event) describe() string {
	return fmt.Sprintf("event %#x of GPU %d", e.handle, e.ctx.dev.ordinal)
}

func (c *call) event(i int) *event { return resolve[*event](c, c.a[i], cu.ErrInvalidHandle) }

func (c *call) eventCreate() {
	const known = cu.EventBlockingSync | cu.EventDisableTiming | cu.EventInterprocess
	e := &event{ctx: c.ctx, flags: cu.EventFlags(c.uint(1))}
	valid(e.flags&^known == 0)
	if e.flags&cu.EventInterprocess != 0 {
		valid(e.flags&cu.EventDisableTiming != 0)
		e.shared = c.heap.allocate(ledgerSize)
		e.shared.share()
	}
	e.handle = c.adopt(e)
	put(c.a[0], e.handle)
}

func (c *call) eventDestroy() { c.destroyEvent(c.event(0)) }

func (d *driver) destroyEvent(e *event) {
	delete(d.objects, e.handle)
	if e.shared != nil {
		e.shared.disown()
		e.shared.release()
	}
}

func (c *call) eventRecord() {
	e := c.event(0)
	if e.shared != nil { // unlike an ordinary record, this one takes room in the queue
		c.traits |= fills
	}
	s := c.stream(1)
	need(e.ctx == s.ctx, cu.ErrInvalidHandle)
	if e.captured, e.frontier = s.capture, s.frontier; e.captured != nil {
		return
	}
	if e.shared == nil {
		e.last = c.enqueue(s, c.name, nil)
		return
	}
	e.last = c.enqueueEntry(s, c.name, nil)
	c.publish(e)
}

func (c *call) eventQuery() {
	e := c.event(0)
	e.checkCaptured()
	if serial, foreign := e.foreignRecord(); foreign {
		need(ledgerOf(e.shared).reached(serial), cu.ErrNotReady)
		return
	}
	c.poll(e.last)
}

func (c *call) eventSynchronize() {
	e := c.event(0)
	e.checkCaptured()
	last := e.last
	if serial, foreign := e.foreignRecord(); foreign {
		e.shared.hold()
		c.awaitForeign(e.shared, serial)
		e.shared.release()
		last = nil
	}
	c.synchronize(last)
	c.synchronized(last)
}

func (c *call) streamWaitEvent() {
	s, e, d := c.stream(0), c.event(1), c.driver
	valid(c.uint(2) <= uint32(cu.EventWaitExternal))
	need(c.uint(2) == 0, cu.ErrIllegalState)
	if e.captured != nil || s.capture != nil {
		c.waitInCapture(s, e)
		return
	}
	switch serial, foreign := e.foreignRecord(); {
	case foreign:
		e.shared.hold()
		d.enqueue(s, c.name, func(o *op) {
			d.awaitForeign(e.shared, serial)
			// The other process may have waited for work that was published here.
			o.seen = o.seen.join(d.host)
		}).cleanup = e.shared.release
	case e.last != nil:
		d.enqueue(s, c.name, nil, e.last)
	}
}

func (c *call) eventElapsedTime() {
	start, end := c.event(1), c.event(2)
	need((start.flags|end.flags)&cu.EventDisableTiming == 0, cu.ErrInvalidHandle)
	need(start.last != nil && end.last != nil && start.ctx == end.ctx, cu.ErrInvalidHandle)
	c.poll(start.last, end.last)
	put(c.a[0], float32(end.last.finished.Sub(start.last.finished).Seconds()*1000))
}
