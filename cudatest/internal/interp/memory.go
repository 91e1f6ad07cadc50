package interp

import (
	"fmt"
	"slices"

	"github.com/cubind/cubind/cudatest/internal/ptx"
)

// Use is what an instruction does with memory.
type Use uint8

// The uses. Threads communicate by the last two, which are called strong.
const (
	Read   Use = iota
	Write      // a plain store
	Poll       // a volatile or atomic load
	Update     // an atomic operation, or a volatile store
	useCount
)

// Writes reports whether the use changes memory.
func (u Use) Writes() bool { return u == Write || u == Update }
func (u Use) strong() bool { return u >= Poll }

func (u Use) String() string { return [...]string{"reads", "writes", "reads", "updates"}[u] }

// A generic address of anything but global memory is a window's base plus a 32-bit address
// in that state space. The bases lie above every address that a host or a GPU has.
const (
	sharedWindow = 1<<56 + iota<<32
	localWindow
	argumentWindow
	codeWindow

	windowOffset = 1<<32 - 1
)

// Each shared variable has a slot of addresses to itself, larger than all of shared
// memory. So running off the end of one is noticed, where on a GPU it would reach the next.
const (
	sharedSlotBits  = 18
	maxSharedSlots  = 1 << (32 - sharedSlotBits)
	reservedSlot    = 1
	dynamicSlot     = 2
	firstStaticSlot = 3

	reservedSharedBytes = 1024
)

func sharedAddress(slot int) uint64 { return uint64(slot) << sharedSlotBits }

// access is the part of an instruction that touches memory.
type access struct {
	base   source
	offset uint64
	// The generic address is (base+offset)&keep + window.
	keep, window uint64
	global       bool // it names global or constant memory, so no window applies
	size         uint64
	use          Use
	swaps        bool   // it is a compare-and-swap
	site         uint32 // in Program.sites
}

func (a *access) address(base uint64) uint64 { return (base+a.offset)&a.keep + a.window }

// area is a run of bytes that an access may lie in: a variable, or a window of global memory.
type area struct {
	address, size uint64
	// Lane i finds the area at memory[i*stride:]. Only local memory has a stride.
	memory []byte
	stride uint32

	shared *sharedVariable
	window *Window
}

// reach finds the memory for the first of some lanes, and returns all the lanes that lie in the same area.
// Their places in its memory are in w.offsets, until the next call. It fails the kernel on a bad address.
//
//go:norace
func (w *warp) reach(a *access, bases *vec, lanes mask) (*area, mask) {
	first := lanes.first()
	address := a.address(bases[first])
	area := w.find(a, first, address)
	w.spin.note(address)
	w.checkAlignment(a, first, address)
	last, unaligned := area.size-a.size, a.size-1
	if lanes == allLanes && w.reachAll(a, bases, area) {
		return area, lanes
	}
	// A lane that is left out comes first in a later call, which finds its area or its fault.
	for lane := range lanes.each {
		address := a.address(bases[lane])
		if address-area.address > last || address&unaligned != 0 {
			lanes &^= laneBit(lane)
		}
		w.offsets[lane] = uint32(address-area.address) + uint32(lane)*area.stride
	}
	return area, lanes
}

func (w *warp) checkAlignment(a *access, lane int, address uint64) {
	if address&(a.size-1) != 0 {
		w.failMisaligned(a, lane, address)
	}
}

func (w *warp) failMisaligned(a *access, lane int, address uint64) {
	w.failAccess(MisalignedAddress, a, lane, address, fmt.Sprintf("which is no multiple of %d", a.size))
}

// reachAll is the common case of reach, in which a whole warp uses one area.
//
//go:norace
func (w *warp) reachAll(a *access, bases *vec, area *area) bool {
	shift, keep, last := a.offset-(area.address-a.window), a.keep, area.size-a.size
	var bits uint64
	offsets, _ := &w.offsets, &bases[0] // so that the loop checks neither for nil
	for lane := 0; lane < warpSize; lane += 4 {
		p, q, r, s := (bases[lane]+shift)&keep, (bases[lane+1]+shift)&keep, (bases[lane+2]+shift)&keep, (bases[lane+3]+shift)&keep
		offsets[lane], offsets[lane+1], offsets[lane+2], offsets[lane+3] = uint32(p), uint32(q), uint32(r), uint32(s)
		bits |= p | q | r | s
	}
	// No offset is greater than all their bits together, which often settles it.
	if bits > last && (bits>>32 != 0 || uint64(slices.Max(offsets[:])) > last) {
		return false
	}
	if area.stride != 0 {
		for lane := range w.offsets {
			w.offsets[lane] += uint32(lane) * area.stride
		}
	}
	return (bits|area.address)&(a.size-1) == 0
}

// find returns the area that holds one lane's access.
//
//go:norace
func (w *warp) find(a *access, lane int, address uint64) *area {
	found, name := &w.area, ""
	switch offset := address & windowOffset; {
	case a.global || address < sharedWindow || address >= codeWindow:
		window := w.open(a, lane, address)
		*found = area{address: window.Address, size: uint64(len(window.Bytes)), memory: window.Bytes, window: window}
		return found
	case address < localWindow:
		// An address just before a variable is taken to be meant for it.
		slot := int((offset + 1<<12) >> sharedSlotBits)
		if name = "a shared variable"; slot == dynamicSlot {
			name = "dynamic shared memory"
		}
		if slot >= len(w.block.shared) {
			slot = 0 // which holds nothing
		}
		found = &w.block.shared[slot].area
	case address < argumentWindow:
		*found, name = w.findLocal(int(offset)), "local memory"
	case a.use.Writes():
		w.failAccess(IllegalAddress, a, lane, address, "which is a parameter of the kernel, and read-only")
	default:
		*found, name = area{address: argumentWindow, size: uint64(len(w.block.Arguments)), memory: w.block.Arguments}, "the parameter list"
	}
	if at := address - found.address; at >= found.size || a.size > found.size-at {
		reason := "which lies in no variable"
		if found.address != 0 {
			reason = fmt.Sprintf("which is offset %d in %s of %d bytes", int64(at), name, found.size)
		}
		w.failAccess(IllegalAddress, a, lane, address, reason)
	}
	return found
}

// findLocal returns the local variable that is nearest to an address, among those of the running call and its callers.
func (w *warp) findLocal(address int) area {
	for f := w.frame; f != nil; f = f.caller {
		for _, p := range f.function.addressable {
			if at := address - f.localBase - p.address; at >= -localGap/2 && at < p.Size+localGap/2 {
				return area{
					address: localWindow + uint64(f.localBase+p.address), size: uint64(p.Size),
					memory: f.memory[p.offset:], stride: uint32(f.function.frameBytes),
				}
			}
		}
	}
	return area{}
}

func describeAddress(address uint64) string {
	space, known := map[uint64]ptx.Space{sharedWindow: ptx.Shared, localWindow: ptx.Local, argumentWindow: ptx.Param}[address&^windowOffset]
	if known {
		return fmt.Sprintf("the %v address %#x", space, address&windowOffset)
	}
	return fmt.Sprintf("%#x", address)
}

func byteCount(n uint64) string {
	if n == 1 {
		return "1 byte"
	}
	return fmt.Sprintf("%d bytes", n)
}

func (w *warp) failAccess(kind Kind, a *access, lane int, address uint64, reason string) {
	w.fail(kind, lane, "%v %s at %s, %s", a.use, byteCount(a.size), describeAddress(address), reason)
}
