package driver

import (
	"sync"
	"time"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/sys"
)

// Every synchronize looks through the process's pools for memory to take back. If another
// thread destroys a pool meanwhile, the driver can deadlock: a C program that does
// nothing else shows it within seconds, on driver 580. So the two are kept apart.
//
// Whatever may synchronize holds this lock for reading. A destroyer only ever tries it,
// so that a long wait holds up the destroyer and nobody else.
var pools sync.RWMutex

// Synchronizing runs a call that may synchronize.
func Synchronizing(call func() error) error {
	pools.RLock()
	defer pools.RUnlock()
	return call()
}

// MemPoolDestroy destroys a pool at a moment when no call is in [Synchronizing].
func MemPoolDestroy(pool cudadrv.MemoryPool) error {
	for pause := 10 * time.Microsecond; !pools.TryLock(); pause = min(pause+10*time.Microsecond, time.Millisecond) {
		sys.Nap(pause)
	}
	defer pools.Unlock()
	return cudadrv.MemPoolDestroy(pool)
}

// RevokePoolGrant takes away a GPU's access to a pool.
func RevokePoolGrant(pool cudadrv.MemoryPool, peer cudadrv.MemLocation) error {
	return cudadrv.MemPoolSetAccess(pool, []cudadrv.MemAccessDesc{{Location: peer, Flags: cudadrv.MemAccessFlagsProtNone}})
}
