package lease

import (
	"cmp"
	"slices"
	"time"

	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
)

// Status describes a key that is valid, or that is revoked and still keeps its source.
type Status struct {
	Key          ipcwire.Key
	Revoked      bool
	Shared, Kept int      // see [Source]
	Holders      []Holder // the oldest first
}

// Holder describes one lease.
type Holder struct {
	ipcsock.Peer
	Since time.Time
	Bytes int
}

// Report describes the exporter's keys, the oldest first.
func (x *Exporter) Report() []Status {
	x.mu.Lock()
	all := make([]Status, 0, len(x.exports))
	for _, e := range x.exports {
		all = append(all, e.status())
	}
	x.mu.Unlock()
	for _, s := range all {
		slices.SortFunc(s.Holders, func(a, b Holder) int { return a.Since.Compare(b.Since) })
	}
	slices.SortFunc(all, func(a, b Status) int { return cmp.Compare(a.Key.Serial, b.Key.Serial) })
	return all
}

// status runs under the exporter's mu.
func (e *Export) status() Status {
	s := Status{Key: e.key, Revoked: e.revoked}
	s.Shared, s.Kept = e.source.Sizes()
	for h := range e.holders {
		bytes := int(e.key.Size)
		if h.loan.Stripes != nil {
			bytes = h.loan.Stripes.Held()
		}
		s.Holders = append(s.Holders, Holder{h.peer, h.since, bytes})
	}
	return s
}
