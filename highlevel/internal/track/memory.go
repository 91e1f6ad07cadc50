package track

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/highlevel/internal/interval"
)

// Memory is some bytes, under whatever names work reaches them. Each name is a [Resource]: a buffer, a part
// of it, an import, or a borrowed range. Order and failures belong to the memory, so they hold through every name.
//
// A place in it is an offset. Each name turns its own addresses into those.
type Memory struct {
	machine *Machine
	// ready is the point that allocates the memory or zeroes it, which all its uses come after.
	ready Point
	// users has, for each mode, the one user that it has had, or nil for none, or severalUsers. That spares most work a search.
	users  [modes]atomic.Pointer[user]
	serial atomic.Uint64

	mu      sync.Mutex // guards the next three, and is never held across a driver call
	names   interval.Tree[*Resource]
	uses    rangeUses
	orphans []*orphan

	spoilage
}

var severalUsers = new(user)

// Start prepares a new memory. Nothing may use it before ready, which can be the zero value.
func (m *Memory) Start(machine *Machine, ready Point) { m.machine, m.ready = machine, ready }

// Ready returns the point that was given to Start.
func (m *Memory) Ready() Point { return m.ready }

// Serial returns a number that no other memory has.
func (m *Memory) Serial() uint64 {
	m.serial.CompareAndSwap(0, serials.Add(1))
	return m.serial.Load()
}

// addUser runs under mu, before an entry of the user's is added.
func (m *Memory) addUser(u *user, mode mode) {
	if known := m.users[mode].Load(); known == nil {
		m.users[mode].Store(u)
	} else if known != u && known != severalUsers {
		m.users[mode].Store(severalUsers)
	}
}

// mayConflict reports whether another user has ever used the memory in a way that conflicts with a mode.
func (m *Memory) mayConflict(u *user, mode mode) bool {
	for other := range modes {
		if known := m.users[other].Load(); known != nil && known != u && mode.conflictsWith(other) {
			return true
		}
	}
	return false
}

// Place says what some addresses are a name for.
type Place struct {
	Memory *Memory
	Shift  uint64 // is added to an address to give an offset
}

// Name makes a resource that nothing else can see yet a name for some addresses.
func (r *Resource) Name(place Place, addresses interval.Range) {
	r.place, r.name.Range, r.name.Value = place, addresses.Shift(place.Shift), r
	place.Memory.mu.Lock()
	defer place.Memory.mu.Unlock()
	place.Memory.names.Add(&r.name)
}

// Unname follows the end of a name's work.
func (r *Resource) Unname() {
	m := r.place.Memory
	m.mu.Lock()
	defer m.mu.Unlock()
	m.names.Remove(&r.name)
}

// Place returns what was given to Name.
func (r *Resource) Place() Place { return r.place }

// Names appends r, and the other names for any of the bytes at some of r's addresses.
func (r *Resource) Names(names []*Resource, addresses interval.Range) []*Resource {
	m := r.place.Memory
	m.mu.Lock()
	defer m.mu.Unlock()
	for name := range m.names.Overlapping(addresses.Shift(r.place.Shift)) {
		if name.Value != r {
			names = append(names, name.Value)
		}
	}
	return append(names, r)
}

// PendingAt is [Resource.Pending] for all of [Resource.Names].
func (r *Resource) PendingAt(points []Point, addresses interval.Range, write bool) []Point {
	var room [4]*Resource
	for _, name := range r.Names(room[:0], addresses) {
		points = name.Pending(points, write)
	}
	return points
}

// AwaitWork waits for all that a read of some addresses by the host must come after, or a write.
func (r *Resource) AwaitWork(ctx context.Context, addresses interval.Range, write bool) error {
	var room [4]Point
	if err := WaitAll(ctx, r.PendingAt(room[:0], addresses, write)); err != nil {
		return err
	}
	return r.AwaitOrphans(ctx, addresses, write)
}

// AwaitUnused waits for every use of some addresses that began before now, by host calls too.
func (r *Resource) AwaitUnused(ctx context.Context, addresses interval.Range) error {
	for _, name := range r.Names(nil, addresses) {
		if err := name.AwaitHolds(ctx); err != nil {
			return err
		}
	}
	return r.AwaitWork(ctx, addresses, true)
}

// foreignMemories holds the memories that other code owns.
type foreignMemories struct {
	mu   sync.Mutex
	of   map[Identity]*foreignMemory
	kept int // how many there were after the last pruning
}

// Identity tells apart the memories that other code owns.
type Identity struct {
	Owner [16]byte // a process, or a word for the kind of owner
	A, B  uint64
}

type foreignMemory struct {
	Memory
	users int
}

// Foreign returns the memory of an identity, until leave is called. One that is still spoilt
// then is remembered, so that a new name for the same bytes does not make them look sound.
func (m *Machine) Foreign(id Identity) (memory *Memory, leave func()) {
	all := &m.foreign
	all.mu.Lock()
	defer all.mu.Unlock()
	found := all.of[id]
	if found == nil {
		if all.of == nil {
			all.of = map[Identity]*foreignMemory{}
		}
		if len(all.of) > 2*all.kept {
			maps.DeleteFunc(all.of, func(_ Identity, f *foreignMemory) bool { return f.users == 0 && !f.isDoubted() })
			all.kept = len(all.of)
		}
		found = new(foreignMemory)
		found.machine, all.of[id] = m, found
	}
	found.users++
	return &found.Memory, func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		found.users--
		if found.users == 0 && !found.isDoubted() {
			delete(all.of, id)
		}
	}
}
