package driver

import (
	"errors"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/ffi"
)

// It is newer than the oldest headers that cudadrv can be generated from.
var funcGetParamCount = ffi.Proc{API: &api, Symbol: "cuFuncGetParamCount"}

// ParamCount returns how many parameters a kernel has. has is false for a driver from before CUDA 13.2.
func ParamCount(kernel cudadrv.Function) (count int, has bool, err error) {
	words := []uint64{uint64(kernel), 0}
	err = funcGetParamCount.Call(words, 0b10)
	if _, missing := errors.AsType[*cubind.SymbolError](err); missing {
		return 0, false, nil
	}
	return int(words[1]), true, err
}
