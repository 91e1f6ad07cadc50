package highlevel

import (
	"fmt"
	"math"
	"math/bits"
	"sync/atomic"

	"github.com/cubind/cubind/cudadrv"
)

// Access is what a GPU may do with some memory.
type Access int

// The levels of access, from least to most.
const (
	NoAccess Access = iota
	ReadOnly
	ReadWrite
)

// String describes the access.
func (a Access) String() string {
	if a.check() != nil {
		return fmt.Sprintf("Access(%d)", int(a))
	}
	return [...]string{"no", "read-only", "read-write"}[a] + " access"
}

func (a Access) check() error {
	if a < NoAccess || a > ReadWrite {
		return invalid("%d is not a level of access", int(a))
	}
	return nil
}

var accessFlags = [...]cudadrv.MemAccessFlags{cudadrv.MemAccessFlagsProtNone, cudadrv.MemAccessFlagsProtRead, cudadrv.MemAccessFlagsProtReadWrite}

func accessOf(flags cudadrv.MemAccessFlags) Access {
	return Access(bits.OnesCount32(uint32(flags & cudadrv.MemAccessFlagsProtReadWrite)))
}

func (g *gpu) location() cudadrv.MemLocation {
	return cudadrv.MemLocation{Type: cudadrv.MemLocationTypeDevice, ID: int32(g.Ordinal)}
}

func (g *gpu) grant(access Access) cudadrv.MemAccessDesc {
	return cudadrv.MemAccessDesc{Location: g.location(), Flags: accessFlags[access]}
}

// rights mirrors what the driver has granted, as a bit for each GPU's ordinal.
type rights struct{ read, write atomic.Uint64 }

func rightsFor(g *gpu, access Access) *rights {
	r := new(rights)
	r.set(g, access)
	return r
}

func rightsForAll(access Access) *rights {
	r := new(rights)
	r.read.Store(math.MaxUint64)
	if access == ReadWrite {
		r.write.Store(math.MaxUint64)
	}
	return r
}

func (r *rights) set(g *gpu, access Access) {
	for _, level := range []Access{ReadWrite, ReadOnly} {
		if bit := uint64(1) << g.Ordinal; access >= level {
			r.mask(level).Or(bit)
		} else {
			r.mask(level).And(^bit)
		}
	}
}

func (r *rights) mask(need Access) *atomic.Uint64 {
	if need == ReadWrite {
		return &r.write
	}
	return &r.read
}

func (r *rights) allows(g *gpu, need Access) bool {
	return r.mask(need).Load()>>uint(g.Ordinal&63)&1 != 0
}

// onlyRead reports whether some GPU may read, and none may write.
func (r *rights) onlyRead() bool { return r.write.Load() == 0 && r.read.Load() != 0 }

func (r *rights) of(g *gpu) Access {
	switch {
	case r.allows(g, ReadWrite):
		return ReadWrite
	case r.allows(g, ReadOnly):
		return ReadOnly
	}
	return NoAccess
}

// restrictions counts the times that a right was lowered or a buffer shrank. It rises after the change,
// and before the wait for earlier work. Until it does, a graph need not check its memory again.
var restrictions atomic.Uint64

// change moves a GPU to another level. It withdraws a right before it waits for
// the work that relies on it, and gives one only once the driver has.
func (r *rights) change(g *gpu, access Access, await, apply func() error) error {
	before := r.of(g)
	var err error
	if access < before {
		r.set(g, access)
		restrictions.Add(1)
		err = await()
	}
	if err == nil {
		err = apply()
	}
	if err != nil {
		access = before
	}
	r.set(g, access)
	return err
}
