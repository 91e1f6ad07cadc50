package highlevel

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/gpuimage"
)

// Module is GPU code that is loaded on one GPU.
type Module struct {
	// The module's globals are views of this.
	memory allocation
	handle cudadrv.Module

	mu      sync.Mutex
	kernels map[string]*Kernel
}

// jitLogBytes is how much of the compiler's log is kept.
const jitLogBytes = 64 << 10

// LoadModule loads PTX text, a cubin or a fatbin. If the driver's compiler
// refuses it, the error has the compiler's log.
func (d *Device) LoadModule(image []byte) (*Module, error) {
	m := &Module{memory: allocation{traits: &traits{kind: KindDevice}}, kernels: map[string]*Kernel{}}
	log := make([]byte, jitLogBytes)
	err := m.memory.open(d, func() (err error) {
		m.memory.rights = rightsFor(m.memory.gpu, ReadWrite)
		if err := gpuimage.Check(image); err != nil {
			return asInvalid(err)
		}
		var pin runtime.Pinner
		defer pin.Unpin()
		m.handle, err = cudadrv.ModuleLoadDataEx(image,
			[]cudadrv.JITOption{cudadrv.JITErrorLogBuffer, cudadrv.JITErrorLogBufferSizeBytes},
			[]uint64{uint64(cubind.Pin(&pin, log)), jitLogBytes})
		if err != nil {
			return m.memory.gpu.explainImage(image, err)
		}
		m.memory.onRelease(func() error { return cudadrv.ModuleUnload(m.handle) })
		return nil
	})
	if err != nil {
		failure := newError("load a module", m.memory.gpu, len(image), err)
		failure.Log = cubind.Text(log)
		return nil, failure
	}
	return m, nil
}

func (g *gpu) explainImage(image []byte, err error) error {
	what := "the image"
	if version := gpuimage.PTXVersion(image); version != "" {
		what = "PTX " + version
	}
	return fmt.Errorf("%s, for %s with a CUDA %s driver: %w", what, g.Arch(), versionText(g.version), err)
}

// Handle returns the driver's module.
func (m *Module) Handle() cudadrv.Module { return m.handle }

// Close waits for the module's kernels, and unloads it.
func (m *Module) Close() error {
	if m == nil || m.memory.gpu == nil {
		return nil
	}
	return wrap("close a module", m.memory.gpu, 0, m.memory.close())
}

// lookUp runs fn with the module open and its context current.
func (m *Module) lookUp(what, name string, fn func() error) error {
	op := fmt.Sprintf("find the %s %.200q", what, name)
	if m == nil || m.memory.gpu == nil {
		return wrap(op, nil, 0, invalid("the module is nil"))
	}
	err := m.memory.pinned(func() error { return m.memory.gpu.ctx.Do(fn) })
	if errors.Is(err, cudadrv.ErrNotFound) {
		err = fmt.Errorf(`%w (C++ changes a name unless it is declared extern "C")`, err)
	}
	return wrap(op, m.memory.gpu, 0, err)
}

// Kernel finds a kernel by name. It is valid until the module is closed.
func (m *Module) Kernel(name string) (k *Kernel, err error) {
	err = m.lookUp("kernel", name, func() (err error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if k = m.kernels[name]; k == nil {
			if k, err = newKernel(m, name); err == nil {
				m.kernels[name] = k
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return k, nil
}

// Global returns a module's __device__ or __constant__ variable as elements of T.
// It is valid until the module is closed.
func Global[T any](module *Module, name string) (View[T], error) {
	var r region
	err := module.lookUp("global", name, func() error {
		ptr, size, err := cudadrv.ModuleGetGlobal(module.handle, name)
		if err != nil {
			return err
		}
		r = region{&module.memory, ptr, int(size)}
		return checkElements[T](ptr, r.size)
	})
	if err != nil {
		return View[T]{}, err
	}
	return View[T]{r}, nil
}
