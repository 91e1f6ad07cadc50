package cudart

import "github.com/cubind/cubind/internal/loader"

var library = loader.Runtime(HeaderVersion / 1000)

// LibraryPath returns the file that the runtime was loaded from, loading it if need be.
func LibraryPath() (string, error) { return library.Path() }
