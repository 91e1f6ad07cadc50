package cubind

import (
	"bytes"
	"runtime"
	"unsafe"
)

// Ptr is the address of host memory that stays put without Go's help: memory
// that CUDA allocated, a mapped file, or Go memory held by [Pin].
//
// The bindings take a Ptr wherever CUDA may keep an address after the call
// returns, and in every pointer field of a struct. A Ptr keeps nothing alive.
// One Ptr type converts to any other.
type Ptr[T any] uintptr

// HostPtr is a [Ptr] to untyped host memory: C's void pointer.
type HostPtr = Ptr[byte]

// FuncPtr is the address of a C function.
type FuncPtr uintptr

// Pin keeps s alive and in place until p.Unpin, and returns its address, or 0
// if s is empty. It does not page-lock the memory.
func Pin[T any](p *runtime.Pinner, s []T) Ptr[T] {
	if len(s) == 0 {
		return 0
	}
	p.Pin(&s[0])
	return Ptr[T](unsafe.Pointer(&s[0]))
}

// Slice returns the n elements at p, without a copy. The caller vouches that
// they exist. It returns nil if p is 0 or n is not positive.
func (p Ptr[T]) Slice(n int) []T {
	if p == 0 || n <= 0 {
		return nil
	}
	// The memory is foreign or pinned, so its address is stable as an integer.
	return unsafe.Slice(*(**T)(unsafe.Pointer(&p)), n)
}

// Arg points to the value of one kernel parameter.
type Arg struct{ value unsafe.Pointer }

// ArgOf makes *value a kernel argument. CUDA copies the value during the
// launch call. T must have the size and layout that the kernel declares.
func ArgOf[T any](value *T) Arg { return Arg{unsafe.Pointer(value)} }

// Number is the set of element types that [Bytes] accepts.
type Number interface {
	~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 |
		~float32 | ~float64 | ~complex64 | ~complex128
}

// Bytes returns the memory of s as bytes, without a copy.
func Bytes[T Number](s []T) []byte {
	var zero T
	// Numbers hold no pointers, so any byte pattern is a valid value.
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(zero)))
}

// Text returns the C string in a char array: the bytes before the first NUL.
func Text(chars []byte) string {
	text, _, _ := bytes.Cut(chars, []byte{0})
	return string(text)
}
