// Package kernels holds the GPU code that the examples share.
package kernels

import _ "embed"

// Source is the CUDA C++ of the kernels add and twice.
//
//go:embed kernels.cu
var Source string

// PTX is Source, compiled by make ptx.
//
//go:embed kernels.ptx
var PTX []byte
