//go:build linux && (amd64 || arm64)

package sim

import (
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/ccall"
)

const (
	directorySize = 64 << 20
	slotSize      = 32
	ledgerSize    = 64
	// publishDelay is how late work runs that another process may be waiting for.
	publishDelay = 5 * time.Millisecond
)

// sharing is the state behind legacy IPC. A memory handle names a slot in its
// exporter's directory, and a slot stands for an address rather than for an
// allocation. So, as on the real driver, a stale handle can open a newer one.
type sharing struct {
	heap      *store
	directory *view
	slots     map[uint64]uint64 // offsets in the directory, by address
	foreign   map[uint64]*store // other processes' heaps, by nonce
	imports   map[importKey]*region
	// importedPools holds other processes' pools, by nonce.
	importedPools map[uint64]*pool
}

type importKey struct {
	into          object // a context or a pool
	nonce, offset uint64
}

type slot struct {
	state, gpu   int32
	offset, size uint64
}

// The states of a slot.
const (
	slotFreed = iota
	slotReused
	slotExported
)

// opaque is a handle as C sees it.
type opaque [64]byte

// ticket is what a memory or an event handle holds.
type ticket struct {
	origin
	offset uint64
	serial uint64 // tells apart the allocations at one address; 0 for an event
}

func encode[T any](value T) (o opaque) {
	copy(o[:], bytesOf(&value))
	return o
}

func decode[T any](o opaque) (value T) {
	copy(bytesOf(&value), o[:])
	return value
}

func (s *sharing) openHeap() (err error) {
	if s.heap, err = newStore(label{kind: heapStore}); err != nil {
		return err
	}
	if s.directory = s.heap.extend(directorySize); s.directory == nil {
		s.heap.release()
		return syscall.ENOMEM
	}
	return nil
}

func (s *sharing) closeHeap() {
	s.directory.release()
	s.heap.release()
	clear(s.slots)
}

// setSlot tells other processes what is now at a region's address, if a handle
// was ever made for that address.
func (s *sharing) setSlot(r *region, state int32) {
	if offset, ok := s.slots[r.base]; ok {
		put(s.directory.address+offset, slot{state, int32(r.dev.index), r.block.offset, r.size})
	}
}

func (c *call) ipcGetMemHandle() {
	need(!c.ctx.dev.Integrated, cu.ErrNotSupported)
	c.ctx.dev.require(LegacyIPC)
	r := c.find(c.a[1])
	valid(r != nil && r.kind == deviceMemory)
	if _, ok := c.slots[r.base]; !ok {
		need(len(c.slots) < directorySize/slotSize, cu.ErrOutOfMemory)
		c.slots[r.base] = uint64(len(c.slots)) * slotSize
	}
	if !r.block.counted {
		r.block.share()
		c.setSlot(r, slotExported)
	}
	put(c.a[0], encode(ticket{c.heap.origin(), c.directory.offset + c.slots[r.base], r.serial}))
}

// ticket returns a handle that is passed by value as the second argument, and the
// argument after it. On amd64 it travels on the stack, and on arm64 by reference.
func (c *call) ticket() (ticket, uint32) {
	if runtime.GOARCH == "arm64" {
		return decode[ticket](get[opaque](c.a[1])), c.uint(2)
	}
	return decode[ticket](encode([8]uint64(c.a[6:]))), c.uint(1)
}

// exporter returns the heap of the process that made a handle. The caller
// releases it.
func (c *call) exporter(t ticket) *store {
	c.ctx.dev.require(LegacyIPC)
	valid(t.pid > 0)
	need(t.nonce != c.heap.nonce, cu.ErrInvalidContext)
	need(t.alive(), cu.ErrInvalidHandle)
	if s := c.foreign[t.nonce]; s != nil {
		s.refs++
		return s
	}
	fd, err := syscall.Open(t.path(), syscall.O_RDWR|syscall.O_CLOEXEC, 0)
	need(err == nil, cu.ErrInvalidHandle)
	foreign := c.foreign
	foreign[t.nonce] = &store{label: load[label](fd, 0), fd: fd, refs: 1, gone: func() { delete(foreign, t.nonce) }}
	return foreign[t.nonce]
}

func (c *call) ipcOpenMemHandle() {
	t, flags := c.ticket()
	valid(flags <= uint32(cu.IPCMemLazyEnablePeerAccess) && t.serial != 0)
	heap := c.exporter(t)
	defer heap.release()
	s := load[slot](heap.fd, t.offset)
	need(s.state != slotReused, cu.ErrNotPermitted)
	valid(s.state == slotExported)
	key := importKey{c.ctx, t.nonce, s.offset}
	if c.imports[key] == nil {
		owner := c.byIndex(s.gpu)
		need(c.ctx.dev.reaches(owner), cu.ErrPeerAccessUnsupported)
		need(owner == c.ctx.dev || flags != 0 || c.ctx.peers[owner.primary] != 0, cu.ErrPeerAccessNotEnabled)
		b := heap.join(s.offset, s.size)
		c.imports[key] = c.place(&region{kind: openedMemory, size: b.size, block: b, dev: owner, ctx: c.ctx, source: key})
	}
	c.imports[key].opens++
	put(c.a[0], c.imports[key].base)
}

func (c *call) ipcCloseMemHandle() {
	r := c.settled(c.a[0], openedMemory)
	if r.opens--; r.opens == 0 {
		c.free(r, "closed")
		c.stallAfterFree(r)
	}
}

// ledger is the state of an interprocess event, which any holder can record.
type ledger struct{ recorded, completed atomic.Uint64 }

func ledgerOf(b *block) *ledger { return ccall.At[ledger](b.data) }

// reached reports whether a record has completed. One whose process has ended first never does.
func (l *ledger) reached(serial uint64) bool { return l.completed.Load() >= serial }

// foreignRecord returns the record in force, if another process made it.
func (e *event) foreignRecord() (serial uint64, foreign bool) {
	if e.shared != nil {
		serial = ledgerOf(e.shared).recorded.Load()
	}
	return serial, serial != e.serial
}

// publish enters an event's latest record in its ledger. Once it completes, other
// processes can pass the news back by any means, so the host counts as having it.
func (d *driver) publish(e *event) {
	l, o := ledgerOf(e.shared), e.last
	serial := l.recorded.Add(1)
	e.serial = serial
	e.shared.hold()
	if !l.reached(serial - 1) {
		// A record waits for the one before it, whichever stream or process made that.
		shared := e.shared
		o.brief, o.run = false, func(*op) { d.awaitForeign(shared, serial-1) }
	}
	o.cleanup = func() {
		d.observe(o)
		for old := l.completed.Load(); old < serial && !l.completed.CompareAndSwap(old, serial); {
			old = l.completed.Load()
		}
		e.shared.release()
	}
	d.demandSoon(o)
}

func (d *driver) awaitForeign(shared *block, serial uint64) {
	for !d.closed && !ledgerOf(shared).reached(serial) {
		d.unlocked(func() { time.Sleep(publishDelay / 10) })
	}
}

func (c *call) ipcGetEventHandle() {
	e := c.event(1)
	e.ctx.dev.require(LegacyIPC)
	need(e.shared != nil && !e.shared.borrowed, cu.ErrInvalidHandle)
	put(c.a[0], encode(ticket{origin: c.heap.origin(), offset: e.shared.offset}))
}

func (c *call) ipcOpenEventHandle() {
	t, _ := c.ticket()
	valid(t.serial == 0)
	heap := c.exporter(t)
	defer heap.release()
	e := &event{ctx: c.ctx, flags: cu.EventInterprocess | cu.EventDisableTiming, shared: heap.join(t.offset, ledgerSize)}
	e.handle = c.adopt(e)
	put(c.a[0], e.handle)
}
