package highlevel

import (
	"errors"
	"fmt"
	"slices"
	"sync"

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

	mu      sync.Mutex
	kernels map[string]*Kernel
	globals map[extent]bool // those that have been looked up, and whether each is managed
}

// Handle returns the driver's module.
func (m *Module) Handle() cudadrv.Module {
	return m.handle
}

// Use declares that work runs the module's code, or touches its globals.
func (m *Module) Use() Use {
	return Use{object: &m.memory.resource, effect: track.Runs}
}

// Close waits for the work that is queued on the GPU, as the driver would, and unloads the
// module. It holds up no other goroutine's launches.
func (m *Module) Close() error {
	if m == nil || m.memory.gpu == nil {
		return nil
	}
	return wrap("close a module", m.memory.gpu, 0, m.closer.Run(m.close))
}

func (m *Module) close(bool) (kept bool, err error) {
	err = m.memory.MarkClosed()
	// Other code may have launched its kernels through their handles, and declared nothing.
	over, drainErr := track.DrainAll(m.memory.gpu.Unfinished())
	if !over {
		return true, joined(err, track.KeptBecause(drainErr))
	}
	err = joined(err, drainErr)
	kept, closeErr := m.memory.close()
	return kept, joined(err, closeErr)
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
		r = region{a: &module.memory, ptr: ptr, size: int(size)}
		module.mu.Lock()
		defer module.mu.Unlock()
		global, place := extent{ptr, r.size}, module.memory.Place()
		if _, known := module.globals[global]; !known {
			module.memory.gpu.machine.memory.addUntilUndone(&module.memory.Steps, global, place)
		}
		if module.globals[global] = managed[0] != 0; managed[0] != 0 {
			place.Memory.WrittenUnseen()
		}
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
