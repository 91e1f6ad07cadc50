// Package testkernels holds the GPU code that this module's tests launch.
package testkernels

import _ "embed"

// Source is the kernels' CUDA C++.
//
//go:embed kernels.cu
var Source string

// PTX is Source, compiled by make ptx.
//
//go:embed kernels.ptx
var PTX []byte

// Mixed is the struct that the kernel mixed takes.
type Mixed struct {
	Small int8
	Wide  float64
	Last  int16
}
