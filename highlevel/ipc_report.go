package highlevel

import (
	"time"
	"unique"
)

// KeyStatus describes one of an exporter's keys. It is safe to print, log or marshal: none of those shows the key's token.
type KeyStatus struct {
	key  Key
	Name string // the key's String
	// Size is how many bytes the key shares now. Kept is how many it keeps from being freed:
	// the whole allocation, which other keys may share.
	Size, Kept int
	ReadOnly   bool
	// Revoked is true if the key is listed only because it still has leases.
	Revoked bool
	Leases  []Lease // the oldest first
}

// Key returns the key itself, for [Exporter.Revoke].
func (s KeyStatus) Key() Key { return s.key }

// Lease is one importer's claim on a key's memory. A process has one for each GPU that imports the key. A Go program
// may only be caching the mapping: see [Exporter.Recall].
type Lease struct {
	PID   int // as this process sees it, or 0 if it cannot see that process
	UID   int
	Since time.Time
	// Size is how many bytes it has mapped. For a growable buffer, that can be more than the buffer's length.
	Size int
}

// Keys lists the keys that are valid or still held, the oldest first. It shows why exported memory has not been freed.
func (x *Exporter) Keys() []KeyStatus {
	var all []KeyStatus
	for _, s := range x.leases.Report() {
		key := Key{unique.Make(s.Key)}
		status := KeyStatus{key: key, Name: key.String(), Size: s.Shared, Kept: s.Kept, ReadOnly: s.Key.ReadOnly, Revoked: s.Revoked}
		for _, h := range s.Holders {
			status.Leases = append(status.Leases, Lease{h.PID, h.UID, h.Since, h.Bytes})
		}
		all = append(all, status)
	}
	return all
}
