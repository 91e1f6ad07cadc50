package highlevel

import (
	"context"
	"sync"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/interval"
	"github.com/cubind/cubind/highlevel/internal/track"
	"github.com/cubind/cubind/highlevel/internal/undo"
)

// Several allocations can name the same bytes: a buffer and its parts, an export and its imports in this
// process, two imports of one buffer, a borrowed range and its owner, or nested registrations. All of those
// share one [track.Memory]. Most learn it from what they were made of. This file finds it for a bare address.

// memoryIndex lists the GPU memory that this package has allocated, imported or found in a module.
// Host memory is in the machine's registrations.
type memoryIndex struct {
	mu   sync.Mutex
	tree interval.Tree[track.Place]
}

type indexEntry = interval.Entry[track.Place]

func (m *memoryIndex) add(entry *indexEntry, e extent, place track.Place) {
	entry.Range, entry.Value = e.addresses(), place
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tree.Add(entry)
}

// remove comes before the addresses are freed, since another allocation may get them next.
func (m *memoryIndex) remove(entry *indexEntry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tree.Remove(entry)
}

// addUntilUndone is add for an entry that a list of steps removes.
func (m *memoryIndex) addUntilUndone(steps *undo.List, e extent, place track.Place) {
	entry := new(indexEntry)
	m.add(entry, e, place)
	steps.Add(func() error {
		m.remove(entry)
		return nil
	})
}

func (m *memoryIndex) find(e extent) (track.Place, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for entry := range m.tree.Overlapping(e.addresses()) {
		return entry.Value, true
	}
	return track.Place{}, false
}

// name makes r's allocation a name for r's bytes, which lie at a place.
func (r *region) name(place track.Place) {
	r.a.whole = extent{r.ptr, r.size}
	r.a.Name(place, r.addresses())
}

// own is name for memory that has just been allocated, and can be used from a point on. The step that frees it has been added.
func (r *region) own(ready track.Point) *track.Memory {
	a, place := r.a, track.Place{Memory: new(track.Memory)}
	place.Memory.Start(a.gpu.Machine, ready)
	r.name(place)
	a.gpu.machine.memory.addUntilUndone(&a.Steps, a.whole, place)
	a.Steps.Add(a.drainNames)
	return place.Memory
}

// drainNames is a release step. It waits for the work on the memory under any name, such as a borrowed range that is still open.
func (a *allocation) drainNames() error {
	_, err := track.DrainAll(a.PendingAt(nil, a.whole.addresses(), true))
	return err
}

// foreignPlace returns the memory of an identity, and adds the step that lets go of it.
func (m *machine) foreignPlace(steps *undo.List, id track.Identity, shift uint64) track.Place {
	memory, leave := m.Foreign(id)
	steps.Add(func() error {
		leave()
		return nil
	})
	return track.Place{Memory: memory, Shift: shift}
}

// The owners of foreign memory, other than processes.
var (
	ownedByDriver = [16]byte{1}
	ownedByFile   = [16]byte{2}
)

// driverIdentity returns the identity of the driver's allocation at an address.
func driverIdentity(ptr cudadrv.DevicePtr) (track.Identity, error) {
	info, err := classifyByte(ptr)
	if info.Kind == KindVirtual { // the base is that of the reserved range, and each mapping has a number of its own
		info.bufferID = 0
	}
	return track.Identity{Owner: ownedByDriver, A: uint64(info.Base), B: info.bufferID}, err
}

// nameByAddress is name for GPU memory of which only the address is known.
func (r *region) nameByAddress() error {
	m := r.a.gpu.machine
	place, found := m.memory.find(extent{r.ptr, r.size})
	if !found {
		id, err := driverIdentity(r.ptr)
		if err != nil {
			return err
		}
		place = m.foreignPlace(&r.a.Steps, id, 0)
	}
	if r.a.onHost || r.a.imported {
		place.Memory.WrittenUnseen()
	}
	r.name(place)
	return nil
}

func (r region) awaitOrphans(ctx context.Context, write bool) error {
	return r.a.AwaitOrphans(ctx, r.addresses(), write)
}

// awaitUnused waits for every use of r that began before now, by host calls too.
func (r region) awaitUnused(ctx context.Context) error { return r.a.AwaitUnused(ctx, r.addresses()) }

// awaitRevealed comes before another process or a device gets r, whose work nothing here can order.
// It waits for the allocation, the zeroing, and what cancelled uploads have left.
func (r region) awaitRevealed(ctx context.Context) error {
	if err := r.a.Place().Memory.Ready().Await(ctx); err != nil {
		return err
	}
	return r.awaitOrphans(ctx, false)
}
