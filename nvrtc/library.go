package nvrtc

import "github.com/cubind/cubind/internal/loader"

var library = loader.NVRTC()

// LibraryPath returns the file that the compiler was loaded from, loading it if need be.
func LibraryPath() (string, error) { return library.Path() }
