package nvrtc

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Options adjusts [Compile]. The zero value gives PTX for the compiler's default
// architecture.
type Options struct {
	// Arch is a real architecture such as "sm_90", which gives a cubin, or a
	// virtual one such as "compute_75", which gives PTX. A driver loads a cubin
	// from any compiler of its major version, but no PTX from a newer compiler.
	Arch string
	// Name is the source's file name in the log. The default is "kernel.cu".
	Name string
	// Headers holds the text of the files that the source may include, by name.
	Headers map[string]string
	// Flags are further compiler options, one to an element.
	Flags []string
}

// CompileError reports source or options that the compiler refused.
type CompileError struct {
	Name string
	Log  string // the compiler's messages
	Err  error
}

// Error gives the status, and then the log.
func (e *CompileError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("compile %s: %v\n%s", e.Name, e.Err, e.Log))
}

// Unwrap returns the failed call's error.
func (e *CompileError) Unwrap() error { return e.Err }

// Compile turns CUDA C++ into an image that the driver or the runtime can load.
// Declare a kernel extern "C" to find it by its plain name.
func Compile(source string, options Options) (image []byte, err error) {
	name := cmp.Or(options.Name, "kernel.cu")
	includes := slices.Sorted(maps.Keys(options.Headers))
	headers := make([]string, len(includes))
	for i, include := range includes {
		headers[i] = options.Headers[include]
	}
	program, err := CreateProgram(source, name, headers, includes)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, DestroyProgram(program)) }()

	flags := options.Flags
	if options.Arch != "" {
		flags = append(slices.Clip(flags), "--gpu-architecture="+options.Arch)
	}
	if err := CompileProgram(program, flags); err != nil {
		log, logErr := GetProgramLog(program)
		return nil, &CompileError{Name: name, Log: log, Err: errors.Join(err, logErr)}
	}
	if strings.HasPrefix(options.Arch, "sm_") {
		image, err = GetCUBIN(program)
	} else {
		var ptx string
		ptx, err = GetPTX(program)
		image = []byte(ptx)
	}
	if err == nil && len(image) == 0 {
		return nil, fmt.Errorf("compile %s: the flags %q give neither PTX nor a cubin", name, flags)
	}
	return image, err
}
