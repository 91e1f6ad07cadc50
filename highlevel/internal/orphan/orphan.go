// Package orphan lists GPU work whose caller has gone. A transfer that is cancelled
// returns at once, but a copy that it has queued cannot be taken back. Until that copy has
// run, its memory must not be released, and later work on the memory must come after it.
package orphan

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/interval"
	"github.com/cubind/cubind/highlevel/internal/poll"
)

// Work is work that may still be queued.
type Work interface {
	// Done is a [poll.Query].
	Done() (bool, error)
	// Precede makes later work on a stream wait for this. The stream's context is current if it must be.
	Precede(cudadrv.Stream) error
}

type entry struct {
	interval.Range
	writes bool
	work   Work
}

// List is the orphans of one machine. It is nearly always empty, and always short.
type List struct {
	count   atomic.Int32
	mu      sync.Mutex
	entries []*entry
}

// Add lists work that reads a range of addresses, or writes it, until remove is called.
func (l *List) Add(r interval.Range, writes bool, work Work) (remove func()) {
	added := &entry{r, writes, work}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = append(l.entries, added)
	l.count.Add(1)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.entries = slices.DeleteFunc(l.entries, func(e *entry) bool { return e == added })
		l.count.Add(-1)
	}
}

// Empty reports whether there are no orphans.
func (l *List) Empty() bool { return l.count.Load() == 0 }

// conflicts returns the work that a read of a range, or a write, must come after.
func (l *List) conflicts(r interval.Range, write bool) (found []Work) {
	if l.Empty() {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.entries {
		if e.Overlaps(r) && (write || e.writes) {
			found = append(found, e.work)
		}
	}
	return found
}

// Await waits for the work that a read of a range, or a write, must come after.
func (l *List) Await(ctx context.Context, r interval.Range, write bool) error {
	for _, work := range l.conflicts(r, write) {
		if err := poll.Until(ctx, work.Done); err != nil {
			return err
		}
	}
	return nil
}

// Precede is Await on the GPU: it makes later work on a stream wait, and not the caller.
func (l *List) Precede(stream cudadrv.Stream, r interval.Range, write bool) error {
	for _, work := range l.conflicts(r, write) {
		if err := work.Precede(stream); err != nil {
			return err
		}
	}
	return nil
}
