package highlevel

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/undo"
)

// Device is an open GPU. It uses the primary context, which it shares with the
// CUDA runtime and the libraries built on that.
type Device struct {
	gpu    *gpu
	closed atomic.Bool
}

// gpu is the state that every Device of one GPU shares. It lives as long as any
// of them, or anything made from them.
type gpu struct {
	Properties
	ctx     cudadrv.Context
	version int
	refs    atomic.Int64

	plain       rights // to memory from cuMemAlloc
	defaultPool rights
	engine      engine
	imports     importer

	mu      sync.Mutex
	streams map[*Stream]struct{}
	marks   []cudadrv.Event // idle events
}

// opened holds the GPUs that have references, by ordinal.
var opened struct {
	sync.Mutex
	gpus [maxDevices]atomic.Pointer[gpu]
}

// Open opens the GPU of an ordinal, from 0. Each result needs its own Close.
func Open(ordinal int) (*Device, error) {
	g, err := openGPU(ordinal)
	if err != nil {
		return nil, &Error{Op: "open", Device: max(ordinal, -1), Err: err}
	}
	return &Device{gpu: g}, nil
}

// OpenUUID opens the GPU that has a UUID.
func OpenUUID(uuid UUID) (*Device, error) {
	ordinal, err := findUUID(uuid)
	if err != nil {
		return nil, wrap("open", nil, 0, err)
	}
	return Open(ordinal)
}

// OpenAll opens every visible GPU, in the order of their ordinals.
func OpenAll() ([]*Device, error) {
	_, count, err := start()
	if err != nil {
		return nil, wrap("open", nil, 0, err)
	}
	var steps undo.List
	devices := make([]*Device, count)
	for ordinal := range devices {
		if devices[ordinal], err = Open(ordinal); err != nil {
			return nil, steps.Fail(err)
		}
		steps.Add(devices[ordinal].Close)
	}
	return devices, nil
}

func openGPU(ordinal int) (*gpu, error) {
	version, count, err := start()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= count {
		return nil, because(ErrNoDevice, "the ordinal is %d, and %d are visible", ordinal, count)
	}
	opened.Lock()
	defer opened.Unlock()
	if g := opened.gpus[ordinal].Load(); g != nil && g.retain() {
		return g, nil
	}
	g := &gpu{version: version, streams: map[*Stream]struct{}{}}
	if g.Properties, err = describe(ordinal); err != nil {
		return nil, err
	}
	if g.ctx, err = cudadrv.DevicePrimaryCtxRetain(g.handle()); err != nil {
		return nil, err
	}
	g.refs.Store(1)
	g.plain.set(g, ReadWrite)
	g.defaultPool.set(g, ReadWrite)
	g.engine.init(g)
	g.imports.init(g)
	opened.gpus[ordinal].Store(g)
	return g, nil
}

// The driver's handle of a device is its ordinal.
func (g *gpu) handle() cudadrv.Device { return cudadrv.Device(g.Ordinal) }

// retain adds a reference, unless the last one has gone.
func (g *gpu) retain() bool { return addIfAbove(&g.refs, 0) }

// addIfAbove increments a count that is above floor, and reports whether it was.
func addIfAbove(count *atomic.Int64, floor int64) bool {
	for {
		if n := count.Load(); n <= floor {
			return false
		} else if count.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

func (g *gpu) release() error {
	if g.refs.Add(-1) > 0 {
		return nil
	}
	opened.Lock()
	opened.gpus[g.Ordinal].CompareAndSwap(g, nil)
	for i := range opened.gpus {
		// Peer access belongs to the context, which may now end.
		if other := opened.gpus[i].Load(); other != nil && i != g.Ordinal {
			other.plain.set(g, NoAccess)
		}
	}
	opened.Unlock()
	err := errors.Join(g.imports.close(), g.engine.close())
	for _, mark := range g.marks {
		err = errors.Join(err, g.cleanUp(func() error { return cudadrv.EventDestroy(mark) }))
	}
	return errors.Join(err, cudadrv.DevicePrimaryCtxRelease(g.handle()))
}

// enter makes the context current on a locked thread, until leave.
func (g *gpu) enter() error {
	runtime.LockOSThread()
	err := cudadrv.CtxPushCurrent(g.ctx)
	if err != nil {
		runtime.UnlockOSThread()
	}
	return err
}

// leave restores the thread's context, and joins any failure to err.
func (g *gpu) leave(err error) error {
	defer runtime.UnlockOSThread()
	if _, popErr := cudadrv.CtxPopCurrent(); popErr != nil {
		return errors.Join(err, popErr)
	}
	return err
}

// do runs fn with the context current.
func (g *gpu) do(fn func() error) (err error) {
	if err := g.enter(); err != nil {
		return err
	}
	defer func() { err = g.leave(err) }()
	return fn()
}

// cleanUp is do for a release, which gets a second try at the context rather than leak.
func (g *gpu) cleanUp(fn func() error) error {
	ran := false
	err := g.do(func() error { ran = true; return fn() })
	if !ran {
		return errors.Join(err, g.do(fn))
	}
	return err
}

// doOnStream is do for calls that name their stream or event, which need no
// context from CUDA 13.0 on.
func (g *gpu) doOnStream(fn func() error) error {
	if g.version >= contextFreeDriver {
		return fn()
	}
	return g.do(fn)
}

const contextFreeDriver = 13000

// retain returns the GPU with a reference, which the caller releases.
func (d *Device) retain() (*gpu, error) {
	if d == nil || d.gpu == nil {
		return nil, invalid("the device is nil")
	}
	if d.closed.Load() || !d.gpu.retain() {
		return nil, because(ErrClosed, "the device")
	}
	return d.gpu, nil
}

// with runs fn while it holds the GPU, and wraps its error.
func (d *Device) with(op string, fn func(*gpu) error) (err error) {
	g, err := d.retain()
	if err != nil {
		return wrap(op, nil, 0, err)
	}
	defer func() { err = wrap(op, g, 0, joined(err, g.release())) }()
	return fn(g)
}

// joined is errors.Join that leaves a single error as it is.
func joined(first, second error) error {
	switch {
	case second == nil:
		return first
	case first == nil:
		return second
	}
	return errors.Join(first, second)
}

// Close gives up this handle. The GPU's context, and the pinned memory that
// transfers took, go when everything made from the GPU is closed too.
func (d *Device) Close() error {
	if d == nil || d.gpu == nil || d.closed.Swap(true) {
		return nil
	}
	return wrap("close", d.gpu, 0, d.gpu.release())
}

// Properties describes the GPU.
func (d *Device) Properties() Properties { return d.gpu.Properties }

// Handle returns the driver's device.
func (d *Device) Handle() cudadrv.Device { return d.gpu.handle() }

// Context returns the driver's primary context.
func (d *Device) Context() cudadrv.Context { return d.gpu.ctx }

// Do runs fn on a locked thread with the GPU's context current, for calls to
// cudadrv, cudart or another library. The thread's own context is restored afterwards.
func (d *Device) Do(fn func() error) error {
	return d.with("do", func(g *gpu) error {
		if fn == nil {
			return invalid("the function is nil")
		}
		return g.do(fn)
	})
}

// FreeMemory returns how many bytes of the GPU's memory no process holds.
func (d *Device) FreeMemory() (int, error) {
	var free uint64
	err := d.with("query memory", func(g *gpu) error {
		return g.do(func() (err error) {
			free, _, err = cudadrv.MemGetInfo()
			return err
		})
	})
	return int(free), err
}
