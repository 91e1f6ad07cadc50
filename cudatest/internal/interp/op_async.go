package interp

import "github.com/cubind/cubind/cudatest/internal/ptx"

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

// copyAsyncArrive tells an mbarrier that a thread's copies are done, as they always are.
// Without .noinc that arrival is an extra one, which leaves the count as it was.
func (d *decoder) copyAsyncArrive() {
	d.require(d.flag("arrive"))
	count := bit(d.flag("noinc"))
	space, _ := lookUp(d, spaces)
	d.nextType(bitsClass)
	a := d.access(d.operands(1)[0], space, 8, Update)
	d.emit(func(w *warp, lanes mask) {
		for lane := range lanes.each {
			w.arriveAt(a, lane, count, false)
		}
	})
}
