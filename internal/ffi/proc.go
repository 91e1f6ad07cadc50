// Package ffi is what the generated bindings stand on: lazily resolved
// functions, argument checks and conversions, and Go callbacks.
//
// It imports ccall, loader and the shared types, and knows no CUDA function.
package ffi

import (
	"sync/atomic"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/internal/ccall"
	"github.com/cubind/cubind/internal/loader"
)

// API ties a library to its status type.
type API struct {
	Library *loader.Library
	// Status returns a status as an error, and whether it is about the installation.
	Status func(code int32) (aboutLibrary bool, err error)
}

// Proc is one C function.
type Proc struct {
	API    *API
	Symbol string
	Since  string // the CUDA version that introduced it, if known

	address atomic.Uintptr
}

// Call calls a function that returns a status. See [ccall.Call] for the arguments.
func (p *Proc) Call(words []uint64, outs uint32) error {
	fn := p.address.Load()
	if fn == 0 {
		return p.CallExtra(words, outs, nil)
	}
	if status := ccall.Call(fn, words, outs, nil); status != 0 {
		return p.fail(status)
	}
	return nil
}

// CallExtra is Call for a function with floating-point arguments.
func (p *Proc) CallExtra(words []uint64, outs uint32, extra *ccall.Extra) error {
	status, err := p.status(words, outs, extra)
	if status != 0 {
		return p.fail(status)
	}
	return err
}

// Poll calls a function for which the status notReady is an answer, not a failure.
func (p *Proc) Poll(words []uint64, notReady int32) (done bool, err error) {
	status, err := p.status(words, 0, nil)
	if status != 0 && status != notReady {
		return false, p.fail(status)
	}
	return err == nil && status == 0, err
}

// Result calls a function that has no status, and returns its result register.
// It fails only if the function cannot be found.
func (p *Proc) Result(words []uint64, outs uint32, extra *ccall.Extra) (uint64, error) {
	if extra == nil {
		extra = new(ccall.Extra)
	}
	_, err := p.status(words, outs, extra)
	return extra.Returned, err
}

// CallSwapped is Call with a setting of the thread changed for its length: see
// [ccall.CallSwapped]. As for Poll, the status notReady is an answer and not a failure.
func (p *Proc) CallSwapped(swap *Proc, value uint64, words []uint64, outs uint32, notReady int32) (done bool, err error) {
	fn, swapFn := p.address.Load(), swap.address.Load()
	if fn == 0 || swapFn == 0 {
		if fn, err = p.resolve(); err != nil {
			return false, err
		}
		if swapFn, err = swap.resolve(); err != nil {
			return false, err
		}
	}
	status := ccall.CallSwapped(swapFn, value, fn, words, outs)
	if status != 0 && status != notReady {
		return false, p.fail(status)
	}
	return status == 0, nil
}

func (p *Proc) resolve() (uintptr, error) {
	return p.API.Library.Resolve(p.Symbol, p.Since, &p.address)
}

func (p *Proc) status(words []uint64, outs uint32, extra *ccall.Extra) (int32, error) {
	fn := p.address.Load()
	if fn == 0 {
		var err error
		if fn, err = p.resolve(); err != nil {
			return 0, err
		}
	}
	return ccall.Call(fn, words, outs, extra), nil
}

func (p *Proc) fail(status int32) error {
	aboutLibrary, code := p.API.Status(status)
	failure := &cubind.CallError{Func: p.Symbol, Code: code}
	if aboutLibrary {
		failure.Library, _ = p.API.Library.Path() // the call was made, so it is loaded
	}
	if source := p.API.Library.Source(); source != nil && source.Detail != nil {
		failure.Detail = source.Detail(p.Symbol, status)
	}
	return failure
}
