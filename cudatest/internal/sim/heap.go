//go:build linux && (amd64 || arm64)

package sim

// kernelHeapBytes is how much the kernels of a context can malloc, as on a GPU by default.
const kernelHeapBytes = 8 << 20

// heapCharge is what an allocation takes of the heap.
func heapCharge(size uint64) uint64 { return roundUp(size, 16) + 64 }

// Allocate gives each allocation a region of its own, so that it is checked like any other.
func (l *interpretedRun) Allocate(size uint64) (address uint64) {
	d, ctx := l.d, l.op.stream.ctx
	d.mu.Lock()
	defer d.mu.Unlock()
	if size = max(size, 1); size > kernelHeapBytes || ctx.heapUsed+heapCharge(size) > kernelHeapBytes {
		return 0
	}
	var r *region
	if spare := l.freed[size]; len(spare) > 0 {
		r, l.freed[size] = spare[len(spare)-1], spare[:len(spare)-1]
	} else {
		// The address is a new one, since queued work may still know an old one as something else.
		r = d.place(&region{kind: heapMemory, base: d.newAddress(size), size: size, block: d.heap.allocate(size), dev: ctx.dev, ctx: ctx})
	}
	r.spare, ctx.heapUsed = false, ctx.heapUsed+heapCharge(size)
	return r.base
}

// Free keeps the region until the kernel ends, since its workers may have it open. Meanwhile malloc can use it again.
func (l *interpretedRun) Free(address uint64) bool {
	l.d.mu.Lock()
	defer l.d.mu.Unlock()
	r := l.d.find(address)
	if r == nil || r.kind != heapMemory || r.base != address || r.spare {
		return false
	}
	r.spare, r.ctx.heapUsed = true, r.ctx.heapUsed-heapCharge(r.size)
	l.freed[r.size] = append(l.freed[r.size], r)
	return true
}

// endFreed ends the regions that a finished kernel has freed.
func (l *interpretedRun) endFreed() {
	for _, regions := range l.freed {
		for _, r := range regions {
			if r.ended == "" {
				l.d.vacate(r)
				l.d.end(r, "freed by a kernel", l.op.follows)
			}
		}
	}
}
