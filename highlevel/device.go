package highlevel

import (
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/track"
	"github.com/cubind/cubind/highlevel/internal/undo"
)

// Device is an open GPU. It uses the primary context, which it shares with the
// CUDA runtime and the libraries built on that.
type Device struct {
	gpu    *gpu
	closer track.Closer
}

// Open opens the GPU of an ordinal, from 0. Each result needs its own Close.
//
// The first Open of a GPU takes 4 MiB of pinned memory and loads a small module, so it
// waits for any kernels that other libraries are running there.
func Open(ordinal int) (*Device, error) {
	g, err := openGPU(ordinal)
	if err != nil {
		failure := newError("open", nil, 0, err)
		failure.Device = max(ordinal, -1)
		return nil, failure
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

// retain returns the GPU with a reference, which the caller releases.
func (d *Device) retain() (*gpu, error) {
	if d == nil || d.gpu == nil {
		return nil, invalid("the device is nil")
	}
	if d.closer.Started() || !d.gpu.retain() {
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

// Close gives up this handle. The GPU's context, and the pinned memory that
// transfers took, go when everything made from the GPU is closed too.
func (d *Device) Close() error {
	if d == nil || d.gpu == nil || d == &d.gpu.shared {
		return nil
	}
	return wrap("close", d.gpu, 0, d.closer.Run(func(bool) (bool, error) { return false, d.gpu.release() }))
}

// Properties describes the GPU.
func (d *Device) Properties() Properties { return d.gpu.Properties }

// Handle returns the driver's device.
func (d *Device) Handle() cudadrv.Device { return d.gpu.handle() }

// Context returns the driver's primary context.
func (d *Device) Context() cudadrv.Context { return d.gpu.ctx.Handle }

// Do runs fn on a locked thread with the GPU's context current, for calls to
// cudadrv, cudart or another library. The thread's own context is restored afterwards.
func (d *Device) Do(fn func() error) error {
	return d.with("do", func(g *gpu) error {
		if fn == nil {
			return errNilFunction
		}
		return g.ctx.DoUnrelaxed(fn)
	})
}

// FreeMemory returns how many bytes of the GPU's memory no process holds.
func (d *Device) FreeMemory() (int, error) {
	var free uint64
	err := d.with("query memory", func(g *gpu) error {
		return g.ctx.Do(func() (err error) {
			free, _, err = cudadrv.MemGetInfo()
			return err
		})
	})
	return int(free), err
}
