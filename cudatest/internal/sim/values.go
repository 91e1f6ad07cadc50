//go:build linux && (amd64 || arm64)

package sim

import (
	"sync/atomic"
	"time"
	"unsafe"

	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/ccall"
)

// This file has the calls by which a stream writes a word of memory, or waits until a word has some value.

// word is the target of such a call.
type word struct{ piece }

func (c *call) word(s *stream, width uint64, write bool) word {
	valid(c.a[1]%width == 0)
	return word{c.operand(s.ctx, c.a[1], width, deviceSide, write, false).pieces[0]}
}

func (w word) address() uint64 { return uint64(uintptr(unsafe.Pointer(&w.bytes()[0]))) }

func (w word) load() uint64 {
	if w.n == 4 {
		return uint64(ccall.At[atomic.Uint32](w.address()).Load())
	}
	return ccall.At[atomic.Uint64](w.address()).Load()
}

func (w word) store(value uint64) {
	w.block.dirty = true
	if w.n == 4 {
		ccall.At[atomic.Uint32](w.address()).Store(uint32(value))
	} else {
		ccall.At[atomic.Uint64](w.address()).Store(value)
	}
}

// gone records a fault if the word's memory has been freed.
func (d *driver) gone(o *op, w word, write bool) bool {
	if w.ended != "" {
		d.useAfterFree(o, w.region, write)
	}
	return w.ended != ""
}

func valueWriter(width uint64) func(*call) {
	return func(c *call) {
		s, d, value := c.stream(0), c.driver, c.a[2]
		valid(c.uint(3) <= uint32(cu.StreamWriteValueNoMemoryBarrier))
		w := c.word(s, width, true)
		run := func(o *op) {
			if d.gone(o, w, true) {
				return
			}
			d.signalled = d.signalled.join(o.seen).with(o.tick)
			if w.onHost() { // the program may be watching the word
				d.observe(o)
			}
			w.store(value)
		}
		c.submit(s, cu.GraphNodeTypeBatchMemOp, c.name, func(_ *call, s *stream) {
			o := d.enqueueEntry(s, c.name, run)
			o.brief = true
			d.demandSoon(o)
		})
	}
}

// satisfies compares two values that have been shifted to the top of 64 bits, so that one rule serves both widths.
func satisfies(have, want uint64, condition cu.StreamWaitValueFlags, shift uint64) bool {
	switch condition {
	case cu.StreamWaitValueEq:
		return have == want
	case cu.StreamWaitValueAnd:
		return have&want != 0
	case cu.StreamWaitValueNor:
		return ^(have|want)>>shift != 0
	default:
		return int64(have-want) >= 0
	}
}

func valueWaiter(width uint64) func(*call) {
	return func(c *call) {
		s, d, condition := c.stream(0), c.driver, cu.StreamWaitValueFlags(c.uint(3))
		need(condition&cu.StreamWaitValueFlush == 0, cu.ErrNotSupported)
		valid(c.uint(3) <= uint32(cu.StreamWaitValueNor))
		w, shift := c.word(s, width, false), 64-8*width
		want := c.a[2] << shift
		run := func(o *op) {
			for !d.closed && d.sticky == cu.Success && !d.gone(o, w, false) && !satisfies(w.load()<<shift, want, condition, shift) {
				d.unlocked(func() { time.Sleep(publishDelay / 10) })
			}
			// Any write so far may have been the one, and so may anything that the host has waited for.
			o.seen = o.seen.join(d.signalled).join(d.host)
		}
		c.submit(s, cu.GraphNodeTypeBatchMemOp, c.name, func(_ *call, s *stream) { d.enqueueEntry(s, c.name, run) })
	}
}
