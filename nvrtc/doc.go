// Package nvrtc binds NVIDIA's runtime compiler, without cgo. It needs libnvrtc
// from CUDA 12 or 13, which is loaded at the first call, and no GPU.
//
// [Compile] serves most programs. The files that start with z are generated
// from nvrtc.h. The package imports only the shared types and internal packages.
package nvrtc
