package cmodel

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing/fstest"

	"modernc.org/cc/v4"
)

// predefined stands in for a compiler. Without __STDC_VERSION__ the headers drop
// an alignment, and without __LP64__ they halve the device pointer, silently.
const predefined = `int __predefined_declarator;
#define __GNUC__ 12
#define __GNUC_MINOR__ 2
#define __STDC_VERSION__ 201112L
#define __LP64__ 1
`

// The parser sees the header folder and the stand-in system headers under these names.
const (
	userRoot   = "include/"
	systemRoot = "system/"
)

var systemHeaders = fstest.MapFS{
	"stddef.h": {Data: []byte("#ifndef SYSTEM_STDDEF\n#define SYSTEM_STDDEF\ntypedef unsigned long size_t;\n#endif\n")},
	"stdlib.h": {Data: []byte("#include <stddef.h>\n")},
	"limits.h": {Data: []byte("\n")},
	"stdint.h": {Data: []byte(`#ifndef SYSTEM_STDINT
#define SYSTEM_STDINT
typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long int64_t;
typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t; typedef unsigned long uint64_t;
typedef long intptr_t; typedef unsigned long uintptr_t;
#endif
`)},
}

// Options says what to read.
type Options struct {
	Dir    string // the include folder
	Header string
	// Plain typedefs are mere spellings of an integer, like uint32_t.
	Plain []string
	// Supplied prototypes are added where the header does not declare their
	// symbol, but does declare every type that they use.
	Supplied []Prototype
}

// Load parses a header. Its errors give a file and line.
func Load(options Options) (*Header, error) {
	source := fmt.Sprintf("#include <%s>\n", options.Header)
	header, err := load(options, source)
	if err != nil {
		return nil, err
	}
	supplied := ""
	for _, prototype := range options.Supplied {
		if header.lacks(prototype, options.Plain) {
			supplied += fmt.Sprintf("#undef %s\n%s;\n", prototype.Symbol(), prototype)
		}
	}
	if supplied == "" {
		return header, nil
	}
	whole, err := load(options, source+supplied)
	if err != nil {
		return nil, err
	}
	whole.Renames = header.Renames
	return whole, nil
}

// lacks reports whether the prototype is absent from the header, and could be added to it.
func (h *Header) lacks(prototype Prototype, plain []string) bool {
	symbol := prototype.Symbol()
	if slices.ContainsFunc(h.Funcs, func(f *Func) bool { return f.Symbol == symbol }) {
		return false
	}
	for _, name := range prototype.typeNames() {
		declares := func(d *Decl) bool { return d.Tag == name || slices.Contains(d.Typedefs, name) }
		if name != "size_t" && !slices.Contains(plain, name) && !slices.ContainsFunc(h.Decls, declares) {
			return false
		}
	}
	return true
}

const mainFile = "<supplied>"

func load(options Options, source string) (header *Header, err error) {
	path := filepath.Join(options.Dir, options.Header)
	defer func() {
		// The parser panics on some damaged input.
		if cause := recover(); cause != nil {
			header, err = nil, fmt.Errorf("%s:1: cannot parse: %.300v", path, cause)
		}
	}()
	abi, err := cc.NewABI("linux", "amd64")
	if err != nil {
		return nil, err
	}
	roots := []string{strings.TrimSuffix(userRoot, "/"), strings.TrimSuffix(systemRoot, "/")}
	ast, err := cc.Translate(&cc.Config{
		ABI: abi, FS: includeFS{options.Dir}, FSOnly: true,
		Header: true, EvalAllMacros: true, ABILayout: true, UnsignedEnums: true, DefaultSizeT: cc.ULong,
		IncludePaths: append([]string{""}, roots...), SysIncludePaths: roots,
	}, []cc.Source{{Name: "<predefined>", Value: predefined}, {Name: mainFile, Value: source}})
	if err != nil {
		lines := strings.Split(err.Error(), "\n")
		text := strings.Join(lines[:min(len(lines), 5)], "\n")
		return nil, errors.New(strings.ReplaceAll(text, userRoot, options.Dir+"/"))
	}
	return newBuilder(options).build(ast)
}

// includeFS serves the two roots.
type includeFS struct{ dir string }

// maxHeader is many times the largest real header, which has 1.2 MB.
const maxHeader = 64 << 20

func (f includeFS) Open(name string) (fs.File, error) {
	if rest, ok := strings.CutPrefix(name, systemRoot); ok {
		return systemHeaders.Open(rest)
	}
	path := filepath.Join(f.dir, strings.TrimPrefix(name, userRoot))
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxHeader) {
		return nil, fmt.Errorf("%s is not a regular file of at most %d bytes", path, maxHeader)
	}
	return os.Open(path)
}
