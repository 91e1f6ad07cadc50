package highlevel

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/ipcmap"
	"github.com/cubind/cubind/highlevel/internal/reap"
	"github.com/cubind/cubind/highlevel/internal/track"
	"github.com/cubind/cubind/highlevel/internal/undo"
	"github.com/cubind/cubind/internal/loader"
)

// gpu is the state that every Device of one GPU shares. It lives as long as any
// of them, or anything made from them.
type gpu struct {
	Properties
	track.GPU
	machine *machine
	ctx     driver.Context
	version int
	// waitsOnMemory is true if its streams can write, and wait for, a word of registered host memory.
	waitsOnMemory bool
	pages         sync.Map    // the set of its shared events' pages
	crashed       atomic.Bool // a call has found the context unusable
	shared        Device      // what a stream or a view gives as its device

	plain       rights // to memory from cuMemAlloc
	defaultPool poolRights
	chores      chores
	zeroer      zeroer
	deferred    reap.Frees
	captures    captures

	attached []any     // the values of each perGPU
	steps    undo.List // run when the last reference goes
	refs     atomic.Int64
	// releaseStep is the method release, as a value that is made only once.
	releaseStep func() error
}

// perGPU is something that a subsystem keeps for each GPU, without the core's knowing what it is.
type perGPU[T any] struct{ index int }

var perGPUStarts []func(*gpu) (any, error)

// newPerGPU is for package variables. start runs when a GPU is opened, and adds the
// steps that close its result to the GPU's.
func newPerGPU[T any](start func(*gpu) (T, error)) perGPU[T] {
	perGPUStarts = append(perGPUStarts, func(g *gpu) (any, error) { return start(g) })
	return perGPU[T]{len(perGPUStarts) - 1}
}

func (p perGPU[T]) of(g *gpu) T { return g.attached[p.index].(T) }

// machine is what the GPUs of one loaded driver share.
type machine struct {
	track.Machine
	gpus          [maxDevices]atomic.Pointer[gpu] // those that have references, by ordinal
	memory        memoryIndex
	registered    registrations
	releases      reap.Waiting // such as pools that wait for their frees
	importedPools ipcmap.Pools
}

// machines holds the machines that have an open GPU. Its lock guards changes to their gpus.
var machines = struct {
	sync.Mutex
	of map[*loader.Source]*machine
}{of: map[*loader.Source]*machine{}}

// contextFreeDriver is the first driver that was seen to need no context for calls that name
// a stream. NVIDIA does not promise that, so it is relied on only where a process sees one GPU.
const contextFreeDriver = 13000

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
	source := loader.Driver.Source()
	m := cmp.Or(machines.of[source], new(machine))
	if g := m.gpus[ordinal].Load(); g != nil && g.retain() {
		return g, nil
	}
	g := &gpu{machine: m, version: version}
	g.Machine, g.Index, g.deferred.GPUs = &m.Machine, ordinal, m.toStall
	g.releaseStep = g.release
	g.ctx.Optional = version >= contextFreeDriver && count == 1
	if err := g.start(ordinal); err != nil {
		return nil, g.steps.Fail(err)
	}
	g.refs.Store(1)
	m.gpus[ordinal].Store(g)
	machines.of[source] = m
	return g, nil
}

func (g *gpu) start(ordinal int) (err error) {
	if g.Properties, err = describe(ordinal); err != nil {
		return err
	}
	canWait, err := cudadrv.DeviceGetAttribute(cudadrv.DeviceAttributeCanUse64BitStreamMemOps, g.handle())
	if err != nil {
		return err
	}
	g.waitsOnMemory = canWait != 0 && g.Can.Register
	if g.ctx.Handle, err = cudadrv.DevicePrimaryCtxRetain(g.handle()); err != nil {
		return err
	}
	g.steps.Add(func() error { return cudadrv.DevicePrimaryCtxRelease(g.handle()) })
	g.shared.gpu = g
	g.plain.set(g, ReadWrite)
	g.defaultPool.start(g)
	if err := g.startChores(); err != nil {
		return err
	}
	if err := g.startZeroer(); err != nil {
		return err
	}
	g.steps.Add(g.deferred.Close)
	g.steps.Add(g.destroyRawStreams)
	for _, start := range perGPUStarts {
		value, err := start(g)
		if err != nil {
			return err
		}
		g.attached = append(g.attached, value)
	}
	return nil
}

// The driver's handle of a device is its ordinal.
func (g *gpu) handle() cudadrv.Device { return cudadrv.Device(g.Ordinal) }

// retain adds a reference, unless the last one has gone.
func (g *gpu) retain() bool { return track.AddIfAbove(&g.refs, 0) }

func (g *gpu) release() error {
	if g.refs.Add(-1) > 0 {
		return nil
	}
	return g.close()
}

// releaseWithin is release for a call that has a context. The device may have been closed during that call.
func (g *gpu) releaseWithin(ctx context.Context) error {
	if g.refs.Add(-1) > 0 {
		return nil
	}
	return reap.Within(ctx, g.close)
}

func (g *gpu) close() error {
	g.forget()
	return g.steps.Run()
}

// forget takes a GPU that has no reference left out of its machine.
func (g *gpu) forget() {
	machines.Lock()
	defer machines.Unlock()
	m := g.machine
	m.gpus[g.Ordinal].CompareAndSwap(g, nil)
	others := m.open()
	for _, other := range others {
		if other.Ordinal != g.Ordinal {
			other.plain.set(g, NoAccess) // peer access belongs to the context, which may now end
		}
	}
	if len(others) == 0 {
		maps.DeleteFunc(machines.of, func(_ *loader.Source, other *machine) bool { return other == m })
	}
}

// open returns the machine's open GPUs. It takes no reference to them.
func (m *machine) open() (gpus []*gpu) {
	for i := range m.gpus {
		if g := m.gpus[i].Load(); g != nil {
			gpus = append(gpus, g)
		}
	}
	return gpus
}

// toStall returns the GPUs that a call waits for, if it waits for the whole machine.
func (m *machine) toStall() (gpus []reap.GPU) {
	for _, g := range m.open() {
		gpus = append(gpus, g)
	}
	return gpus
}

// Stall implements [reap.GPU].
func (g *gpu) Stall(call func() error) error { return g.ctx.Stall(call) }
