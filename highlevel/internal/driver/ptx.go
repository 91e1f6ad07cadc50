package driver

import (
	"errors"
	"slices"

	"github.com/cubind/cubind/cudadrv"
)

// noCompiler lists the ways in which a driver says that it takes no PTX, or none for so late a GPU.
var noCompiler = []error{
	cudadrv.ErrJITCompilerNotFound, cudadrv.ErrJITCompilationDisabled, cudadrv.ErrNoBinaryForGPU,
	cudadrv.ErrInvalidPTX, cudadrv.ErrUnsupportedPTXVersion,
}

// LoadOwnPTX loads kernels that highlevel can do without. It returns 0, and no error, if the
// driver cannot compile them. The context is current.
func LoadOwnPTX(ptx []byte) (cudadrv.Module, error) {
	module, err := cudadrv.ModuleLoadData(ptx)
	if slices.ContainsFunc(noCompiler, func(status error) bool { return errors.Is(err, status) }) {
		return 0, nil
	}
	return module, err
}
