package interp

import "unsafe"

// What a thread may use. A GPU has the same limits for arguments and local memory.
const (
	maxArgumentBytes = 32764
	maxLocalBytes    = 512 << 10 // in all of its calls together
	maxCallDepth     = 1024
	maxRegisters     = 1 << 18 // in all of its calls together
)

// frame is one call of a function, by some lanes of a warp.
type frame struct {
	function   *function
	lanes      mask // those that have yet to return
	registers  []vec
	predicates []mask
	memory     []byte // each lane's variables and parameters, one lane after another

	caller *frame
	call   *callSite // in the caller
	callPC int32

	// These count the callers too.
	depth, stackBytes, stackRegisters int
	localBase                         int // the local address that the frame's variables are counted from
}

// alignedBytes allocates memory in which atomics are aligned. It has room for the whole word that holds its last byte.
func alignedBytes(n int) []byte {
	words := make([]uint64, n/8+1)
	// The bytes are those of the words, which hold no pointers.
	return unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), n)
}

// newFrame returns a frame that holds nothing of an earlier call, so that even a kernel
// which reads what it never wrote gives the same result each time.
func (wk *worker) newFrame(fn *function, caller *frame, lanes mask) *frame {
	var f *frame
	if free := wk.frames[fn]; len(free) > 0 {
		f, wk.frames[fn] = free[len(free)-1], free[:len(free)-1]
		clear(f.registers)
		clear(f.predicates)
	} else {
		f = &frame{
			function: fn, registers: make([]vec, fn.registers), predicates: make([]mask, fn.predicates),
			memory: alignedBytes(warpSize * fn.frameBytes),
		}
	}
	fillPoison(f.memory)
	f.lanes, f.caller = lanes, caller
	f.depth, f.stackBytes, f.stackRegisters, f.localBase = 0, fn.frameBytes, int(fn.registers), 0
	if caller != nil {
		f.depth = caller.depth + 1
		f.stackBytes += caller.stackBytes
		f.stackRegisters += caller.stackRegisters
		f.localBase = alignUp(caller.localBase+caller.function.addressSpan, localGap)
	}
	return f
}

func (wk *worker) leaveFrame(f *frame, lanes mask) {
	if f.lanes &^= lanes; f.lanes == 0 {
		wk.frames[f.function] = append(wk.frames[f.function], f)
	}
}

// bytes returns a lane's memory from an offset on.
func (f *frame) bytes(lane, offset int) []byte { return f.memory[lane*f.function.frameBytes+offset:] }
