//go:build !race

package bulk

import "unsafe"

const (
	line  = 64
	page  = 4096
	block = 4 * page
)

// stream copies n bytes, a positive multiple of block, to an address that is aligned to a line.
//
//go:noescape
func stream(dst, src *byte, n int)

// Copy is the built-in copy, for slices that do not overlap. When it returns, the
// bytes are visible to other cores and to devices.
func Copy(dst, src []byte) int {
	n := min(len(dst), len(src))
	head := int(-uintptr(unsafe.Pointer(unsafe.SliceData(dst))) % line) // a stack that moves keeps this alignment
	if n < head+block {
		return copy(dst, src)
	}
	tail := n - (n-head)%block
	copy(dst[:head], src)
	stream(&dst[head], &src[head], tail-head)
	copy(dst[tail:], src[tail:])
	return n
}
