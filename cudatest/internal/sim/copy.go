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
	pageable []byte
}

func (e operand) onHost() bool { return e.pieces == nil || e.pieces[0].onHost() }

func (e operand) memory() [][]byte {
	if e.pieces == nil {
		return [][]byte{e.pageable}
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
			return operand{pageable: ccall.Slice[byte](address, n)}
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
		for i, p := range pieces {
			if !d.touch(o, p, i < len(dst.pieces)) {
				return
			}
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
	upload := src.pageable != nil && !dst.onHost()
	staged := upload && n <= stagingSize
	if staged {
		src.pageable = slices.Clone(src.pageable)
	}
	before := s.tails()
	o := c.transfer(s, dst, src, n, async, func() { copyParts(dst.memory(), src.memory()) })
	if l := s.ctx.dev.linkFor(dst, src, n); l != nil && !o.done {
		l.add(o)
	}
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
		dst := c.operand(s.ctx, c.a[0], n, deviceSide, true, false)
		pattern := binary.LittleEndian.AppendUint32(nil, c.uint(1))[:width]
		o := c.transfer(s, dst, operand{}, n, async, func() {
			for _, part := range dst.memory() {
				fill(part, pattern)
			}
		})
		if !async && dst.onHost() {
			c.synchronize(o)
		}
	}
}
