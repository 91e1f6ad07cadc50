//go:build linux && (amd64 || arm64)

package sim

import (
	"fmt"
	"slices"

	"github.com/cubind/cubind/cudatest/internal/interp"
)

// These bound the time and the memory that a block's history takes. Forgetting can only miss a race.
const (
	maxHistory      = 512
	maxHistoryBytes = 64 << 20
)

// access is an op's use of some bytes of a block.
type access struct {
	op     *op
	region *region
	bytes  byteSet // never empty
	use    interp.Use
}

func (a access) String() string {
	start, end := a.bytes.bounds()
	return fmt.Sprintf("%v %v bytes %d to %d", a.op, a.use, start, end)
}

// conflicts reports whether two uses of the same bytes need to be ordered. Atomics do not
// among themselves, and a volatile or atomic load is the way to watch for another's write.
func conflicts(a, b interp.Use) bool {
	return (a.Writes() || b.Writes()) && a != interp.Poll && b != interp.Poll && (a != interp.Update || b != interp.Update)
}

// touch is record for an op that reads or writes all of a piece.
func (d *driver) touch(o *op, p piece, write bool) bool {
	use := interp.Read
	if write {
		use = interp.Write
	}
	alive, _ := d.record(access{o, p.region, byteSet{{start: p.offset, size: p.n}}, use}, false)
	return alive
}

// record checks a running op's access against earlier ones, and remembers it. It reports
// whether the memory is still there, and whether a wait is missing. Quiet leaves out the fault for that.
func (d *driver) record(now access, quiet bool) (alive, raced bool) {
	o, r, b := now.op, now.region, now.region.block
	switch {
	case r.ended != "":
		d.useAfterFree(o, r, now.use.Writes())
		return false, false
	case quiet:
	case r.ready != nil && !o.follows(r.ready.tick):
		raced = true
		d.fault("missing wait: %v %v %s with no wait for %v, which allocates it", o, now.use, r.describe(), r.ready)
	case b.borrowed && b.counted && b.header().disowned.Load():
		d.fault("use after free: %v %v %s, which its exporter has freed", o, now.use, r.describe())
	}
	footprint := 0
	b.history = slices.DeleteFunc(b.history, func(a access) bool {
		ordered := o.follows(a.op.tick)
		// A kernel that has heard from o while both ran follows it, though it ended first.
		if !ordered && !quiet && conflicts(now.use, a.use) && !a.op.follows(o.tick) && now.bytes.overlaps(a.bytes) {
			raced, quiet = true, true
			d.fault("missing wait: %v of %s, and %v; nothing orders the two streams", now, r.describe(), a)
		}
		if ordered && (now.use == interp.Write || now.use == a.use) && now.bytes.covers(a.bytes) {
			return true
		}
		footprint += a.bytes.footprint()
		return false
	})
	if len(b.history) == maxHistory || footprint > maxHistoryBytes {
		b.history = slices.Delete(b.history, 0, (len(b.history)+1)/2)
	}
	b.history, b.dirty = append(b.history, now), true
	return true, raced
}

// hear orders an op after another if it may have waited for that one through memory: it
// polled what the other wrote, or both used atomics on the same bytes and it used a fence.
func (a access) hear(other access, fenced bool) {
	signal := a.use == interp.Poll && other.use.Writes() || fenced && a.use == interp.Update && other.use == interp.Update
	if o := a.op; signal && a.region.block == other.region.block && !o.follows(other.op.tick) && a.bytes.overlaps(other.bytes) {
		o.seen = o.seen.join(other.op.seen).with(other.op.tick)
	}
}
