package interp

import (
	"fmt"
	"slices"
)

// sharedVariable is a block's copy of a variable, and the record of who used it.
type sharedVariable struct {
	area
	// cells has a cell for each word, or for each byte once anything has used part of a word.
	cells    []cell
	cellBits uint32 // a cell covers 1<<cellBits bytes

	// Between two barriers most variables are only read, and then no read can race. So until
	// a write comes, reads are only listed, a warp at a time. The next barrier makes the list stale.
	writtenAt moment
	listed    []warpRead
}

// warpRead is one instruction's reads of a variable.
type warpRead struct {
	first   stamp // lane 0's
	synced  stamp // when all the warp's lanes had last met
	lanes   mask
	size    uint32
	offsets [warpSize]uint32
}

// maxListed bounds the list of reads.
const maxListed = 2048

// cell has the latest accesses to a few bytes. It keeps two readers, which is enough to show nearly
// any race: of two different threads, at least one is not the next writer. For the same reason it
// keeps two writers, since many threads may update the bytes atomically. Update is the latest strong
// write. Write is the latest plain one or, if there is none since the last barrier, an earlier strong one.
type cell struct{ write, update, read, otherRead stamp }

// stamp is an access. From the top, its bits hold the time, the thread, two flags and the
// site. So stamps compare as their times do, and the zero stamp is older than any barrier.
type stamp uint64

const (
	siteBits   = 28
	strongFlag = 1 << siteBits       // it was atomic or volatile
	swapFlag   = 1 << (siteBits + 1) // it was a compare-and-swap
	threadBit  = siteBits + 2
	momentBit  = threadBit + 10
	momentBits = 64 - momentBit
)

func stampAt(t moment) stamp      { return stamp(t) << momentBit }
func (s stamp) time() moment      { return moment(s >> momentBit) }
func (s stamp) thread() int       { return int(s >> threadBit & 1023) }
func (s stamp) by(lane int) stamp { return s | stamp(lane)<<threadBit }
func (s stamp) site() int         { return int(s & (strongFlag - 1)) }

// stamp returns the stamp of an access by lane 0.
func (w *warp) stamp(a *access) stamp {
	s := stampAt(w.block.order.now) | stamp(w.index*warpSize)<<threadBit | stamp(a.site)
	if a.use.strong() {
		s |= strongFlag
	}
	if a.swaps {
		s |= swapFlag
	}
	return s
}

// cellsFor returns the cells, split finely enough for an access of a size, and how many that access covers.
func (v *sharedVariable) cellsFor(size uint32) ([]cell, uint32) {
	if v.cells == nil {
		v.cells, v.cellBits = make([]cell, (len(v.memory)+3)/4), 2
	}
	if size < 4 && v.cellBits != 0 {
		words := v.cells
		v.cells, v.cellBits = make([]cell, len(v.memory)), 0
		for i := range v.cells {
			v.cells[i] = words[i/4]
		}
	}
	return v.cells, size >> v.cellBits
}

// conflict reports whether a write and another access race, unless something orders them.
// Strong accesses never race with each other. Nor does a read with a compare-and-swap, since
// the usual loop around one starts with a plain read, and tries again if that was stale.
func conflict(write, other stamp, otherReads bool) bool {
	return write&other&strongFlag == 0 && (!otherReads || write&swapFlag == 0)
}

// checkReads checks and records the reads of the lanes that reach returned.
//
//go:norace
func (w *warp) checkReads(a *access, area *area, lanes mask) {
	v, floor := area.shared, w.block.order.floor
	switch {
	case len(v.listed) > 0 && v.listed[0].first.time() < floor:
		v.listed = v.listed[:0]
	case len(v.listed) == maxListed:
		v.enterListed(floor)
	}
	v.listed = slices.Grow(v.listed, 1)[:len(v.listed)+1]
	read := &v.listed[len(v.listed)-1]
	read.first, read.synced, read.lanes, read.size, read.offsets = w.stamp(a), stampAt(w.order.syncedAt), lanes, uint32(a.size), w.offsets
	if v.writtenAt < floor {
		return
	}
	cells, count := v.cellsFor(read.size)
	for lane := range lanes.each {
		for i := range count {
			if c := &cells[w.offsets[lane]>>v.cellBits+i]; max(c.write, c.update) >= stampAt(floor) {
				w.checkEarlierWrites(a, area, lane, c, read.first.by(lane))
			}
		}
	}
}

// enterListed moves the listed reads into the cells, where a write can find them.
func (v *sharedVariable) enterListed(floor moment) {
	for i := range v.listed {
		if read := &v.listed[i]; read.first.time() >= floor {
			v.enter(read, stampAt(floor))
		}
	}
	v.listed = v.listed[:0]
}

func (v *sharedVariable) enter(read *warpRead, floor stamp) {
	cells, count := v.cellsFor(read.size)
	for lane := range read.lanes.each {
		me := read.first.by(lane)
		for i := range count {
			// A reader need not be kept if this one is ordered after it.
			switch c := &cells[read.offsets[lane]>>v.cellBits+i]; {
			case c.read < floor, c.read.thread() == me.thread(), c.read < read.synced && c.read.thread()/warpSize == me.thread()/warpSize:
				c.read = me
			default:
				c.otherRead = me
			}
		}
	}
}

// checkWrites checks and records the writes of the lanes that reach returned. A write that leaves the
// bytes unchanged does not race with another write: many kernels let every thread store the same flag.
//
//go:norace
func (w *warp) checkWrites(a *access, area *area, lanes, unchanged mask) {
	v, floor, first, strong := area.shared, stampAt(w.block.order.floor), w.stamp(a), a.use.strong()
	v.enterListed(w.block.order.floor)
	v.writtenAt = w.block.order.now
	cells, count := v.cellsFor(uint32(a.size))
	for i := range count {
		for rest := lanes; rest != 0; rest &= rest - 1 {
			lane := rest.first()
			c, me := &cells[w.offsets[lane]>>v.cellBits+i], first.by(lane)
			if max(c.write, c.update) >= floor && !unchanged.has(lane) {
				w.checkEarlierWrites(a, area, lane, c, me)
			}
			if max(c.read, c.otherRead) >= floor {
				w.checkEarlierReads(a, area, lane, c, me)
			}
			switch {
			case !strong:
				c.write = me
			case c.write < floor && c.update.thread() != me.thread():
				c.write, c.update = c.update, me // keep two different writers
			default:
				c.update = me
			}
		}
	}
}

func (w *warp) checkEarlierReads(a *access, area *area, lane int, c *cell, me stamp) {
	for _, read := range [...]stamp{c.read, c.otherRead} {
		if read >= stampAt(w.block.order.floor) && conflict(me, read, true) && !w.followsRead(lane, read) {
			w.race(a, area, lane, read, "read")
		}
	}
}

func (w *warp) checkEarlierWrites(a *access, area *area, lane int, c *cell, me stamp) {
	for _, write := range [...]stamp{c.write, c.update} {
		if write >= stampAt(w.block.order.floor) && conflict(write, me, !a.use.Writes()) && !w.follows(lane, write) {
			w.race(a, area, lane, write, "wrote")
		}
	}
}

// race reports a lane's access, which nothing orders after an earlier one.
func (w *warp) race(a *access, area *area, lane int, earlier stamp, verb string) {
	b, program := w.block, w.block.kernel.program
	this, other := program.sites[a.site], program.sites[earlier.site()]
	lines := [2]int{min(this.Line, other.Line), max(this.Line, other.Line)}
	if b.raced[lines] || len(b.raced) == maxRaces {
		return
	}
	b.raced[lines] = true
	address := area.address + uint64(w.offsets[lane])
	fault := w.fault(Race, lane, "%v %s at %s, which %s %s at %s, with no barrier between them", a.use, byteCount(a.size),
		fmt.Sprintf("%s (offset %d in its variable)", describeAddress(address), w.offsets[lane]),
		b.threadName(earlier.thread()), verb, program.describe(other))
	fault.lines = lines
	b.reportRace(fault)
}
