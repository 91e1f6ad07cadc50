package highlevel

import (
	"errors"
	"sync"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/eventpage"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/highlevel/internal/lease"
	"github.com/cubind/cubind/highlevel/internal/sharedevent"
	"github.com/cubind/cubind/highlevel/internal/undo"
)

// opener opens other processes' memory and events on one GPU. It implements [lease.Opener].
type opener struct {
	gpu       *gpu
	reachable sync.Map // from a UUID to the result of checkReach
}

// importers holds each GPU's leases and mappings.
var importers = newPerGPU(func(g *gpu) (*lease.Importer, error) {
	importer := lease.NewImporter(&opener{gpu: g})
	g.steps.Add(importer.Close)
	return importer, nil
})

// mapping is another process's allocation or event, opened here. It implements [lease.Mapping].
type mapping struct {
	gpu      *gpu
	base     cudadrv.DevicePtr
	size     int
	kind     Kind
	rights   *rights
	growable *remoteGrowable

	lastRecord lastRecord
	signal     *sharedevent.Signal

	steps undo.List
}

func (m *mapping) Size() int          { return m.size }
func (m *mapping) IsEvent() bool      { return m.signal != nil }
func (m *mapping) ClosesSlowly() bool { return m.kind == KindDevice }
func (m *mapping) Close() error       { return m.gpu.ctx.CleanUp(m.steps.Run) }

func (m *mapping) ExporterEnded() {
	if m.signal != nil {
		m.signal.ExporterEnded()
	}
}

// checkGrant fails unless an exporter's answer suits the key, and has the descriptors that it should.
func checkGrant(grant *lease.Grant) error {
	kind, files, want := grant.Key.Kind, 0, ipcwire.Granted
	switch {
	case kind == ipcwire.Pool:
		files = 1
	case kind == ipcwire.Striped:
		files = max(len(grant.Grant.Stripes), 1)
	case kind == ipcwire.Growable:
		want = ipcwire.GrantedGrowable
	case kind == ipcwire.Event:
		files, want = 1, ipcwire.GrantedEvent
	}
	if grant.Type != want {
		return because(ErrNoExporter, "it answered with a message of type %d, not %d", grant.Type, want)
	}
	return lease.CheckFiles(grant.Files, files)
}

func (o *opener) Open(grant lease.Grant) (lease.Mapping, error) {
	if err := checkGrant(&grant); err != nil {
		return nil, err
	}
	explain, err := o.checkGPUs(&grant)
	if err != nil {
		return nil, err
	}
	g := o.gpu
	m := &mapping{gpu: g, size: int(grant.Key.Size), rights: rightsFor(g, ReadWrite)}
	err = g.ctx.Do(func() (err error) {
		switch grant.Key.Kind {
		case ipcwire.Plain:
			m.kind = KindDevice
			m.base, m.size, err = openLegacy(g, &m.steps, grant.Grant.Handle)
			return err
		case ipcwire.Pool:
			return m.openPooled(&grant)
		case ipcwire.Striped:
			return m.openStriped(&grant)
		case ipcwire.Growable:
			return m.openGrowable(&grant, explain)
		default:
			return m.openEvent(&grant)
		}
	})
	if errors.Is(err, cudadrv.ErrAlreadyMapped) || errors.Is(err, cudadrv.ErrOutOfMemory) {
		err = because(lease.ErrNoRoom, "%w", err)
	}
	if err != nil {
		return nil, joined(explain(err), m.Close())
	}
	return m, nil
}

// checkGPUs fails if this GPU is known to be unable to use the granted memory. Only the driver can tell
// that for a GPU which this process cannot see. explain then adds to the driver's refusal.
func (o *opener) checkGPUs(grant *lease.Grant) (explain func(error) error, err error) {
	gpus := grant.Grant.Stripes
	if len(gpus) == 0 {
		gpus = []ipcwire.ID{grant.Key.GPU}
	}
	var hidden error
	for _, uuid := range gpus {
		switch err := o.checkReach(UUID(uuid)); {
		case errors.Is(err, ErrNoDevice):
			hidden = err
		case errors.Is(err, ErrUnreachable) && grant.Key.Kind == ipcwire.Event: // waiting needs no access
		case err != nil:
			return nil, err
		}
	}
	return func(err error) error {
		if _, refused := errors.AsType[cudadrv.Result](err); !refused || hidden == nil {
			return err
		}
		return because(ErrUnreachable, "%w; GPU %d may be no peer of the exporter's (%w)", err, o.gpu.Ordinal, hidden)
	}, nil
}

// checkReach says whether this GPU can use memory on another. It remembers a yes
// or a no, but not a failure to find out.
func (o *opener) checkReach(uuid UUID) error {
	g := o.gpu
	switch uuid {
	case UUID{}:
		return g.require(g.Can.StripeHost, "stripes in host memory")
	case g.UUID:
		return nil
	}
	if known, ok := o.reachable.Load(uuid); ok {
		err, _ := known.(error)
		return err
	}
	ordinal, err := findUUID(uuid)
	if err == nil {
		err = checkAccess(g.Ordinal, ordinal)
	}
	if err == nil || errors.Is(err, ErrUnreachable) {
		o.reachable.Store(uuid, err)
	}
	return err
}

func (m *mapping) openEvent(grant *lease.Grant) (err error) {
	g := m.gpu
	if err := g.require(g.Can.ShareEvents, "interprocess events"); err != nil {
		return err
	}
	page, err := eventpage.Open(grant.Files[0], grant.Grant.Seat)
	if err == nil {
		m.signal, err = g.newSignal(page, &m.steps)
	}
	return err
}

// openLegacy returns the size that the driver really mapped.
func openLegacy(g *gpu, steps *undo.List, handle [64]byte) (cudadrv.DevicePtr, int, error) {
	if err := g.require(g.Can.SharePlain, "sharing of plain memory"); err != nil {
		return 0, 0, err
	}
	ptr, err := cudadrv.IPCOpenMemHandle(cudadrv.IPCMemHandle{Reserved: handle}, cudadrv.IPCMemLazyEnablePeerAccess)
	if err != nil {
		return 0, 0, err
	}
	steps.Add(func() error {
		return whenQuiet([]*gpu{g}, pauseForRelease, func() error { return cudadrv.IPCCloseMemHandle(ptr) })
	})
	base, size, err := cudadrv.MemGetAddressRange(ptr)
	return ptr, int(base + cudadrv.DevicePtr(size) - ptr), err
}
