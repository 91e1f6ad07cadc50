//go:build !amd64 || race

package bulk

// Copy is the built-in copy, for slices that do not overlap. The race detector
// gets this one too, since it cannot see what assembly touches.
func Copy(dst, src []byte) int { return copy(dst, src) }
