package highlevel

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/gpuimage"
)

// Module is GPU code that is loaded on one GPU.
type Module struct {
	// The module's globals are views of this.
	memory allocation
	handle cudadrv.Module
	closer closer
	// exposed is true once other code has the handle of the module or a kernel, and so may launch it unseen.
	exposed atomic.Bool

	mu      sync.Mutex
	kernels map[string]*Kernel
	globals map[extent]struct{} // those that have been looked up
}

// jitLogBytes is how much of the compiler's log is kept.
const jitLogBytes = 64 << 10

// LoadModule loads PTX text, a cubin or a fatbin. If the driver's compiler
// refuses it, the error has the compiler's log.
//
// The driver loads a module only when the GPU is idle, and blocks other goroutines' launches
// until then. So LoadModule waits for an idle moment first. On a GPU that never has one, it
// stalls others for as long as the work then queued. A server should load its modules when it starts.
func (d *Device) LoadModule(image []byte) (*Module, error) {
	m := &Module{memory: allocation{traits: &traits{kind: KindDevice, global: true}}, kernels: map[string]*Kernel{}, globals: map[extent]struct{}{}}
	log := make([]byte, jitLogBytes)
	err := m.memory.open(d, func() (err error) {
		m.memory.rights = rightsFor(m.memory.gpu, ReadWrite)
		if err := gpuimage.Check(image); err != nil {
			return asInvalid(err)
		}
		var pin runtime.Pinner
		defer pin.Unpin()
		g := m.memory.gpu
		load := func() (err error) {
			m.handle, err = cudadrv.ModuleLoadDataEx(image,
				[]cudadrv.JITOption{cudadrv.JITErrorLogBuffer, cudadrv.JITErrorLogBufferSizeBytes},
				[]uint64{uint64(cubind.Pin(&pin, log)), jitLogBytes})
			if err != nil {
				return err
			}
			if err := loadKernels(m.handle); err != nil {
				return joined(err, cudadrv.ModuleUnload(m.handle))
			}
			return nil
		}
		if err := g.allocating(context.Background(), func() error { return whenQuiet([]*gpu{g}, pauseForLoad, load) }); err != nil {
			return g.explainImage(image, err)
		}
		if gpuimage.MayPrint(image) {
			g.printers.Add(1)
			m.memory.steps().Add(func() error { g.printers.Add(-1); return nil })
		}
		m.memory.onRelease(func() error {
			return driver.Synchronizing(func() error { return cudadrv.ModuleUnload(m.handle) })
		})
		return nil
	})
	if err != nil {
		failure := newError("load a module", m.memory.gpu, len(image), err)
		failure.Log = cubind.Text(log)
		return nil, failure
	}
	return m, nil
}

// loadKernels puts all of a module's code on the GPU. The driver would otherwise do that when
// each kernel is first looked up, and make all streams' later work wait for whatever is running then.
func loadKernels(module cudadrv.Module) error {
	if n, err := cudadrv.ModuleGetFunctionCount(module); n == 0 {
		return err
	}
	kernels, err := cudadrv.ModuleEnumerateFunctions(module)
	for i := 0; i < len(kernels) && err == nil; i++ {
		err = cudadrv.FuncLoad(kernels[i])
	}
	return err
}

func (g *gpu) explainImage(image []byte, err error) error {
	what := "the image"
	if version := gpuimage.PTXVersion(image); version != "" {
		what = "PTX " + version
	}
	return fmt.Errorf("%s, for %s with a CUDA %s driver: %w", what, g.Arch(), versionText(g.version), err)
}

// Handle returns the driver's module.
func (m *Module) Handle() cudadrv.Module {
	if m == nil {
		return 0
	}
	m.exposed.Store(true)
	return m.handle
}

// Use declares that work runs the module's code, or touches its globals.
func (m *Module) Use() Use {
	if m == nil || m.memory.gpu == nil {
		return Use{r: badRegion(invalid("the module is nil"))}
	}
	return Use{object: &m.memory.resource, module: m}
}

// Close waits for the module's kernels, and unloads it. The driver then waits for all
// other work on the GPU too, but holds up no other goroutine's launches.
func (m *Module) Close() error {
	if m == nil || m.memory.gpu == nil {
		return nil
	}
	return wrap("close a module", m.memory.gpu, 0, m.closer.run(m.close))
}

func (m *Module) close(bool) (kept bool, err error) {
	err = m.memory.markClosed()
	if m.exposed.Load() {
		for _, p := range m.memory.gpu.unfinished() {
			over, drainErr := p.drain()
			if !over {
				return true, joined(err, keptBecause(drainErr))
			}
			err = joined(err, drainErr)
		}
	}
	for _, global := range m.knownGlobals() {
		if orphanErr := m.memory.drainOrphans(global.addresses()); orphanErr != nil {
			return true, joined(err, keptBecause(orphanErr))
		}
	}
	kept, closeErr := m.memory.close()
	return kept, joined(err, closeErr)
}

func (m *Module) knownGlobals() []extent {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.globals))
}

// useModule notes that the work being queued runs a module's code, which can touch any of its globals.
func (s *Stream) useModule(m *Module) error {
	if err := s.use(&m.memory.resource, true); err != nil {
		return because(err, "the module")
	}
	if s.orphans {
		for _, global := range m.knownGlobals() {
			if err := s.followOrphans(global, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// lookUp runs fn with the module open and its context current.
func (m *Module) lookUp(what, name string, fn func() error) error {
	op := fmt.Sprintf("find the %s %.200q", what, name)
	if m == nil || m.memory.gpu == nil {
		return wrap(op, nil, 0, invalid("the module is nil"))
	}
	err := m.memory.whileHeld(func() error { return m.memory.gpu.ctx.Do(fn) })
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
		module.mu.Lock()
		defer module.mu.Unlock()
		module.globals[extent{ptr, r.size}] = struct{}{}
		return checkElements[T](ptr, r.size)
	})
	if err != nil {
		return View[T]{}, err
	}
	return View[T]{r}, nil
}
