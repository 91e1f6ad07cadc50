package ccall

import "unsafe"

// At returns the T at an address that C supplied. The memory is C's, or Go
// heap memory that a call in progress keeps alive, so it cannot move.
func At[T any](address uint64) *T {
	p := uintptr(address)
	return *(**T)(unsafe.Pointer(&p))
}

// Slice returns the n elements at an address that C supplied, without a copy.
func Slice[T any](address, n uint64) []T {
	if address == 0 {
		return nil
	}
	return unsafe.Slice(At[T](address), n)
}

// String copies the NUL-terminated text at an address that C supplied.
func String(address uint64) string {
	var n uint64
	for address != 0 && *At[byte](address + n) != 0 {
		n++
	}
	return string(Slice[byte](address, n))
}
