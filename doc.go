// Package cubind holds what the CUDA bindings share: their error types, and
// the types that carry host memory across a call.
//
// The bindings themselves are the packages cudadrv, cudart and nvrtc. This
// package imports none of them.
package cubind
