package highlevel

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/gpuimage"
	"github.com/cubind/cubind/highlevel/internal/track"
	"github.com/cubind/cubind/internal/mangle"
)

// Module is GPU code that is loaded on one GPU.
type Module struct {
	// The module's globals are views of this.
	memory allocation
	handle cudadrv.Module
	closer track.Closer
	names  []string // of its kernels, sorted
	// facts is what the module's PTX says of each kernel, if that is known. The PTX in a
	// fatbin is not exact: the driver may have picked code that was compiled with other macros.
	facts      map[string]gpuimage.Kernel
	exactFacts bool
	// exposed is true once other code has the handle of the module or a kernel, and so may launch it unseen.
	exposed atomic.Bool

	mu      sync.Mutex
	kernels map[string]*Kernel
	globals map[extent]bool // those that have been looked up, and whether each is managed
}

// Handle returns the driver's module.
func (m *Module) Handle() cudadrv.Module {
	m.exposed.Store(true)
	return m.handle
}

// Use declares that work runs the module's code, or touches its globals.
func (m *Module) Use() Use {
	return Use{object: &m.memory.resource, module: m}
}

// Close waits for the module's kernels, and unloads it. The driver then waits for all
// other work on the GPU too, but holds up no other goroutine's launches.
func (m *Module) Close() error {
	if m == nil || m.memory.gpu == nil {
		return nil
	}
	return wrap("close a module", m.memory.gpu, 0, m.closer.Run(m.close))
}

func (m *Module) close(bool) (kept bool, err error) {
	err = m.memory.MarkClosed()
	if m.exposed.Load() {
		for _, p := range m.memory.gpu.Unfinished() {
			over, drainErr := p.Drain()
			if !over {
				return true, joined(err, track.KeptBecause(drainErr))
			}
			err = joined(err, drainErr)
		}
	}
	for _, global := range m.knownGlobals() {
		if orphanErr := m.memory.drainOrphans(global.addresses()); orphanErr != nil {
			return true, joined(err, track.KeptBecause(orphanErr))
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
	if err := s.q.Use(&m.memory.Resource, true); err != nil {
		return because(err, "the module")
	}
	if s.captured != nil {
		s.captured.recording.addModule(m)
	} else if s.q.Orphans {
		return s.followGlobals(m)
	}
	return nil
}

// followGlobals is followOrphans for all that a module's code can reach by name.
func (s *Stream) followGlobals(m *Module) error {
	for _, global := range m.knownGlobals() {
		if err := s.followOrphans(global, true); err != nil {
			return err
		}
	}
	return nil
}

// whileOpen runs fn with the module open and its context current.
func (m *Module) whileOpen(op string, fn func() error) error {
	if m == nil || m.memory.gpu == nil {
		return wrap(op, nil, 0, invalid("the module is nil"))
	}
	return wrap(op, m.memory.gpu, 0, m.memory.WhileHeld(func() error { return m.memory.gpu.ctx.Do(fn) }))
}

// Kernels returns the names of the module's kernels, sorted. Those of C++ kernels are mangled.
func (m *Module) Kernels() []string {
	return slices.Clone(m.names)
}

// Kernel finds a kernel, which is valid until the module is closed. The name is one of [Module.Kernels].
// For a C++ kernel it can also be as in the source, such as "ops::scale", unless that has overloads or several instances.
func (m *Module) Kernel(name string) (k *Kernel, err error) {
	err = m.whileOpen(fmt.Sprintf("find the kernel %.200q", name), func() error {
		symbol, err := m.symbolOf(name)
		if err != nil {
			return err
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		if k = m.kernels[symbol]; k == nil {
			if k, err = newKernel(m, symbol); err == nil {
				m.kernels[symbol] = k
			}
		}
		if errors.Is(err, cudadrv.ErrNotFound) {
			err = fmt.Errorf(`%w (the module has %s; C++ changes a name unless it is declared extern "C")`, err, listNames(m.names))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return k, nil
}

// symbolOf returns the name in the module for a kernel's name in the source. Any other name it leaves as it is.
func (m *Module) symbolOf(name string) (string, error) {
	if _, exact := slices.BinarySearch(m.names, name); exact {
		return name, nil
	}
	switch matches := slices.DeleteFunc(m.Kernels(), func(symbol string) bool { return mangle.Plain(symbol) != name }); len(matches) {
	case 0:
		return name, nil
	case 1:
		return matches[0], nil
	default:
		return "", because(cudadrv.ErrNotFound, "several kernels have that name in C++, so pick one of %s", listNames(matches))
	}
}

func listNames(names []string) string {
	const most = 12
	if len(names) > most {
		return fmt.Sprintf("%.200q and %d more", names[:most], len(names)-most)
	}
	return fmt.Sprintf("%.200q", names)
}

// Global returns a module's __device__, __constant__ or __managed__ variable as elements of T. One in a
// namespace has a name such as "stats::count". The view is valid until the module is closed.
func Global[T any](module *Module, name string) (View[T], error) {
	var r region
	err := module.whileOpen(fmt.Sprintf("find the global %.200q", name), func() error {
		ptr, size, err := cudadrv.ModuleGetGlobal(module.handle, mangle.Variable(name))
		if err != nil {
			return err
		}
		managed, err := cudadrv.PointerGetAttributes([]cudadrv.PointerAttribute{cudadrv.PointerAttributeIsManaged}, ptr)
		if err != nil {
			return err
		}
		r = region{&module.memory, ptr, int(size)}
		module.mu.Lock()
		defer module.mu.Unlock()
		module.globals[extent{ptr, r.size}] = managed[0] != 0
		return checkElements[T](ptr, r.size)
	})
	if err != nil {
		return View[T]{}, err
	}
	return View[T]{r}, nil
}

// isManaged reports whether an address is in a managed global. It is safe on nil.
func (m *Module) isManaged(ptr cudadrv.DevicePtr) bool {
	if m == nil {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for global, managed := range m.globals {
		if managed && ptr-global.ptr < cudadrv.DevicePtr(global.size) {
			return true
		}
	}
	return false
}
