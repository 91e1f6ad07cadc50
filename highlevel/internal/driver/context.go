// Package driver makes driver calls safely from any goroutine. The driver keeps two
// things for each thread, while a goroutine moves between threads:
//
//   - The current context. [Context.Do] locks the thread and makes one current.
//   - The capture mode. While any thread captures a stream in CUDA's global mode, other
//     threads' queries, allocations and frees are refused and spoil that capture, unless
//     those threads are in relaxed mode. Every call made here is relaxed.
//
// Both are put back afterwards.
package driver

import (
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/sys"
)

// Context is a GPU's primary context.
type Context struct {
	Handle cudadrv.Context
	// Optional is true if calls that name their stream or event work with no context current.
	Optional bool

	// CopiedUp and CopiedDown are set by whoever queues a copy over the link behind other work,
	// which may jam the copy queues of that direction. Whoever finds the queues free clears them.
	CopiedUp, CopiedDown atomic.Bool

	stalls   atomic.Int32 // calls in [Context.Stall]
	queueing atomic.Int32 // callers between TryQueue and EndQueue
}

// DoUnrelaxed runs fn on a locked thread with the context current, and leaves the capture mode alone.
func (c *Context) DoUnrelaxed(fn func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cudadrv.CtxPushCurrent(c.Handle); err != nil {
		return err
	}
	defer func() {
		if _, popErr := cudadrv.CtxPopCurrent(); popErr != nil {
			_, _ = cudadrv.CtxPopCurrent() // other goroutines will get this thread, so it is worth a second try
			err = errs.Join(err, popErr)
		}
	}()
	return fn()
}

// Do runs fn on a locked thread, with the context current and the capture mode relaxed.
func (c *Context) Do(fn func() error) error {
	return c.DoUnrelaxed(func() error {
		// A failure here matters only beside a capture, and then fn's own calls report it.
		if before, err := cudadrv.ThreadExchangeStreamCaptureMode(cudadrv.StreamCaptureModeRelaxed); err == nil && before != cudadrv.StreamCaptureModeRelaxed {
			defer func() { _, _ = cudadrv.ThreadExchangeStreamCaptureMode(before) }()
		}
		return fn()
	})
}

// CleanUp is Do for a release. If the context cannot be made current, it tries once more rather than leak.
func (c *Context) CleanUp(fn func() error) error {
	ran := false
	err := c.Do(func() error { ran = true; return fn() })
	if !ran {
		return errs.Join(err, c.Do(fn))
	}
	return err
}

// OnStream is Do for calls that name their stream or event, and skips its cost where the
// context is optional. So fn may make only calls that a capture allows: launches, copies,
// fills, records, waits on the GPU, and the functions of this package.
//
// If the thread turns out to have a destroyed context current, fn runs a second time.
func (c *Context) OnStream(fn func() error) error {
	if c.Optional {
		if err := fn(); err == nil || !errors.Is(err, cudadrv.ErrContextIsDestroyed) {
			return err
		}
	}
	return c.Do(fn)
}

// Stall runs a call that may wait for the whole GPU, and may hold up other threads' launches,
// copies and records meanwhile. It keeps callers that cannot afford that out of the driver.
func (c *Context) Stall(fn func() error) error {
	c.stalls.Add(1)
	defer c.stalls.Add(-1)
	for c.queueing.Load() > 0 {
		sys.Nap(10 * time.Microsecond)
	}
	return Synchronizing(fn)
}

// Stalled reports whether a call is in [Context.Stall].
func (c *Context) Stalled() bool { return c.stalls.Load() > 0 }

// TryQueue reports whether work can be queued without meeting a [Context.Stall].
// If so, none starts until EndQueue.
func (c *Context) TryQueue() bool {
	c.queueing.Add(1)
	if c.Stalled() {
		c.EndQueue()
		return false
	}
	return true
}

// EndQueue follows a TryQueue that succeeded.
func (c *Context) EndQueue() { c.queueing.Add(-1) }
