package cudadrv

import "github.com/cubind/cubind/internal/loader"

var library = loader.Driver

// LibraryPath returns the file that the driver was loaded from, loading it if need be.
func LibraryPath() (string, error) { return library.Path() }
