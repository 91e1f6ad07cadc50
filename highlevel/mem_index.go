package highlevel

import (
	"context"
	"math"
	"sync"

	"github.com/cubind/cubind/highlevel/internal/interval"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// memoryIndex finds the allocations that lie at some addresses. Several can name the same
// bytes, and each has its own record of uses: a buffer and its parts, an export and its
// imports in this process, two imports of one key, a borrowed buffer and its owner's, or
// nested registrations. A transfer must wait for the work on all of them.
//
// It lists every allocation until its work is over, except a module's globals and the pool
// buffers that have no part and no key. A pool buffer is too cheap to pay for the lock.
type memoryIndex struct {
	mu   sync.Mutex
	tree interval.Tree[*allocation]
}

var everyAddress = interval.Range{End: math.MaxUint64}

// index lists a, if it is not listed yet.
func (a *allocation) index() {
	m := &a.gpu.machine.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	if !a.indexed {
		a.indexed, a.entry.Range, a.entry.Value = true, a.whole.addresses(), a
		m.tree.Add(&a.entry)
	}
}

func (a *allocation) unindex() {
	m := &a.gpu.machine.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	if a.indexed {
		a.indexed = false
		m.tree.Remove(&a.entry)
	}
}

// overlapping appends the allocations that share an address with a range, other than one.
func (m *memoryIndex) overlapping(found []*allocation, addresses interval.Range, except *allocation) []*allocation {
	m.mu.Lock()
	defer m.mu.Unlock()
	for entry := range m.tree.Overlapping(addresses) {
		if entry.Value != except {
			found = append(found, entry.Value)
		}
	}
	return found
}

// pending appends the unfinished work that a read of r must come after, or a write.
func (r region) pending(points []track.Point, write bool) []track.Point {
	var room [4]*allocation
	for _, other := range r.a.gpu.machine.memory.overlapping(room[:0], r.addresses(), r.a) {
		points = other.Pending(points, write)
	}
	return r.a.Pending(points, write)
}

func (r region) awaitOrphans(ctx context.Context, write bool) error {
	return r.a.gpu.machine.Orphans.Await(ctx, r.addresses(), write)
}

// awaitWork waits for all that a read of r by the host must come after, or a write.
func (r region) awaitWork(ctx context.Context, write bool) error {
	var room [4]track.Point
	if err := track.WaitAll(ctx, r.pending(room[:0], write)); err != nil {
		return err
	}
	return r.awaitOrphans(ctx, write)
}

// awaitUnused waits for every use of r that began before now, by host calls too.
func (r region) awaitUnused(ctx context.Context) error {
	for _, a := range r.a.gpu.machine.memory.overlapping([]*allocation{r.a}, r.addresses(), r.a) {
		if err := a.AwaitHolds(ctx); err != nil {
			return err
		}
	}
	return r.awaitWork(ctx, true)
}

// checkLosses fails if r was written after a loss that has not been reported. Its writers have finished.
func (r region) checkLosses() error {
	m := r.a.gpu.machine
	if !m.HasLosses() {
		return nil
	}
	for _, a := range m.memory.overlapping([]*allocation{r.a}, r.addresses(), r.a) {
		if err := a.CheckLosses(); err != nil {
			return err
		}
	}
	return nil
}
