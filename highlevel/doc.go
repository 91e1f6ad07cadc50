// Package highlevel runs kernels and manages GPU memory, on nothing but the
// NVIDIA driver (CUDA 12.4 or later).
//
// Every kind of memory gives a [View], which is typed and bounds-checked, and all
// but a [Growable] are owned by a [Buffer]. Copies, launches and exports take a
// view or a buffer.
//
// Everything is safe to use from any goroutine. Nothing is released under queued
// work: Close waits for the work that used the object, can be called twice,
// and makes later use fail with [ErrClosed]. An object keeps alive what it was
// made from, so the order of closing is free. No finalizer frees GPU memory; see
// [TrackAllocations].
//
// Work on one [Stream] runs in order. So does work on different streams that has bytes in
// common, unless both only read them: see [Reads] and [View.Unordered]. Work that fails spoils
// what depends on it: see [View.Trust]. A call that takes a context returns when
// that ends, whatever other goroutines are doing. Other libraries' work joins in
// through [Stream.Enqueue], [Use] and [Resource]. [Device.Capture] records work as a [Graph].
//
// # Files
//
// This package has the public types. The machinery without types is in internal/track and
// the packages beside it, which docs/architecture.md explains.
//
//	device*    opening a GPU, its properties and peers
//	stream*    streams, events and host functions
//	use        declaring what work uses, and checking that it may
//	resource   what memory, modules, events and pools have in common
//	mem_*      views and buffers, each kind of memory, copies of every shape, zeroing and freeing
//	kernel*    loading and linking modules; kernels and launches
//	graph*     captures, what they record, and replays
//	foreign*   how other packages queue work; their objects and scratch memory
//	transfer*  uploads, downloads and loads, on internal/transfer
//	ipc_*      exports, imports and keys, on internal/lease
//
// The core knows nothing of the last two. They attach themselves to GPUs and resources.
//
// The package imports only cudadrv, the shared types and internal packages.
package highlevel
