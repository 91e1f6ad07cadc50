package nvrtc

import (
	"fmt"

	"github.com/cubind/cubind/internal/loader"
	"github.com/cubind/cubind/nvrtc/internal/guard"
	"github.com/cubind/cubind/nvrtc/internal/source"
)

var library = loader.NVRTC(guard.Prepare)

// LibraryPath returns the file that the compiler was loaded from, loading it if need be.
func LibraryPath() (string, error) { return library.Path() }

// IncludeDirs returns the folders of the toolkit's headers that lie beside the compiler, if any do.
// [Compile] searches them after the folders in its flags.
func IncludeDirs() ([]string, error) {
	path, err := LibraryPath()
	if err != nil {
		return nil, err
	}
	return source.ToolkitDirs(guard.Paths(path)), nil
}

// Archs lists the GPUs that the compiler can make cubins for, oldest first, in the form "sm_90".
// With "compute" in the place of "sm", each names PTX.
func Archs() ([]string, error) {
	numbers, err := GetSupportedArchs()
	if err != nil {
		return nil, err
	}
	archs := make([]string, len(numbers))
	for i, number := range numbers {
		archs[i] = fmt.Sprintf("sm_%d", number)
	}
	return archs, nil
}
