// Package lease is the protocol by which one process lends memory or an event to
// another, as docs/ipc-protocol.md describes it. An [Exporter] listens on a local socket and
// grants leases on its keys. An [Importer] asks for them, and caches what it has opened.
//
// The package makes no driver call. It reaches what is exported through [Source],
// and opens what is imported through [Opener].
package lease

import (
	"crypto/rand"
	"encoding/hex"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/highlevel/internal/ipcwire"
)

var serials atomic.Uint64

// NewSerial returns a number that this process has not used before. Such numbers
// name exporters, exports and what they share.
func NewSerial() uint64 { return serials.Add(1) }

func randomID() (id ipcwire.ID) {
	_, _ = rand.Read(id[:]) // it never fails
	return id
}

// processID tells this process from every other, whatever their pids.
var processID = sync.OnceValue(randomID)

// hostID is the same in every container on one running kernel. It is zero where it cannot be read.
var hostID = sync.OnceValue(func() (id ipcwire.ID) {
	text, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	decoded, _ := hex.DecodeString(strings.ReplaceAll(strings.TrimSpace(string(text)), "-", ""))
	copy(id[:], decoded)
	return id
})

// FromThisProcess reports whether this process made a key.
func FromThisProcess(key *ipcwire.Key) bool { return key.Process == processID() }

// FromAnotherHost reports whether a key is known to be from another host, or from before a reboot.
func FromAnotherHost(key *ipcwire.Key) bool {
	host := hostID()
	return key.Host != host && host != (ipcwire.ID{}) && key.Host != (ipcwire.ID{})
}
