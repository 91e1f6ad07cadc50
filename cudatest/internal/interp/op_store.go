package interp

import "github.com/cubind/cubind/cudatest/internal/ptx"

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
//
//go:norace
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
