package loader

import (
	"fmt"
	"slices"

	"github.com/cubind/cubind/internal/ccall"
)

// spec says how to find and recognise one library.
type spec struct {
	title    string
	variable string // names the one file to open
	sonames  []string
	folders  func(getenv func(string) string) []string
	version  func(lookup func(string) uintptr) (major, minor int)
	majors   []int // the versions that serve; empty for any
	install  string
	upgrade  string
	prepare  func(handle uintptr, source *Source) error // if set, it runs when the library has opened
}

// Driver is the CUDA driver library.
var Driver = &Library{spec: spec{
	title:    "CUDA driver",
	variable: "CUBIND_DRIVER_LIBRARY",
	sonames:  []string{"libcuda.so.1"},
	folders:  driverFolders,
	version:  packedVersion("cuDriverGetVersion"),
	install:  "install the NVIDIA driver (in a container, pass the GPU in)",
	upgrade:  "update the NVIDIA driver",
}}

// Runtime returns the CUDA runtime library of one major version. Struct layouts
// differ between major versions, so any other is refused.
func Runtime(major int) *Library {
	return &Library{spec: spec{
		title:    "CUDA runtime",
		variable: "CUBIND_RUNTIME_LIBRARY",
		sonames:  []string{fmt.Sprintf("libcudart.so.%d", major)},
		folders:  toolkitFolders,
		version:  packedVersion("cudaRuntimeGetVersion"),
		majors:   []int{major},
		install:  fmt.Sprintf("install the CUDA %d runtime and set CUDA_HOME", major),
		upgrade:  fmt.Sprintf("install a later CUDA %d runtime", major),
	}}
}

// NVRTCVariable names the one file that the runtime compiler is loaded from.
const NVRTCVariable = "CUBIND_NVRTC_LIBRARY"

// NVRTC returns the runtime compiler library. When it opens, prepare may change it and its source.
func NVRTC(prepare func(l *Library, handle uintptr, source *Source) error) *Library {
	l := &Library{spec: spec{
		title:    "NVRTC",
		variable: NVRTCVariable,
		sonames:  []string{"libnvrtc.so.13", "libnvrtc.so.12"},
		folders:  toolkitFolders,
		version:  nvrtcVersion,
		majors:   []int{12, 13},
		install: "install NVRTC from CUDA 12 or 13 and set CUDA_HOME, for example with " +
			"`micromamba create -y -p ~/cuda -c conda-forge cuda-nvrtc cuda-cudart-dev cuda-crt && export CUDA_HOME=~/cuda`",
		upgrade: "install a later NVRTC",
	}}
	l.spec.prepare = func(handle uintptr, source *Source) error { return prepare(l, handle, source) }
	return l
}

func (s *spec) accept(major int, version string) error {
	switch {
	case len(s.majors) == 0 || slices.Contains(s.majors, major):
		return nil
	case major == 0:
		return fmt.Errorf("it does not report a %s version", s.title)
	default:
		return fmt.Errorf("it is version %s, and these bindings need major version %v", version, s.majors)
	}
}

// packedVersion reads a version of the form 1000*major + 10*minor.
func packedVersion(symbol string) func(func(string) uintptr) (int, int) {
	return func(lookup func(string) uintptr) (int, int) {
		version := ask(lookup(symbol), 1)[0]
		return version / 1000, version % 1000 / 10
	}
}

func nvrtcVersion(lookup func(string) uintptr) (int, int) {
	version := ask(lookup("nvrtcVersion"), 2)
	return version[0], version[1]
}

// ask calls a function that has n int outputs. They are 0 if it is missing or fails.
func ask(fn uintptr, n int) []int {
	words, values := make([]uint64, n), make([]int, n)
	if fn != 0 && ccall.Call(fn, words, 1<<n-1, nil) == 0 {
		for i, word := range words {
			values[i] = int(int32(word))
		}
	}
	return values
}
