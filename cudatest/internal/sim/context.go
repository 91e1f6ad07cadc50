//go:build linux && (amd64 || arm64)

package sim

import (
	"fmt"
	"slices"

	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/ccall"
)

const greatestPriority = -5

type context struct {
	handle   uint64
	dev      *device
	retains  int // 0 once destroyed, and for a primary context that nobody holds
	flags    uint32
	heapUsed uint64
	peers    map[*context]uint64 // the serial at which access to each began

	streams  map[*stream]bool // with destroyed ones that still have work
	defaults map[int]*stream  // by thread; the legacy stream is at 0
	// barrier is work that everything queued from now on waits for: see loadLazily.
	barrier []*op
	retired clock // the work of streams that are gone
}

func (d *driver) newContext(dev *device) *context {
	ctx := &context{dev: dev, peers: map[*context]uint64{}, streams: map[*stream]bool{}, defaults: map[int]*stream{}}
	ctx.handle = d.adopt(ctx)
	return ctx
}

func (ctx *context) describe() string {
	switch {
	case ctx.retains == 0:
		return ""
	case ctx == ctx.dev.primary:
		return fmt.Sprintf("primary context of GPU %d (retain count %d)", ctx.dev.ordinal, ctx.retains)
	}
	return fmt.Sprintf("context %#x on GPU %d", ctx.handle, ctx.dev.ordinal)
}

// top returns the calling thread's context, which may be nil or destroyed.
func (d *driver) top() *context {
	if stack := d.stacks[ccall.Thread()]; len(stack) > 0 {
		return stack[len(stack)-1]
	}
	return nil
}

func (d *driver) current() *context {
	ctx := d.top()
	need(ctx != nil, cu.ErrInvalidContext)
	need(ctx.retains > 0, cu.ErrContextIsDestroyed)
	return ctx
}

func (d *driver) push(ctx *context) {
	thread := ccall.Thread()
	d.stacks[thread] = append(d.stacks[thread], ctx)
}

func (d *driver) pop() {
	thread := ccall.Thread()
	d.stacks[thread] = d.stacks[thread][:max(len(d.stacks[thread])-1, 0)]
}

func (c *call) context(i int) *context { return resolve[*context](c, c.a[i], cu.ErrInvalidContext) }

func (c *call) primaryRetain() {
	ctx := c.device(c.int(1)).primary
	ctx.retains++
	put(c.a[0], ctx.handle)
}

func (c *call) primaryRelease() { c.releaseContext(c.device(c.int(0)).primary) }

func (c *call) primaryGetState() {
	ctx := c.device(c.int(0)).primary
	put(c.a[1], ctx.flags)
	put(c.a[2], flag(ctx.retains > 0))
}

func (c *call) ctxCreate() {
	ctx := c.newContext(c.device(c.int(3)))
	ctx.retains, ctx.flags = 1, c.uint(2)
	c.push(ctx)
	put(c.a[0], ctx.handle)
}

func (c *call) ctxDestroy() {
	valid(c.a[0] != 0)
	ctx := c.context(0)
	need(ctx != ctx.dev.primary, cu.ErrInvalidContext)
	c.releaseContext(ctx)
	delete(c.objects, ctx.handle)
	if c.top() == ctx {
		c.pop()
	}
}

func (c *call) releaseContext(ctx *context) {
	if ctx.retains == 1 {
		c.drain(ctx)
	}
	need(ctx.retains > 0, cu.ErrInvalidContext)
	if ctx.retains--; ctx.retains == 0 {
		c.flushOutput()
		c.reclaim(c.host.covers)
		c.endContext(ctx)
	}
}

// endContext destroys what a context owns. The real driver does so in silence,
// which would hide every leak from a test that releases its context last.
func (d *driver) endContext(ctx *context) {
	leaked := func(what string) {
		if d.sticky == cu.Success {
			d.fault("leak: %s was still live when its context ended", what)
		}
	}
	for _, o := range d.objects {
		switch o := o.(type) {
		case *context:
			delete(o.peers, ctx)
		case *stream:
			if o.ctx == ctx {
				leaked(o.describe())
				d.destroyStream(o)
			}
		case *event:
			if o.ctx == ctx {
				leaked(o.describe())
				d.destroyEvent(o)
			}
		case *module:
			if o.ctx == ctx {
				leaked(o.describe())
				d.unload(o)
			}
		}
	}
	for _, r := range slices.Clone(d.regions) {
		if r.ctx == ctx {
			if r.kind != heapMemory {
				leaked(r.describe())
			}
			d.free(r, "destroyed with its context")
		}
	}
	for _, s := range ctx.defaults {
		d.destroyStream(s)
	}
	clear(ctx.defaults)
	clear(ctx.peers)
	ctx.heapUsed = 0
}

func (c *call) ctxGetCurrent() {
	var handle uint64
	if ctx := c.top(); ctx != nil {
		handle = ctx.handle
	}
	put(c.a[0], handle)
}

func (c *call) ctxSetCurrent() {
	if c.a[0] == 0 {
		c.pop()
		return
	}
	ctx := c.context(0)
	c.pop()
	c.push(ctx)
}

func (c *call) ctxPushCurrent() {
	valid(c.a[0] != 0)
	c.push(c.context(0))
}

func (c *call) ctxPopCurrent() {
	ctx := c.top()
	need(ctx != nil, cu.ErrInvalidContext)
	c.pop()
	put(c.a[0], ctx.handle)
}

func (c *call) ctxGetDevice() { put(c.a[0], int32(c.ctx.dev.ordinal)) }
func (c *call) ctxGetFlags()  { put(c.a[0], c.ctx.flags) }

func (c *call) ctxSetFlags() {
	valid(c.uint(0) <= 0xff)
	c.ctx.flags = c.uint(0)
}

func (c *call) ctxSynchronize() {
	c.spoil(func(s *stream) bool { return s.ctx == c.ctx })
	c.drain(c.ctx)
	c.synchronized()
	c.reclaim(c.host.covers)
}

// drain waits for all the work that a context has queued.
func (d *driver) drain(ctx *context) {
	var tails []*op
	for s := range ctx.streams {
		tails = append(tails, s.last)
	}
	d.host = d.host.join(ctx.retired)
	d.synchronize(tails...)
}

func (c *call) ctxGetStreamPriorityRange() {
	put(c.a[0], int32(0))
	put(c.a[1], int32(greatestPriority))
}

func (c *call) ctxEnablePeerAccess() {
	valid(c.uint(1) == 0)
	peer := c.context(0)
	need(peer.retains > 0, cu.ErrContextIsDestroyed)
	need(peer.dev != c.ctx.dev && c.ctx.dev.reaches(peer.dev), cu.ErrPeerAccessUnsupported)
	need(c.ctx.peers[peer] == 0, cu.ErrPeerAccessAlreadyEnabled)
	c.ctx.peers[peer] = serials.Add(1)
}

func (c *call) ctxDisablePeerAccess() {
	peer := c.context(0)
	need(c.ctx.peers[peer] != 0, cu.ErrPeerAccessNotEnabled)
	delete(c.ctx.peers, peer)
}
