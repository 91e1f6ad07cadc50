package interp

import (
	"math"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/cubind/cubind/cudatest/internal/floats"
)

// update replaces an aligned element with f of it, atomically, and returns the old value.
// Other workers, the host and other processes may be using the same memory.
func update(memory []byte, size int, f func(old uint64) uint64) uint64 {
	// The pointers below are aligned, and stay within the aligned word that holds the element.
	p := unsafe.Pointer(&memory[0])
	if size == 8 {
		for word := (*atomic.Uint64)(p); ; {
			if old := word.Load(); word.CompareAndSwap(old, f(old)) {
				return old
			}
		}
	}
	skipped := int(uintptr(p) & 3)
	shift, field := 8*skipped, uint32(1)<<(8*size)-1
	for word := (*atomic.Uint32)(unsafe.Add(p, -skipped)); ; {
		whole := word.Load()
		old := uint64(whole >> shift & field)
		if word.CompareAndSwap(whole, whole&^(field<<shift)|uint32(f(old))&field<<shift) {
			return old
		}
	}
}

func doubleSum(a, b uint64) uint64 {
	return math.Float64bits(math.Float64frombits(a) + math.Float64frombits(b))
}

// globalDoubleSum is done by the memory system, which passes on a NaN without making it quiet.
func globalDoubleSum(old, b, _ uint64) uint64 {
	for _, x := range [...]uint64{b, old} {
		if floats.Double.IsNaN(x) {
			return x
		}
	}
	return keepNaN(doubleSum(old, b))
}

// atomicOperation returns what an atom or a red makes of the old value and its operands.
// A float sum flushes denormals in global memory, but not in shared memory.
func (d *decoder) atomicOperation(name string, t *dataType) (inGlobal, inShared laneFunc) {
	greater := name == "max"
	if t.is(floatClasses) && name != "exch" && name != "cas" {
		d.require(name == "add" || name == "min" || greater)
		if t.bits == 64 {
			return globalDoubleSum, func(old, b, _ uint64) uint64 { return keepNaN(doubleSum(old, b), old, b) }
		}
		operation := func(flush bool) laneFunc {
			r := &floatRules{Format: t.format, flush: flush}
			return t.elementwise(func(old, b, _ uint64) uint64 {
				if name != "add" {
					return r.extreme(r.operand(old), r.operand(b), greater)
				}
				return r.finish(r.Add(r.value(old), r.value(b), floats.NearestEven))
			})
		}
		return operation(*t == f32), operation(false)
	}
	f := map[string]laneFunc{
		"and":  func(old, b, _ uint64) uint64 { return old & b },
		"or":   func(old, b, _ uint64) uint64 { return old | b },
		"xor":  func(old, b, _ uint64) uint64 { return old ^ b },
		"add":  func(old, b, _ uint64) uint64 { return old + b },
		"exch": func(_, b, _ uint64) uint64 { return b },
		"min":  func(old, b, _ uint64) uint64 { return t.extreme(old, b, false) },
		"max":  func(old, b, _ uint64) uint64 { return t.extreme(old, b, true) },
		"inc":  func(old, b, _ uint64) uint64 { return (old + 1) * bit(old < b&t.mask) },
		"dec":  func(old, b, _ uint64) uint64 { return min(old-1, b&t.mask) },
		"cas": func(old, b, c uint64) uint64 {
			if old == b&t.mask {
				return c
			}
			return old
		},
	}[name]
	return f, f
}

// atomic decodes atom, and red, which has no result.
func (d *decoder) atomic() {
	hints := d.cacheHints()
	_, fences := d.ordering()
	space, _ := lookUp(d, spaces)
	name := d.needChoice("and", "or", "xor", "add", "exch", "min", "max", "inc", "dec", "cas")
	d.flag("noftz")
	n, t := d.vectorLength(), d.nextType(valueClasses)
	inGlobal, inShared := d.atomicOperation(name, t)

	swaps, hasResult, size := name == "cas", d.name == "atom", t.size()
	operands, to := d.operands(2+int(bit(hasResult)+bit(swaps))+hints), slices.Repeat([]register{sinkRegister}, n)
	if hasResult {
		if operands[0].Name != sink {
			to = d.registerList(d.elements(operands[0], n))
		}
		operands = operands[1:]
	}
	a, b := d.access(operands[0], space, n*size, Update), d.sourceList(d.elements(operands[1], n), t)
	c := b[0]
	if a.swaps = swaps; swaps {
		c = d.source(operands[2], t)
	}
	// Locks and flags are written so, often with no fence. Any other operation is taken for
	// a signal only after a fence, or a histogram would seem to order all its threads.
	alwaysSignals := swaps || name == "exch"

	d.emit(func(w *warp, lanes mask) {
		w.fence(lanes, fences)
		for lanes != 0 {
			area, these := w.reach(a, w.read(a.base), lanes)
			lanes &^= these
			area.touch(&w.offsets, these, a)
			operation := inGlobal
			if area.shared != nil {
				operation = inShared
			}
			for lane := range these.each {
				at := int(w.offsets[lane])
				if hasResult {
					w.observe(lane, area.address+uint64(at))
				}
				if area.shared != nil {
					w.checkWrites(a, area, laneBit(lane), 0)
				}
				for i, element := range to {
					x, y := w.read(b[i])[lane], w.read(c)[lane]
					w.registers[element][lane] = update(area.memory[at+i*size:], size, func(old uint64) uint64 { return operation(old, x, y) })
				}
				if address := area.address + uint64(at); alwaysSignals || w.order.fenced.has(lane) {
					w.signal(lane, address)
				}
			}
			if hasResult {
				w.notePolls(area, these, to[0])
			}
		}
	})
}

// observeAll orders lanes after the threads that have signalled through the addresses that they are about to read.
func (w *warp) observeAll(area *area, lanes mask, fences bool) {
	w.fence(lanes, fences)
	for lane := range lanes.each {
		w.observe(lane, area.address+uint64(w.offsets[lane]))
	}
}

// notePolls tells the watch for waiting loops what lanes have just read into a register.
func (w *warp) notePolls(area *area, lanes mask, values register) {
	w.fence(lanes, false)
	for lane := range lanes.each {
		w.polled(area.address+uint64(w.offsets[lane]), w.registers[values][lane])
	}
}

// fence keeps the host's processor from moving accesses across this point. If the
// kernel asked for a fence, it also notes that the lanes' later atomics may be signals.
func (w *warp) fence(lanes mask, asked bool) {
	w.block.hostFence.Add(1)
	if asked && lanes&^w.order.fenced != 0 {
		w.order.fenced |= lanes
		w.block.fenced.Store(true)
	}
}

func (d *decoder) fence() {
	d.modifiers = slices.DeleteFunc(d.modifiers, isModifier) // its kind and its scope make no difference here
	d.emit(func(w *warp, lanes mask) { w.fence(lanes, true) })
}
