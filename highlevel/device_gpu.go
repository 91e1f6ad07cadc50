package highlevel

import (
	"cmp"
	"errors"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/lease"
	"github.com/cubind/cubind/highlevel/internal/transfer"
	"github.com/cubind/cubind/internal/loader"
)

// gpu is the state that every Device of one GPU shares. It lives as long as any
// of them, or anything made from them.
type gpu struct {
	Properties
	machine *machine
	ctx     driver.Context
	version int
	refs    atomic.Int64

	plain       rights // to memory from cuMemAlloc
	defaultPool rights
	engine      *transfer.Engine
	imports     *lease.Importer

	mu      sync.Mutex
	streams map[*Stream]struct{}
	marks   []cudadrv.Event // idle events
}

// machine is what the GPUs of one loaded driver share.
type machine struct {
	gpus       [maxDevices]atomic.Pointer[gpu] // those that have references, by ordinal
	registered registrations
}

// machines holds the machines that have an open GPU. Its lock guards changes to their gpus.
var machines = struct {
	sync.Mutex
	of map[*loader.Source]*machine
}{of: map[*loader.Source]*machine{}}

func openGPU(ordinal int) (*gpu, error) {
	version, count, err := start()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= count {
		return nil, because(ErrNoDevice, "the ordinal is %d, and %d are visible", ordinal, count)
	}
	machines.Lock()
	defer machines.Unlock()
	driver := loader.Driver.Source()
	m := cmp.Or(machines.of[driver], new(machine))
	if g := m.gpus[ordinal].Load(); g != nil && g.retain() {
		return g, nil
	}
	g := &gpu{machine: m, version: version, streams: map[*Stream]struct{}{}}
	if g.Properties, err = describe(ordinal); err != nil {
		return nil, err
	}
	if g.ctx.Handle, err = cudadrv.DevicePrimaryCtxRetain(g.handle()); err != nil {
		return nil, err
	}
	g.refs.Store(1)
	g.plain.set(g, ReadWrite)
	g.defaultPool.set(g, ReadWrite)
	g.ctx.Optional = version >= 13000 && count == 1
	g.engine = transfer.New(&g.ctx)
	g.imports = newImporter(g)
	m.gpus[ordinal].Store(g)
	machines.of[driver] = m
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
	g.forget()
	err := errors.Join(g.imports.Close(), g.engine.Close())
	for _, mark := range g.marks {
		err = errors.Join(err, g.ctx.CleanUp(func() error { return cudadrv.EventDestroy(mark) }))
	}
	return errors.Join(err, cudadrv.DevicePrimaryCtxRelease(g.handle()))
}

// forget takes a GPU that has no reference left out of its machine.
func (g *gpu) forget() {
	machines.Lock()
	defer machines.Unlock()
	m, empty := g.machine, true
	m.gpus[g.Ordinal].CompareAndSwap(g, nil)
	for i := range m.gpus {
		if other := m.gpus[i].Load(); other != nil {
			if empty = false; i != g.Ordinal {
				other.plain.set(g, NoAccess) // peer access belongs to the context, which may now end
			}
		}
	}
	if empty {
		maps.DeleteFunc(machines.of, func(_ *loader.Source, other *machine) bool { return other == m })
	}
}
