package interp

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/cubind/cubind/cudatest/internal/ptx"
)

var le = binary.LittleEndian

// get reads an element of 1, 2, 4 or 8 bytes. A GPU's blocks may race with each other,
// which is not for Go's race detector to report.
//
//go:norace
func get(memory []byte, size int) uint64 {
	switch size {
	case 4:
		return uint64(le.Uint32(memory))
	case 8:
		return le.Uint64(memory)
	case 2:
		return uint64(le.Uint16(memory))
	}
	return uint64(memory[0])
}

//go:norace
func put(memory []byte, size int, x uint64) {
	switch size {
	case 4:
		le.PutUint32(memory, uint32(x))
	case 8:
		le.PutUint64(memory, x)
	case 2:
		le.PutUint16(memory, uint16(x))
	default:
		memory[0] = byte(x)
	}
}

// cacheHints takes the modifiers that only advise the caches. It returns the number of
// operands that they add to the end of the instruction.
func (d *decoder) cacheHints() (operands int) {
	operands = int(bit(d.flag("L2::cache_hint")))
	d.modifiers = slices.DeleteFunc(d.modifiers, func(word string) bool {
		return strings.HasPrefix(word, "L1::") || strings.HasPrefix(word, "L2::") ||
			slices.Contains([]string{"nc", "ca", "cg", "cs", "lu", "wb"}, word)
	})
	return operands
}

// ordering takes the modifiers of the memory model. Every strong access is sequentially
// consistent here, so only whether it is strong, and whether it acts as a fence, matter.
func (d *decoder) ordering() (strong, fences bool) {
	d.flag("weak")
	d.flag("mmio")
	d.choice("cta", "cluster", "gpu", "sys")
	fences = d.choice("acquire", "release", "acq_rel", "sc") != ""
	return fences || d.choice("volatile", "relaxed", "cv", "wt") != "", fences
}

// vectorLength takes .v2, .v4 or .v8.
func (d *decoder) vectorLength() int {
	n, _ := lookUp(d, map[string]int{"v2": 2, "v4": 4, "v8": 8})
	return max(n, 1)
}

// address returns what is inside an operand's brackets.
func (d *decoder) address(o ptx.Operand) ptx.Operand {
	d.refuseElement(o)
	if o.Kind != ptx.Address || len(o.Items) != 1 {
		d.mismatch()
	}
	return o.Items[0]
}

// access decodes the use of size bytes at an operand in brackets.
func (d *decoder) access(o ptx.Operand, space ptx.Space, size int, use Use) *access {
	o = d.address(o)
	a := &access{keep: 1<<64 - 1, size: uint64(size), use: use, site: uint32(len(d.sites))}
	d.sites = append(d.sites, d.in)
	v, _ := d.variable(o)
	if o.Kind == ptx.Name {
		a.offset, o.Value = o.Value, 0
	}
	switch a.base = d.source(o, &u64); {
	case v == nil:
	case v.Space == ptx.Register && v.Size == 4:
		a.keep = u32.mask
	case v.Space != ptx.Register:
		space = v.Space
	}
	if a.window, a.global = d.window(space), space == ptx.Global || space == ptx.Const; a.window != 0 {
		a.keep = windowOffset
	}
	return a
}

// parameter returns the place of a parameter that an operand names, and the offset of an access within it.
// It returns nil for any other operand.
func (d *decoder) parameter(o ptx.Operand, size int) (*place, int) {
	o = d.address(o)
	v, _ := d.variable(o)
	if v == nil || v.Space != ptx.Param {
		return nil, 0
	}
	place, room := d.function.places[v], v.Size
	if !place.argument {
		room = alignUp(room, callParamUnit)
	}
	if size > room || o.Value > uint64(room-size) {
		return nil, 0 // the general path reports it, if a thread gets there
	}
	return place, place.offset + int(o.Value)
}

// bytes checks one lane's access at a generic address, and returns the memory.
func (w *warp) bytes(a *access, lane int, address uint64) []byte {
	w.scratch[lane] = address
	area, lanes := w.reach(a, &w.scratch, laneBit(lane))
	area.touch(&w.offsets, lanes, a)
	switch {
	case area.shared == nil:
	case a.use.Writes():
		w.checkWrites(a, area, lanes, 0)
	default:
		w.checkReads(a, area, lanes)
	}
	return area.memory[w.offsets[lane]:][:a.size]
}

// hint decodes the instructions that change only speed, and so do nothing.
func (d *decoder) hint() { d.modifiers = nil }
