//go:build linux && (amd64 || arm64)

package sim

import (
	"encoding/binary"
	"slices"

	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/ccall"
)

const (
	// An upload from pageable memory up to this size is staged, and a larger one
	// holds its caller until the stream reaches it.
	stagingSize = 64 << 10
	// Moving more than this lets go of the lock.
	briefSize = 64 << 10

	ctxSyncMemOps = 0x80
)

// side is what a call says about one end of a copy.
type side int

const (
	anySide side = iota
	hostSide
	deviceSide
)

// operand is one end of a copy or a fill.
type operand struct {
	pieces   []piece
	pageable [][]byte // in the place of pieces
}

func (e operand) onHost() bool { return e.pieces == nil || e.pieces[0].onHost() }

func (e operand) memory() [][]byte {
	if e.pieces == nil {
		return slices.Clone(e.pageable)
	}
	parts := make([][]byte, len(e.pieces))
	for i, p := range e.pieces {
		parts[i] = p.bytes()
	}
	return parts
}

// operand checks a range that ctx is to use. A copy reaches plain allocations on
// any device, through the host if need be; everything else needs a grant.
func (c *call) operand(ctx *context, address, n uint64, s side, write, isCopy bool) operand {
	r := c.find(address)
	if r == nil {
		if s != deviceSide && accessible(address, n, write) {
			return operand{pageable: [][]byte{ccall.Slice[byte](address, n)}}
		}
		c.buried(c.name, address, write)
		refuse(cu.ErrInvalidValue)
	}
	horizon := serials.Load()
	pieces, missing := c.span(r, address, n, horizon)
	valid(missing == 0)
	for _, p := range pieces {
		valid(isCopy && p.grants == nil && !p.readOnly || c.permitted(c.name, ctx, p, write, horizon))
	}
	return operand{pieces: pieces}
}

// transfer queues a move of n bytes. If the call is not async, it takes the place
// of one on the legacy stream, and waits only where the memory asks for that.
func (c *call) transfer(s *stream, dst, src operand, n uint64, async bool, move func()) *op {
	d, pieces := c.driver, slices.Concat(dst.pieces, src.pieces)
	o := d.enqueueEntry(s, c.name, func(o *op) {
		if !d.touchAll(o, dst.pieces, true) || !d.touchAll(o, src.pieces, false) {
			return
		}
		if n <= briefSize {
			move()
			return
		}
		for _, p := range pieces {
			p.block.hold()
			defer p.block.release()
		}
		d.unlocked(move)
	})
	o.brief = n <= briefSize
	o.names = func(r *region) bool { return slices.ContainsFunc(pieces, func(p piece) bool { return p.region == r }) }
	if !async {
		strict := s.ctx.flags&ctxSyncMemOps != 0
		for _, p := range pieces {
			p.implicit, strict = o, strict || p.syncMemOps
		}
		if strict {
			c.synchronize(o)
		}
	}
	return o
}

func (c *call) streamOrLegacy(i int, async bool) *stream {
	if async {
		return c.stream(i)
	}
	s := c.defaultStream(c.ctx, 0)
	c.awaitStream(s)
	return s
}

func copier(to, from side, async bool) func(*call) {
	return func(c *call) {
		if s, n := c.streamOrLegacy(3, async), c.a[2]; n > 0 {
			for _, address := range c.a[:2] { // only a copy with a context may span mappings
				r := c.find(address)
				valid(c.top() != nil || r == nil || r.kind != mappedMemory || address+n <= r.base+r.size)
			}
			c.copy(s, c.operand(s.ctx, c.a[0], n, to, true, true), c.operand(s.ctx, c.a[1], n, from, false, true), n, async)
		}
	}
}

func (c *call) memcpyPeerAsync() {
	s, n := c.stream(5), c.a[4]
	if n > 0 {
		c.copy(s, c.operand(c.context(1), c.a[0], n, deviceSide, true, true), c.operand(c.context(3), c.a[2], n, deviceSide, false, true), n, true)
	}
}

func (c *call) copy(s *stream, dst, src operand, n uint64, async bool) {
	if ctx := c.top(); ctx != nil {
		need(ctx.retains > 0, cu.ErrContextIsDestroyed)
	}
	if s.capture != nil { // even pageable memory is touched only by the replays
		c.submit(s, cu.GraphNodeTypeMemcpy, c.name, func(c *call, s *stream) {
			c.checkGrants(s, dst, src)
			c.queueCopy(s, dst, src, n, true)
		})
		return
	}
	upload := src.pageable != nil && !dst.onHost()
	staged := upload && n <= stagingSize
	if staged {
		src.pageable = [][]byte{slices.Concat(src.pageable...)}
	}
	before := s.tails()
	o := c.queueCopy(s, dst, src, n, async)
	switch {
	case upload:
		// The caller's bytes have been read on return, but need not have arrived.
		if !staged {
			c.await(o)
		}
		if !async {
			c.synchronize(before...)
		}
	case dst.pageable != nil, src.pageable != nil, !async && (dst.onHost() || src.onHost()):
		c.synchronize(o)
		c.flushOutput()
	}
	c.healthy()
}

func (c *call) queueCopy(s *stream, dst, src operand, n uint64, async bool) *op {
	o := c.transfer(s, dst, src, n, async, func() { copyParts(dst.memory(), src.memory()) })
	if l := s.ctx.dev.linkFor(dst, src, n); l != nil && !o.done {
		l.add(o)
	}
	return o
}

// checkGrants finds a right that was withdrawn between a capture and its replay.
func (c *call) checkGrants(s *stream, dst, src operand) {
	for i, p := range slices.Concat(dst.pieces, src.pieces) {
		if p.grants != nil && p.ended == "" && !c.permitted(c.name+" on "+s.String(), s.ctx, p, i < len(dst.pieces), serials.Load()) {
			return
		}
	}
}

// memcpyBatchAsync queues the copies in turn, though a GPU promises no order among them.
func (c *call) memcpyBatchAsync() {
	valid(c.a[7] > uint64(cu.StreamLegacy))
	s, count := c.stream(7), c.a[3]
	valid(count > 0 && c.a[6] > 0 && c.a[6] <= count && get[uint64](c.a[5]) == 0)
	for _, attributes := range ccall.Slice[cu.MemcpyAttributes](c.a[4], c.a[6]) {
		valid(attributes.SrcAccessOrder != cu.MemcpySrcAccessOrderInvalid)
	}
	ends := make([][2]operand, count)
	for i := range count {
		n := get[uint64](c.a[2] + 8*i)
		valid(n > 0)
		ends[i] = [2]operand{c.operand(s.ctx, get[uint64](c.a[0]+8*i), n, anySide, true, true), c.operand(s.ctx, get[uint64](c.a[1]+8*i), n, anySide, false, true)}
	}
	for i, e := range ends {
		c.awaitStream(s)
		c.copy(s, e[0], e[1], get[uint64](c.a[2]+8*uint64(i)), true)
	}
}

func copyParts(dst, src [][]byte) {
	for len(dst) > 0 {
		n := copy(dst[0], src[0])
		if dst[0] = dst[0][n:]; len(dst[0]) == 0 {
			dst = dst[1:]
		}
		if src[0] = src[0][n:]; len(src[0]) == 0 {
			src = src[1:]
		}
	}
}

func setter(width uint64, async bool) func(*call) {
	return func(c *call) {
		s, n := c.streamOrLegacy(3, async), c.a[2]*width
		if c.a[2] == 0 {
			return
		}
		valid(c.a[0]%width == 0 && n/width == c.a[2])
		c.set(s, c.operand(s.ctx, c.a[0], n, deviceSide, true, false), n, width, c.uint(1), async)
	}
}

// set fills n bytes with the low bytes of a value.
func (c *call) set(s *stream, dst operand, n, width uint64, value uint32, async bool) {
	pattern := binary.LittleEndian.AppendUint32(nil, value)[:width]
	c.submit(s, cu.GraphNodeTypeMemset, c.name, func(c *call, s *stream) {
		c.checkGrants(s, dst, operand{})
		o := c.transfer(s, dst, operand{}, n, async, func() {
			for i := 0; i < len(dst.pieces) && value == 0; i++ {
				dst.pieces[i].block.zero(dst.pieces[i].offset, dst.pieces[i].n)
			}
			if value != 0 || dst.pieces == nil {
				for _, part := range dst.memory() {
					fill(part, pattern)
				}
			}
		})
		if !async && dst.onHost() {
			c.synchronize(o)
		}
	})
}
