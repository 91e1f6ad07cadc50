package highlevel

import (
	"sync/atomic"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/interval"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// allocation is the memory under some views: a buffer, a part or an import. It is one name for those bytes.
type allocation struct {
	resource
	*traits
	rights *rights
	whole  extent // what its views are cut from; empty for a module's globals
	// owners counts the buffers and parts that keep it open, beyond the first.
	owners       atomic.Int64
	profiled     bool // it is in the profile of TrackAllocations
	closesParent bool // it is a part that has been closed, and was its parent's last owner
	mappings     dmaMappings
	entry        *indexEntry // of a pool buffer
}

// extent is a range of GPU addresses.
type extent struct {
	ptr  cudadrv.DevicePtr
	size int
}

func (e extent) addresses() interval.Range {
	return interval.Range{Start: uint64(e.ptr), End: uint64(e.ptr) + uint64(e.size)}
}

// traits says what sort of memory an allocation is. A pool's allocations share theirs.
type traits struct {
	kind Kind
	// end, if not nil, holds the address at which a growable buffer now ends.
	end *atomic.Uint64
	// hostOffset turns an address into the host's, if onHost.
	hostOffset cudadrv.DevicePtr
	onHost     bool
	borrowed   bool
	imported   bool
	global     bool // it belongs to a module
	readOnly   bool // it is an import of a read-only key

	invalid error   // makes every use fail
	align   int     // of an aligned buffer
	module  *Module // of a module's globals
	pool    *pool
	stripes *stripes
	parent  *allocation // of a part
	// askDriver, if not nil, brings a GPU's rights up to date. Other code can change those
	// of borrowed memory and of the default pool.
	askDriver func(*gpu) error
}

// root returns the allocation that a is a part of, or a itself.
func (a *allocation) root() *allocation {
	for a.parent != nil {
		a = a.parent
	}
	return a
}

// checkAccess fails unless a GPU has some access. Before it refuses, it makes sure that the driver would.
func (a *allocation) checkAccess(g *gpu, need Access) error {
	if !a.rights.allows(g, need) && a.askDriver != nil {
		if err := a.askDriver(g); err != nil {
			return err
		}
	}
	if a.rights.allows(g, need) {
		return nil
	}
	remedy := map[Kind]string{KindDevice: ": see Device.EnablePeer", KindPool: ": see Pool.SetAccess", KindVirtual: ": see SetAccess"}[a.kind]
	if a.imported {
		remedy = ": import it on this GPU"
	}
	return because(ErrUnreachable, "GPU %d has %v to this %v of GPU %d, and needs %v%s", g.Ordinal, a.rights.of(g), a.kind, a.gpu.Ordinal, need, remedy)
}

// addOwner counts one more owner, unless the last has gone.
func (a *allocation) addOwner() bool { return track.AddIfAbove(&a.owners, -1) }

// disown gives up one owner's share, and reports whether it was the last.
func (a *allocation) disown() bool {
	if a.owners.Add(-1) >= 0 {
		return false
	}
	a.untrack()
	return true
}

// close is [track.Resource.Close] for memory, which the last owner calls.
func (a *allocation) close() (kept bool, err error) {
	if a.parent == nil {
		return a.closeAlone()
	}
	// A part is also an owner of its parent. Only the caller of its Close touches closesParent.
	if !a.closesParent {
		if kept, err = a.closeAlone(); kept || !a.parent.disown() {
			return kept, err
		}
		a.closesParent = true
	}
	kept, parentErr := a.parent.close()
	return kept, joined(err, parentErr)
}

func (a *allocation) closeAlone() (kept bool, err error) {
	err = a.MarkClosed()
	over, drainErr := a.Drain()
	if !over {
		return true, joined(err, track.KeptBecause(drainErr))
	}
	a.Unname()
	if len(a.mappings.list) > 0 {
		err = joined(err, a.gpu.ctx.CleanUp(a.mappings.close))
	}
	if a.pool != nil && a.parent == nil {
		a.addPoolSteps()
	}
	err = joined(joined(err, drainErr), a.Unref())
	if a.borrowed { // its owner may free it next
		a.AwaitRelease()
	}
	return false, err
}
