package ffi

import (
	"slices"
	"unsafe"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/internal/ccall"
)

// The compiler cannot tell that never stays false, so what might be stored in
// sink lives on the heap.
var (
	never bool
	sink  unsafe.Pointer //nolint:unused // only the store matters
)

// Ref returns p as an argument word. It forces *p onto the heap, where it does
// not move; the caller keeps p alive until C is done with it.
func Ref[T any](p *T) uint64 { return Address(unsafe.Pointer(p)) }

// Address is [Ref] for an untyped pointer.
func Address(p unsafe.Pointer) uint64 {
	if never {
		sink = p
	}
	return uint64(uintptr(p))
}

// Data is [Ref] for the elements of s. An empty slice is C's NULL.
func Data[T any](s []T) uint64 {
	if len(s) == 0 {
		return 0
	}
	return Ref(&s[0])
}

// Buffer is [Data] for an output, where C rejects NULL even for no elements.
func Buffer[T any](s []T) uint64 { return Ref(unsafe.SliceData(s)) }

// Words returns the bytes of a struct that is passed by value in registers or on
// the stack. The generator passes none that is larger than the result.
func Words[T any](value T) (words [8]uint64) {
	*(*T)(unsafe.Pointer(&words)) = value
	return words
}

// Copy returns a heap copy of value, for a struct that is passed by address.
func Copy[T any](value T) *T { return &value }

// Trim returns the first n elements of an output, or nil after an error.
func Trim[T any](s []T, n uint64, err error) []T {
	if err != nil || n == 0 {
		return nil
	}
	return s[:min(n, uint64(len(s)))]
}

// Clone copies an array that the library owns, or returns nil after an error.
func Clone[T any](address, n uint64, err error) []T {
	if err != nil || n == 0 {
		return nil
	}
	return slices.Clone(ccall.Slice[T](address, n))
}

// Terminated returns a list of keys and values with a zero key and value after it.
func Terminated(list []cubind.HostPtr) []cubind.HostPtr {
	if len(list) == 0 {
		return nil
	}
	return append(slices.Clip(list), 0, 0)
}

// Cells is an array of pointers to outputs of at most 32 bytes each.
type Cells []*[4]uint64

// NewCells allocates n zeroed cells.
func NewCells(n int) Cells {
	storage, cells := make([][4]uint64, n), make(Cells, n)
	for i := range cells {
		cells[i] = &storage[i]
	}
	return cells
}

// Values returns the first 8 bytes of each cell, or nil after an error.
func (c Cells) Values(err error) []uint64 {
	if err != nil {
		return nil
	}
	values := make([]uint64, len(c))
	for i, cell := range c {
		values[i] = cell[0]
	}
	return values
}

// Buffers returns the address and the size of each buffer.
func Buffers(buffers [][]byte) (addresses []*byte, sizes []uint64) {
	addresses, sizes = make([]*byte, len(buffers)), make([]uint64, len(buffers))
	for i, buffer := range buffers {
		addresses[i], sizes[i] = unsafe.SliceData(buffer), uint64(len(buffer))
	}
	return addresses, sizes
}

// NewAligned allocates a zeroed T, which holds no pointers, at a multiple of align.
func NewAligned[T any](align uintptr) *T {
	var zero T
	storage := make([]byte, unsafe.Sizeof(zero)+align)
	return (*T)(unsafe.Pointer(&storage[-uintptr(Data(storage))&(align-1)]))
}
