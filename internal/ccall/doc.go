// Package ccall crosses between Go and C without cgo: it opens libraries,
// calls their functions and makes entry points that C can call.
//
// It knows nothing about CUDA, and imports nothing from this module. On
// platforms other than linux/amd64 and linux/arm64 no library opens.
package ccall

// MaxWords is the most argument words that one call can have.
const MaxWords = 24

// Extra holds what few calls need.
type Extra struct {
	Floats [8]uint64 // the floating-point registers
	Result uint64    // arm64's x8: where a large result goes

	Returned uint64 // set by the call: the whole result register
}

// Registers holds the first integer arguments of a call from C.
type Registers [6]uint64
