package interp

import (
	"encoding/binary"
	"slices"
	"strings"
	"unsafe"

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

func (d *decoder) load() {
	hints := d.cacheHints()
	strong, fences := d.ordering()
	space, _ := lookUp(d, spaces)
	n, t := d.vectorLength(), d.nextType(valueClasses)
	operands, size := d.operands(2+hints), t.size()
	to := d.registerList(d.elements(operands[0], n))
	if place, offset := d.parameter(operands[1], n*size); place != nil {
		d.loadParameter(to, t, place, offset)
		return
	}
	a := d.access(operands[1], space, n*size, Read)
	if strong {
		a.use = Poll
	}
	d.emit(func(w *warp, lanes mask) {
		for lanes != 0 {
			area, these := w.reach(a, w.read(a.base), lanes)
			lanes &^= these
			if strong {
				w.observeAll(area, these, fences)
			}
			area.touch(&w.offsets, these, a)
			if area.shared != nil {
				w.checkReads(a, area, these)
			}
			for i, element := range to {
				gather(&w.registers[element], area.memory[i*size:], &w.offsets, these, size, t.sign)
			}
			if strong {
				w.notePolls(area, these, to[0])
			}
		}
	})
}

// gather reads one element for each lane, and extends it if it has a sign bit.
//
//go:norace
func gather(out *vec, memory []byte, offsets *[warpSize]uint32, lanes mask, size int, sign uint64) {
	if lanes == allLanes && size == 4 && sign == 0 {
		// This is the hottest loop of most kernels. Reach has checked that each word is aligned and lies in memory.
		base := unsafe.Pointer(unsafe.SliceData(memory))
		for i := 0; i < warpSize; i += 4 {
			out[i] = uint64(*(*uint32)(unsafe.Add(base, offsets[i])))
			out[i+1] = uint64(*(*uint32)(unsafe.Add(base, offsets[i+1])))
			out[i+2] = uint64(*(*uint32)(unsafe.Add(base, offsets[i+2])))
			out[i+3] = uint64(*(*uint32)(unsafe.Add(base, offsets[i+3])))
		}
		return
	}
	for i := range lanes.each {
		out[i] = (get(memory[offsets[i]:], size) ^ sign) - sign
	}
}

func (d *decoder) loadParameter(to []register, t *dataType, place *place, offset int) {
	size := t.size()
	d.emit(func(w *warp, lanes mask) {
		for i, element := range to {
			if place.argument {
				w.broadcast(element, lanes, (get(w.block.Arguments[offset+i*size:], size)^t.sign)-t.sign)
				continue
			}
			for lane := range lanes.each {
				w.registers[element][lane] = (get(w.frame.bytes(lane, offset+i*size), size) ^ t.sign) - t.sign
			}
		}
	})
}

func (d *decoder) store() {
	hints := d.cacheHints()
	strong, fences := d.ordering()
	space, _ := lookUp(d, spaces)
	n, t := d.vectorLength(), d.nextType(valueClasses)
	operands, size := d.operands(2+hints), t.size()
	from := d.sourceList(d.elements(operands[1], n), t)
	if place, offset := d.parameter(operands[0], n*size); place != nil && !place.argument {
		d.emit(func(w *warp, lanes mask) {
			for i, element := range from {
				for lane := range lanes.each {
					put(w.frame.bytes(lane, offset+i*size), size, w.read(element)[lane])
				}
			}
		})
		return
	}
	a := d.access(operands[0], space, n*size, Write)
	if space == ptx.Const {
		d.invalid("constant memory cannot be written")
	}
	if strong {
		a.use = Update
	}
	d.emit(func(w *warp, lanes mask) {
		for lanes != 0 {
			area, these := w.reach(a, w.read(a.base), lanes)
			lanes &^= these
			area.touch(&w.offsets, these, a)
			if strong {
				w.fence(these, fences)
			}
			unchanged := these
			for i, element := range from {
				if area.shared != nil {
					unchanged &= exchange(area.memory[i*size:], w.read(element), &w.offsets, these, size)
				} else {
					scatter(area.memory[i*size:], w.read(element), &w.offsets, these, size)
				}
			}
			if area.shared != nil {
				w.checkWrites(a, area, these, unchanged)
			}
			if strong {
				for lane := range these.each {
					w.signal(lane, area.address+uint64(w.offsets[lane]))
				}
			}
		}
	})
}

// scatter writes one element for each lane.
//
//go:norace
func scatter(memory []byte, values *vec, offsets *[warpSize]uint32, lanes mask, size int) {
	if lanes == allLanes && size == 4 {
		for i, at := range offsets {
			le.PutUint32(memory[at:at+4], uint32(values[i]))
		}
		return
	}
	for i := range lanes.each {
		put(memory[offsets[i]:], size, values[i])
	}
}

// exchange is scatter that also returns the lanes whose element had the same value before.
func exchange(memory []byte, values *vec, offsets *[warpSize]uint32, lanes mask, size int) (unchanged mask) {
	if lanes == allLanes && size == 4 {
		for i, at := range offsets {
			word := memory[at : at+4]
			unchanged = unchanged>>1 | mask(bit(le.Uint32(word) == uint32(values[i])))<<31
			le.PutUint32(word, uint32(values[i]))
		}
		return unchanged
	}
	for i := range lanes.each {
		unchanged |= mask(bit((get(memory[offsets[i]:], size)^values[i])<<(64-8*size) == 0)) << i
		put(memory[offsets[i]:], size, values[i])
	}
	return unchanged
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

// copyAsync decodes cp.async. The copy happens at once, so there is never anything to wait for.
func (d *decoder) copyAsync() {
	d.require(d.flag("async"))
	if d.flag("mbarrier") {
		d.copyAsyncArrive()
		return
	}
	if d.choice("commit_group", "wait_group", "wait_all") != "" {
		d.operands(0, 1)
		return
	}
	hints := d.cacheHints()
	d.require(d.choice("shared", "shared::cta") != "" && d.flag("global"))
	operands := d.operands(3+hints, 4+hints)
	size := int(d.immediate(operands[2]))
	if size != 4 && size != 8 && size != 16 {
		d.mismatch()
	}
	to, whole := d.access(operands[0], ptx.Shared, size, Write), d.access(operands[1], ptx.Global, size, Read)
	oneByte, count, skip := *whole, source{fixed: d.constant(uint64(size))}, predicate{}
	oneByte.size = 1
	if len(operands) == 4+hints {
		if v, _ := d.variable(operands[3]); v != nil && v.Predicate {
			skip = d.predicateOf(operands[3])
		} else {
			count = d.source(operands[3], &u32)
		}
	}
	d.emit(func(w *warp, lanes mask) {
		for lane := range lanes.each {
			// What is not read is filled with zeros.
			var data [16]byte
			from, n := w.read(whole.base)[lane], min(int(uint16(w.read(count)[lane])), size)
			switch {
			case w.test(skip).has(lane):
			case n == size:
				copy(data[:], w.bytes(whole, lane, from))
			default:
				for i := range n {
					data[i] = w.bytes(&oneByte, lane, from+uint64(i))[0]
				}
			}
			copy(w.bytes(to, lane, w.read(to.base)[lane]), data[:])
		}
	})
}

// hint decodes the instructions that change only speed, and so do nothing.
func (d *decoder) hint() { d.modifiers = nil }
