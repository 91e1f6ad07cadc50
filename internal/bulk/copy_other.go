//go:build !amd64

package bulk

// Copy is the built-in copy, for slices that do not overlap.
func Copy(dst, src []byte) int { return copy(dst, src) }
