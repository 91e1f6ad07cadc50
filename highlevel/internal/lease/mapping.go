package lease

import (
	"context"
	"errors"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/highlevel/internal/poll"
)

// mappingID is equal for the keys that can share a mapping. Unlike an address or a CUDA
// handle, it never comes to name something else.
type mappingID struct {
	process  ipcwire.ID
	object   uint64
	key      uint64 // for an event or a growable buffer, whose mapping belongs to one lease
	readOnly bool   // for stripes, whose mapping enforces that
}

func mappingIDOf(key *ipcwire.Key) mappingID {
	id := mappingID{process: key.Process, object: key.Object, readOnly: key.ReadOnly && key.Kind == ipcwire.Striped}
	if key.Kind == ipcwire.Event || key.Kind == ipcwire.Growable {
		id.key = key.Serial
	}
	return id
}

// mapping is a [Mapping], and the counts of the leases that share it. The importer's mu guards it.
type mapping struct {
	id     mappingID
	ready  chan struct{} // closed once opened or err is set
	opened Mapping
	err    error
	size   int

	leases, busy int // all of its leases, and those in use
}

// mapGranted gives a lease the mapping of its allocation, opening it if need be.
func (im *Importer) mapGranted(l *lease, granted answer) error {
	key := l.key.Value()
	im.mu.Lock()
	m := im.mappings[mappingIDOf(&key)]
	first := m == nil || m.id.key != 0
	if first {
		m = &mapping{id: mappingIDOf(&key), ready: make(chan struct{})}
		im.mappings[m.id] = m
	}
	l.mapping = m
	im.changeMapping(m, func() { m.leases++ })
	im.count(l)
	im.mu.Unlock()
	if first {
		im.openMapping(m, Grant{key, granted.message, granted.files, Follower{l}})
	}
	if <-m.ready; m.err != nil {
		return m.err
	}
	if key.Offset+key.Length > uint64(m.size) || (key.Kind == ipcwire.Event) != m.opened.IsEvent() {
		return errs.Because(errs.ErrBadKey, "it claims %d bytes at offset %d, and %d are mapped", key.Length, key.Offset, m.size)
	}
	return nil
}

func (im *Importer) openMapping(m *mapping, grant Grant) {
	open := func() (Mapping, error) {
		im.opening <- struct{}{}
		defer func() { <-im.opening }()
		return im.opener.Open(grant)
	}
	opened, err := open()
	if errors.Is(err, ErrNoRoom) {
		im.shed(Limits{})
		opened, err = open()
	}
	im.mu.Lock()
	defer im.mu.Unlock()
	defer close(m.ready)
	if m.err = err; err != nil {
		im.forget(m)
		return
	}
	im.changeMapping(m, func() { m.opened, m.size = opened, opened.Size() })
}

func (im *Importer) forget(m *mapping) {
	if im.mappings[m.id] == m {
		delete(im.mappings, m.id)
	}
}

// retire gives back a lease that has ended and has no user. The last lease of a mapping waits until
// that is closed, since the exporter may then free the memory. The caller holds mu.
func (im *Importer) retire(l *lease) {
	m := l.mapping
	if m != nil {
		im.changeMapping(m, func() { m.leases-- })
	}
	if m == nil || m.leases > 0 || m.opened == nil {
		l.link.giveBack(l)
		return
	}
	im.forget(m)
	q := &im.quick
	if m.opened.ClosesSlowly() {
		q = &im.slow
	}
	c := &closing{lease: l, done: make(chan struct{})}
	if q.last == nil {
		go im.closeMappings(q, c)
	} else {
		q.last.next = c
	}
	q.last = c
}

// closeQueue is a list of leases whose mappings one goroutine closes in turn. The importer's mu guards it.
type closeQueue struct {
	last *closing // nil if it is empty
}

type closing struct {
	lease *lease
	next  *closing
	done  chan struct{}
}

// await waits for c and all before it. c may be nil.
func (c *closing) await(ctx context.Context) error {
	if c == nil {
		return nil
	}
	return poll.Await(ctx, c.done)
}

func (im *Importer) closeMappings(q *closeQueue, c *closing) {
	for c != nil {
		if err := c.lease.mapping.opened.Close(); err != nil {
			im.failure.CompareAndSwap(nil, &err)
		}
		im.mu.Lock()
		c.lease.link.giveBack(c.lease)
		close(c.done)
		if c = c.next; c == nil {
			q.last = nil
		}
		im.mu.Unlock()
	}
}

func (im *Importer) takeFailure() error {
	if im.failure.Load() == nil { // a load costs less than a swap
		return nil
	}
	if failure := im.failure.Swap(nil); failure != nil {
		return *failure
	}
	return nil
}
