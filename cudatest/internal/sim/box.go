//go:build linux && (amd64 || arm64)

package sim

import (
	"math"

	cu "github.com/cubind/cubind/cudadrv"
)

// This file has the copies and fills of two and three dimensions.

const (
	maxPitch = math.MaxInt32
	// maxRows bounds the simulator's own memory for one call.
	maxRows = 1 << 24
)

// extent is the size of a box. Its width is in bytes.
type extent struct{ width, height, depth uint64 }

func (e extent) bytes() uint64 { return e.width * e.height * e.depth }

// boxEnd is where a box lies at one end of a copy.
type boxEnd struct {
	memory        cu.MemoryType
	host, device  uint64
	x, y, z       uint64
	pitch, height uint64
}

// rows returns the operand that has a box's rows, and none of the bytes between them.
func (c *call) rows(s *stream, end boxEnd, size extent, write, isCopy bool) operand {
	if end.memory == cu.MemoryTypeArray {
		c.explain(cu.ErrNotSupported, "cudatest does not simulate arrays")
	}
	address, side := end.device, map[cu.MemoryType]side{cu.MemoryTypeHost: hostSide, cu.MemoryTypeDevice: deviceSide}[end.memory]
	if side == hostSide {
		address = end.host
	}
	valid(side != anySide || end.memory == cu.MemoryTypeUnified)
	valid(size.height == 1 && size.depth == 1 || end.pitch >= end.x+size.width && (end.pitch <= maxPitch || !isCopy))
	valid(size.depth == 1 || end.height >= end.y+size.height)
	if size.height > maxRows || size.depth > maxRows/size.height {
		c.explain(cu.ErrNotSupported, "cudatest simulates at most 16,777,216 rows in one call")
	}
	plane := end.pitch * end.height
	address += end.x + end.y*end.pitch + end.z*plane
	whole := c.operand(s.ctx, address, (size.depth-1)*plane+(size.height-1)*end.pitch+size.width, side, write, isCopy)
	var rows operand
	for z := range size.depth {
		for y := range size.height {
			offset := z*plane + y*end.pitch
			if whole.pieces == nil {
				rows.pageable = append(rows.pageable, whole.pageable[0][offset:][:size.width])
				continue
			}
			pieces, _ := c.span(c.find(address+offset), address+offset, size.width, serials.Load())
			rows.pieces = append(rows.pieces, pieces...)
		}
	}
	return rows
}

func (c *call) copyBox(dst, src boxEnd, size extent, async bool) {
	if s := c.streamOrLegacy(1, async); min(size.width, size.height, size.depth) > 0 {
		c.copy(s, c.rows(s, dst, size, true, true), c.rows(s, src, size, false, true), size.bytes(), async)
	}
}

func copier2D(async bool) func(*call) {
	return func(c *call) {
		p := get[cu.Memcpy2DParams](c.a[0])
		c.copyBox(
			boxEnd{memory: p.DstMemoryType, host: uint64(p.DstHost), device: uint64(p.DstDevice), x: p.DstXInBytes, y: p.DstY, pitch: p.DstPitch},
			boxEnd{memory: p.SrcMemoryType, host: uint64(p.SrcHost), device: uint64(p.SrcDevice), x: p.SrcXInBytes, y: p.SrcY, pitch: p.SrcPitch},
			extent{p.WidthInBytes, p.Height, 1}, async)
	}
}

func copier3D(async bool) func(*call) {
	return func(c *call) {
		p := get[cu.Memcpy3DParams](c.a[0])
		c.copyBox(
			boxEnd{p.DstMemoryType, uint64(p.DstHost), uint64(p.DstDevice), p.DstXInBytes, p.DstY, p.DstZ, p.DstPitch, p.DstHeight},
			boxEnd{p.SrcMemoryType, uint64(p.SrcHost), uint64(p.SrcDevice), p.SrcXInBytes, p.SrcY, p.SrcZ, p.SrcPitch, p.SrcHeight},
			extent{p.WidthInBytes, p.Height, p.Depth}, async)
	}
}

func setter2D(width uint64, async bool) func(*call) {
	return func(c *call) {
		s, size := c.streamOrLegacy(5, async), extent{c.a[3] * width, c.a[4], 1}
		if c.a[3] == 0 || size.height == 0 {
			return
		}
		valid(c.a[0]%width == 0 && (c.a[1]%width == 0 || size.height == 1) && size.width/width == c.a[3])
		c.set(s, c.rows(s, boxEnd{memory: cu.MemoryTypeDevice, device: c.a[0], pitch: c.a[1]}, size, true, false), size.bytes(), width, c.uint(2), async)
	}
}

func (c *call) memAllocPitch() {
	const alignment = 512
	width, height, element := c.a[2], c.a[3], c.uint(4)
	valid(c.a[1] != 0 && width > 0 && width <= maxPitch && height > 0 && height <= math.MaxUint32 && (element == 4 || element == 8 || element == 16))
	pitch, at := roundUp(width, alignment), c.a[1]
	c.a[1] = pitch * height
	c.memAlloc()
	put(at, pitch)
}
