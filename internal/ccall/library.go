//go:build linux && (amd64 || arm64)

package ccall

import (
	"runtime"
	"syscall"

	"github.com/ebitengine/purego"
)

// Supported reports whether this platform can call C.
const Supported = true

// Open opens a shared library with the system loader.
func Open(name string) (uintptr, error) {
	// The reason for a failure is kept per thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

// Close releases a library that [Open] returned.
func Close(library uintptr) error { return purego.Dlclose(library) }

// Symbol returns the address of a function, or 0 if the library lacks it. Library 0 is the program and its C library.
func Symbol(library uintptr, name string) uintptr {
	address, err := purego.Dlsym(library, name)
	if err != nil {
		return 0
	}
	return address
}

// LinkMap returns the address of the system loader's struct link_map for an open library, or 0.
func LinkMap(library uintptr) uint64 {
	const linkMapRequest = 2 // RTLD_DI_LINKMAP
	dlinfo := Symbol(purego.RTLD_DEFAULT, "dlinfo")
	words := []uint64{uint64(library), linkMapRequest, 0}
	if dlinfo == 0 || Call(dlinfo, words, 0b100, nil) != 0 {
		return 0
	}
	return words[2]
}

// Path returns the file behind an open library, or "" if the system won't say.
func Path(library uintptr) string {
	linkMap := LinkMap(library)
	if linkMap == 0 {
		return ""
	}
	// A link_map starts with the load address and the name.
	return String(At[[2]uint64](linkMap)[1])
}

// NewEntry returns a C function that runs fn. Entries are few and never freed.
func NewEntry(fn func(Registers) uint64) uintptr {
	return purego.NewCallback(func(a, b, c, d, e, f uint64) uint64 {
		return fn(Registers{a, b, c, d, e, f})
	})
}

// Thread identifies the calling OS thread.
func Thread() int { return syscall.Gettid() }
