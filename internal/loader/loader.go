// Package loader finds and opens NVIDIA's libraries, lazily and once, and
// resolves their symbols. It imports only ccall and the error types.
package loader

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/internal/ccall"
)

// Source is an open library.
type Source struct {
	Path    string
	Version string                      // "13.0", or "" if the library does not say
	Lookup  func(symbol string) uintptr // 0 for a missing symbol
	Advice  func(symbol string) string  // what to do about a missing symbol
	// Detail says why a call has just failed, or returns "". Only the simulator has one.
	Detail func(symbol string, status int32) string
}

// Library is a library that opens at first use. It is safe for concurrent use.
type Library struct {
	spec spec

	mu       sync.Mutex
	source   *Source
	err      error
	resolved []*atomic.Uintptr
}

// Path returns the loaded file, loading it first if need be.
func (l *Library) Path() (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.load(); err != nil {
		return "", err
	}
	return l.source.Path, nil
}

// Source returns the loaded library, or nil. What a caller remembers about one
// source does not hold for another.
func (l *Library) Source() *Source {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.source
}

// Resolve returns the address of a symbol and stores it in cache. The CUDA
// version that introduced the symbol, if known, goes into the error.
func (l *Library) Resolve(symbol, since string, cache *atomic.Uintptr) (uintptr, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.load(); err != nil {
		return 0, fmt.Errorf("%s: %w", symbol, err)
	}
	address := l.source.Lookup(symbol)
	if address == 0 {
		return 0, &cubind.SymbolError{
			Symbol: symbol, Library: l.source.Path, Version: l.source.Version, Since: since, Advice: l.source.Advice(symbol),
		}
	}
	if cache.Swap(address) == 0 {
		l.resolved = append(l.resolved, cache)
	}
	return address, nil
}

// Use makes source the library until restore is called.
func (l *Library) Use(source *Source) (restore func()) {
	before, beforeErr := l.swap(source, nil)
	return func() { _, _ = l.swap(before, beforeErr) }
}

// Disable makes every later call of the library fail with err.
func (l *Library) Disable(err error) { _, _ = l.swap(nil, err) }

func (l *Library) swap(source *Source, err error) (*Source, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, cache := range l.resolved {
		cache.Store(0)
	}
	l.resolved = nil
	l.source, source = source, l.source
	l.err, err = err, l.err
	return source, err
}

func (l *Library) load() error {
	if l.source == nil && l.err == nil {
		l.source, l.err = l.spec.open(os.Getenv)
	}
	return l.err
}

func (s *spec) open(getenv func(string) string) (*Source, error) {
	failure := &cubind.LoadError{Library: s.title, Advice: s.install + ", or name the file in " + s.variable}
	if !ccall.Supported {
		failure.Advice = "cubind calls CUDA on linux/amd64 and linux/arm64 only"
		failure.Candidates = []cubind.Candidate{{Path: runtime.GOOS + "/" + runtime.GOARCH, Err: errors.ErrUnsupported}}
		return nil, failure
	}
	candidates := []string{getenv(s.variable)}
	if candidates[0] == "" {
		candidates = s.candidates(getenv)
	} else {
		failure.Advice = "correct " + s.variable + ", or unset it to search the usual places; if there is none, " + s.install
	}
	for _, name := range candidates {
		source, err := s.try(name)
		if err == nil {
			return source, nil
		}
		failure.Candidates = append(failure.Candidates, cubind.Candidate{Path: name, Err: err})
	}
	return nil, failure
}

// Open opens one library, by its path or its soname.
func Open(name string) (handle uintptr, err error) {
	if err := checkFile(name); err != nil {
		return 0, err
	}
	return ccall.Open(name)
}

func (s *spec) try(name string) (*Source, error) {
	handle, err := Open(name)
	if err != nil {
		return nil, err
	}
	source := &Source{
		Path:   name,
		Lookup: func(symbol string) uintptr { return ccall.Symbol(handle, symbol) },
		Advice: func(string) string { return s.upgrade },
	}
	if path := ccall.Path(handle); path != "" {
		source.Path = path
	}
	major, minor := s.version(source.Lookup)
	if major > 0 {
		source.Version = fmt.Sprintf("%d.%d", major, minor)
	}
	if err := s.accept(major, source.Version); err != nil {
		return nil, errors.Join(err, ccall.Close(handle))
	}
	if s.prepare != nil {
		if err := s.prepare(handle, source); err != nil {
			return nil, errors.Join(err, ccall.Close(handle))
		}
	}
	return source, nil
}
