package interp

import "sync/atomic"

// Memory is the global memory that a launch can reach. It must be safe for concurrent use.
type Memory interface {
	// Open returns a window that holds size bytes at an address, and stays valid until the
	// launch ends. If the kernel may not use them so, it returns a fault whose text
	// can follow "reads 4 bytes at 0x100, ".
	Open(address, size uint64, use Use) (*Window, *Fault)
	// Allocate is a kernel's malloc. It returns 0 if the heap has no room.
	Allocate(size uint64) uint64
	// Free is a kernel's free. It returns false if Allocate gave no such address, or it has been freed.
	Free(address uint64) bool
}

// WindowBytes is the most that a window holds. No window crosses a multiple of it.
const WindowBytes = 64 << 10

// Window is a range of global memory that is open for one use.
type Window struct {
	Address uint64
	Bytes   []byte
	// Touched has a bit for each of Bytes, which is set when the kernel uses that byte.
	Touched []atomic.Uint64
}

type windowKey struct {
	use   Use
	chunk uint64
}

// maxOpenChunks bounds a worker's table of windows. One that is dropped is opened again.
const maxOpenChunks = 1024

func (window *Window) holds(address, size uint64) bool {
	at := address - window.Address
	return at < uint64(len(window.Bytes)) && size <= uint64(len(window.Bytes))-at
}

// open returns the window of global memory that holds one lane's access.
func (w *warp) open(a *access, lane int, address uint64) *Window {
	wk := w.block.worker
	recent := &wk.recent[a.use][a.site%uint32(len(wk.recent[0]))]
	if *recent != nil && (*recent).holds(address, a.size) {
		return *recent
	}
	key := windowKey{a.use, address / WindowBytes}
	for _, window := range wk.windows[key] {
		if window.holds(address, a.size) {
			*recent = window
			return window
		}
	}
	w.checkAlignment(a, lane, address)
	window, fault := wk.Memory.Open(address, a.size, a.use)
	if fault != nil {
		w.failAccess(fault.Kind, a, lane, address, fault.Text)
	}
	if len(wk.windows) == maxOpenChunks {
		clear(wk.windows)
	}
	*recent, wk.windows[key] = window, append(wk.windows[key], window)
	return window
}

// touch marks the bytes that some lanes use, if the area is global memory. Neighbouring
// lanes mostly use neighbouring bytes, and are marked together.
//
//go:norace
func (area *area) touch(offsets *[warpSize]uint32, lanes mask, a *access) {
	window, size := area.window, uint32(a.size)
	if window == nil {
		return
	}
	start := offsets[lanes.first()]
	end := start
	for lane := range lanes.each {
		at := offsets[lane]
		if at < start || at > end {
			window.mark(start, end)
			start, end = at, at
		}
		end = max(end, at+size)
	}
	window.mark(start, end)
}

func (window *Window) mark(start, end uint32) {
	for start < end {
		n := min(end-start, 64-start%64)
		word, bits := &window.Touched[start/64], (uint64(1)<<n-1)<<(start%64)
		if word.Load()&bits != bits {
			word.Or(bits)
		}
		start += n
	}
}
