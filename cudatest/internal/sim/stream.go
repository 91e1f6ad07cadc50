//go:build linux && (amd64 || arm64)

package sim

import (
	"fmt"

	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/ccall"
)

// contextFreeVersion is the first driver seen to take a stream's context from the
// stream, whatever is current. That has been seen only in a process with one GPU.
const contextFreeVersion = 13000

// streamRoom is the free GPU memory without which no stream can be made.
const streamRoom = 4096

type stream struct {
	tick       // of its last op
	handle, id uint64
	ctx        *context
	flags      cu.StreamFlags
	priority   int32
	destroyed  bool

	queue      []*op
	last, aged *op
	wanted     uint64
	running    bool
	entries    int  // the ops in the queue that take room
	blocked    bool // a call is waiting for room
	capture    *capture
	frontier   []*node // in a capture, what its next work comes after
	name       string  // of one on which a graph runs
	seen       clock   // as of its last finished op
	inherited  clock   // the legacy stream's: the work of blocking streams that are gone
}

func (s *stream) String() string {
	if s.name != "" {
		return s.name
	}
	if s.handle <= uint64(cu.StreamPerThread) {
		return fmt.Sprintf("the default stream of GPU %d", s.ctx.dev.ordinal)
	}
	return fmt.Sprintf("stream %#x of GPU %d", s.handle, s.ctx.dev.ordinal)
}

func (s *stream) describe() string { return s.String() }
func (s *stream) legacy() bool     { return s.handle == uint64(cu.StreamLegacy) }
func (s *stream) blocking() bool   { return !s.legacy() && s.flags&cu.StreamNonBlocking == 0 }

// implicit returns the ops on other streams that the next op here must follow.
func (s *stream) implicit() (ops []*op) {
	if legacy := s.ctx.defaults[0]; s.blocking() && legacy != nil && legacy.last != nil {
		return []*op{legacy.last}
	}
	if s.legacy() {
		for other := range s.ctx.streams {
			// A stream that has read a kernel's flag counts that kernel as seen, though it may still be running.
			if other.blocking() && other.last != nil && (!other.last.done || !s.seen.covers(other.tick)) {
				ops = append(ops, other.last)
			}
		}
	}
	return ops
}

// tails returns the ops that a wait for the stream is a wait for.
func (s *stream) tails() []*op {
	if s.legacy() {
		return append(s.implicit(), s.last)
	}
	return []*op{s.last}
}

func (d *driver) newStream(ctx *context) *stream {
	s := &stream{tick: d.newLane(), id: serials.Add(1), ctx: ctx}
	ctx.streams[s] = true
	return s
}

func (d *driver) defaultStream(ctx *context, thread int) *stream {
	if ctx.defaults[thread] == nil {
		s := d.newStream(ctx)
		s.handle = uint64(cu.StreamLegacy) + uint64(flag(thread != 0))
		ctx.defaults[thread] = s
	}
	return ctx.defaults[thread]
}

func (d *driver) destroyStream(s *stream) {
	delete(d.objects, s.handle)
	if c := s.capture; c != nil && c.streams[0] == s {
		d.leave(c)
		d.destroyGraph(c.graph)
	}
	delete(d.capturing, s)
	if s.destroyed = true; len(s.queue) == 0 {
		d.retire(s)
	}
}

// anyStream returns the stream in an argument.
func (c *call) anyStream(i int) *stream {
	switch cu.Stream(c.a[i]) {
	case 0, cu.StreamLegacy:
		return c.defaultStream(c.current(), 0)
	case cu.StreamPerThread:
		return c.defaultStream(c.current(), ccall.Thread())
	}
	return resolve[*stream](c, c.a[i], cu.ErrInvalidHandle)
}

// stream is anyStream for a call that queues work or waits for it.
func (c *call) stream(i int) *stream {
	s := c.anyStream(i)
	need(c.version >= contextFreeVersion || c.top() == s.ctx, cu.ErrInvalidContext)
	if len(c.devices) > 1 {
		c.current()
	}
	if s.capture != nil {
		c.checkCapturable(s)
	}
	c.awaitStream(s)
	return s
}

func (c *call) streamCreate() {
	c.a[2] = 0
	c.streamCreateWithPriority()
}

func (c *call) streamCreateWithPriority() {
	valid(c.uint(1) <= uint32(cu.StreamNonBlocking))
	c.ctx.dev.needRoom(streamRoom)
	s := c.newStream(c.ctx)
	s.flags, s.priority = cu.StreamFlags(c.uint(1)), int32(min(0, max(greatestPriority, c.int(2))))
	s.handle = c.adopt(s)
	put(c.a[0], s.handle)
}

func (c *call) streamDestroy() {
	need(c.a[0] > uint64(cu.StreamPerThread), cu.ErrInvalidHandle)
	c.destroyStream(c.anyStream(0))
}

func (c *call) streamQuery() {
	s := c.stream(0)
	c.poll(s.tails()...)
	c.host = c.host.join(s.inherited)
}

func (c *call) streamSynchronize() {
	s := c.stream(0)
	c.host = c.host.join(s.inherited)
	tails := s.tails()
	c.synchronize(tails...)
	c.synchronized(tails...)
}

func (c *call) streamGetCtx()      { put(c.a[1], c.anyStream(0).ctx.handle) }
func (c *call) streamGetPriority() { put(c.a[1], c.anyStream(0).priority) }
func (c *call) streamGetID()       { put(c.a[1], c.anyStream(0).id) }
func (c *call) streamGetFlags()    { put(c.a[1], c.anyStream(0).flags) }

// launchHostFunc starts the stream at once, since the program may be waiting for
// the function by means that the simulator cannot see. By the same means the
// function may pass on what came before it, and hold back what comes after.
func (c *call) launchHostFunc() {
	s, d, fn, data := c.stream(0), c.driver, uintptr(c.a[1]), c.a[2]
	valid(fn != 0)
	c.submit(s, cu.GraphNodeTypeHost, "host function", func(_ *call, s *stream) {
		d.demand(d.enqueue(s, "cuLaunchHostFunc", func(o *op) {
			d.observe(o)
			d.flushOutput()
			d.unlocked(func() { ccall.Call(fn, []uint64{data}, 0, nil) })
			o.seen = o.seen.join(d.host)
		}))
	})
}
