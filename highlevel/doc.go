// Package highlevel runs kernels and manages GPU memory, on nothing but the
// NVIDIA driver (CUDA 12.4 or later).
//
// Every kind of memory gives a [View], which is typed and bounds-checked, and all
// but a [Growable] are owned by a [Buffer]. Copies, launches and exports take a
// view or a buffer.
//
// Everything is safe to use from any goroutine. Nothing is released under queued
// work: Close waits for the streams that used the object, can be called twice,
// and makes later use fail with [ErrClosed]. An object keeps alive what it was
// made from, so the order of closing is free. No finalizer frees GPU memory; see
// [TrackAllocations].
//
// Work on one [Stream] runs in order. Work on different streams is not ordered
// until you order it with an [Event].
//
// The package imports only cudadrv, the shared types and internal packages.
package highlevel
