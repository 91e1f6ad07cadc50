//go:build linux && (amd64 || arm64)

package ccall

import "unsafe"

// frame is one call. The trampolines read it by offset.
type frame struct {
	fn          uintptr
	words       *uint64
	count, outs uint32
	extra       *Extra
}

// trampolinePC is set by the assembly.
var trampolinePC uintptr

// The frame may stay on the Go stack: the trampoline finds it again if a
// callback moves that stack.
//
//go:linkname cgocall runtime.cgocall
//go:noescape
func cgocall(fn uintptr, f *frame) int32

// Call calls the C function at fn and returns the low 32 bits of its result.
// The words, at most [MaxWords], fill the integer registers and then the stack.
//
// If bit i of outs is set, C receives the address of a slot on the C stack that
// holds words[i], and words[i] receives the slot's first 8 bytes afterwards.
// A slot has room for 32 bytes. No word may be an address in a Go stack.
func Call(fn uintptr, words []uint64, outs uint32, extra *Extra) int32 {
	return cgocall(trampolinePC, &frame{fn, unsafe.SliceData(words), uint32(len(words)), outs, extra})
}
