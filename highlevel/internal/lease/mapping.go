package lease

import (
	"errors"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
)

// objectID names another process's allocation, pool or event. Unlike an address
// or a CUDA handle, it is never reused.
type objectID struct {
	process ipcwire.ID
	number  uint64
}

// mapping is an open [Mapping], and the counts of the leases that share it.
type mapping struct {
	id     objectID
	opened Mapping
	size   int

	leases int // guarded by the importer's mapping
	// Guarded by the importer's mu: the leases that are not yet due, and those in use.
	kept, busy int
}

// mapGranted gives a lease the mapping of its allocation, opening it if need be.
func (im *Importer) mapGranted(l *lease, granted answer) error {
	key := l.key.Value()
	id := objectID{key.Process, key.Object}
	im.mapping.Lock()
	defer im.mapping.Unlock()
	m := im.mappings[id]
	if m == nil {
		opened, err := im.opener.Open(key, granted.grant, granted.files)
		if errors.Is(err, ErrNoRoom) {
			im.mu.Lock()
			im.evict(Limits{})
			im.mu.Unlock()
			im.sweep()
			opened, err = im.opener.Open(key, granted.grant, granted.files)
		}
		if err != nil {
			return err
		}
		m = &mapping{id: id, opened: opened, size: opened.Size()}
		im.mappings[id] = m
	}
	m.leases++
	im.mu.Lock()
	defer im.mu.Unlock()
	l.mapping = m
	im.changeMapping(m, func() { m.kept++ })
	im.count(l)
	if key.Offset+key.Length > uint64(m.size) || (key.Kind == ipcwire.Event) != m.opened.IsEvent() {
		return errs.Because(errs.ErrBadKey, "it claims %d bytes at offset %d, and %d are mapped", key.Length, key.Offset, m.size)
	}
	return nil
}

func (im *Importer) unmap(m *mapping) error {
	if m == nil {
		return nil
	}
	if m.leases--; m.leases > 0 {
		return nil
	}
	delete(im.mappings, m.id)
	return m.opened.Close()
}
