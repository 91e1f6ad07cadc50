package interp

import (
	"slices"
	"unsafe"

	"github.com/cubind/cubind/cudatest/internal/ptx"
)

func (d *decoder) load() {
	hints := d.cacheHints()
	strong, fences := d.ordering()
	space, _ := lookUp(d, spaces)
	n, t := d.vectorLength(), d.nextType(valueClasses)
	operands, size := d.operands(2+hints), t.size()
	elements := d.elements(operands[0], n)
	to := d.registerList(elements)
	if place, offset := d.parameter(operands[1], n*size); place != nil {
		d.loadParameter(to, t, place, offset)
		return
	}
	a := d.access(operands[1], space, n*size, Read)
	if strong {
		a.use = Poll
	}
	// The compiler may load more than the source names, where it knows that the alignment makes
	// that safe: four floats for three, say. Only what the source named counts as an access.
	switch room := d.roomAt(operands[1], size); {
	case n > 1 && slices.ContainsFunc(elements, d.isUnused):
		d.loadUsedElements(a, elements, t, fences)
	case n == 1 && room > 0 && room < size && !strong:
		d.loadEnd(a, to[0], room)
	default:
		d.emitLoad(a, to, t, fences)
	}
}

// isUnused reports whether nothing but one load names a register.
func (d *decoder) isUnused(o ptx.Operand) bool {
	if d.mentions == nil {
		d.mentions = map[registerName]int{}
		for i := range d.function.source.Body {
			d.countMentions(d.function.source.Body[i].Scope, d.function.source.Body[i].Operands)
		}
	}
	v, n := d.variable(o)
	return o.Name == sink || d.mentions[registerName{v, n}] == 1 && !slices.Contains(d.function.source.Results, v)
}

func (d *decoder) countMentions(scope *ptx.Scope, operands []ptx.Operand) {
	for _, o := range operands {
		if v, n := scope.Find(o.Name); v != nil {
			d.mentions[registerName{v, n}]++
		}
		d.countMentions(scope, o.Items)
	}
}

// loadUsedElements loads a vector one element at a time. The whole of it must still be aligned.
func (d *decoder) loadUsedElements(whole *access, elements []ptx.Operand, t *dataType, fences bool) {
	// The copy outlasts the address's register, which may be one of the elements.
	base := d.computed(func(w *warp, out *vec) { *out = *w.read(whole.base) })
	d.emit(func(w *warp, lanes mask) {
		for lane := range lanes.each {
			w.checkAlignment(whole, lane, whole.address(w.read(base)[lane]))
		}
	})
	for i, element := range elements {
		if !d.isUnused(element) {
			part := *whole
			part.base, part.offset, part.size = base, whole.offset+uint64(i*t.size()), uint64(t.size())
			d.emitLoad(&part, []register{d.register(element)}, t, fences)
		}
	}
}

// roomAt returns how many bytes of a variable lie from an address on, if the address names that
// variable and is known to be a multiple of size. Otherwise it returns 0.
func (d *decoder) roomAt(o ptx.Operand, size int) int {
	o = d.address(o)
	v, _ := d.variable(o)
	if v == nil || v.Space == ptx.Register || v.Align < size || o.Value%uint64(size) != 0 || o.Value >= uint64(v.Size) {
		return 0
	}
	return v.Size - int(o.Value)
}

// loadEnd loads a word of which only the first n bytes lie in its variable.
func (d *decoder) loadEnd(whole *access, to register, n int) {
	oneByte := *whole
	oneByte.size = 1
	d.emit(func(w *warp, lanes mask) {
		for lane := range lanes.each {
			var word [8]byte
			for i := range n {
				word[i] = w.bytes(&oneByte, lane, w.read(whole.base)[lane]+uint64(i))[0]
			}
			w.registers[to][lane] = le.Uint64(word[:])
		}
	})
}

func (d *decoder) emitLoad(a *access, to []register, t *dataType, fences bool) {
	size, strong := t.size(), a.use.strong()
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
//go:nocheckptr
func gather(out *vec, memory []byte, offsets *[warpSize]uint32, lanes mask, size int, sign uint64) {
	if lanes == allLanes && size == 4 && sign == 0 {
		// This is the hottest loop of most kernels. Reach has checked that each word is aligned and lies in memory.
		base, _, _ := unsafe.Pointer(unsafe.SliceData(memory)), &out[0], &offsets[0] // the last two hoist the checks for nil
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
