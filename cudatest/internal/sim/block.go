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
	// poison reads as a large negative number in every signed and floating type.
	poison = 0xdb
	// Device memory is poisoned a chunk at a time, when first touched.
	chunkSize = 256 << 10
	// Host memory is poisoned this far from each end, since no first touch is seen.
	poisonedEnds = 256 << 10
)

// The states of a chunk.
const (
	fresh = iota
	poisoning
	poisoned
)

// block is physical memory. In a store, its bytes follow a header and the states
// of its chunks, which every process that holds the block shares.
type block struct {
	data, size uint64 // where its bytes are in this process
	refs       int
	view       *view // nil for memory that is the program's own
	history    []access
	gone       func()

	store    *store // nil for host memory
	offset   uint64 // of its header
	dirty    bool
	counted  bool // this process is among the header's holders
	borrowed bool // another process made it
}

type header struct {
	holders  atomic.Int32
	disowned atomic.Bool // its maker has freed it
}

const chunksOffset = 8

func chunks(size uint64) uint64 { return (size + chunkSize - 1) / chunkSize }

// headerSize keeps whole pages aligned, so that they can be mapped a second time.
func headerSize(size uint64) uint64 {
	if size%pageSize == 0 {
		return roundUp(chunksOffset+4*chunks(size), pageSize)
	}
	return roundUp(chunksOffset+4*chunks(size), 256)
}

func footprint(size uint64) uint64 { return roundUp(headerSize(size)+size, pageSize) }

func (s *store) block(v *view, offset, size uint64) *block {
	s.refs++
	return &block{data: v.address + offset - v.offset + headerSize(size), size: size, refs: 1, view: v, store: s, offset: offset}
}

// hostBlock allocates memory that the program can touch. As on the real driver,
// a small allocation need not start on a page.
func hostBlock(size uint64) *block {
	need(size < maxHostMemory, cu.ErrOutOfMemory)
	var skew uint64
	if size < 1<<20 {
		skew = 512
	}
	v := &view{address: mmap(0, skew+size, readWrite, anonymous, -1, 0), size: skew + size, refs: 1}
	need(v.address != 0, cu.ErrOutOfMemory)
	b := &block{data: v.address + skew, size: size, refs: 1, view: v}
	n := min(size, poisonedEnds)
	fill(b.bytes(0, n), []byte{poison})
	fill(b.bytes(size-n, n), []byte{poison})
	return b
}

func fill(memory, pattern []byte) {
	for n := copy(memory, pattern); n < len(memory); {
		n += copy(memory[n:], memory[:n])
	}
}

func (b *block) header() *header { return ccall.At[header](b.data - headerSize(b.size)) }

func (b *block) hold() { b.refs++ }

func (b *block) release() {
	if b.refs--; b.refs > 0 {
		return
	}
	if b.gone != nil {
		b.gone()
	}
	// A physical allocation has a file to itself, which the system reclaims.
	if b.store != nil && b.store.kind != physicalStore {
		if b.counted && b.header().holders.Add(-1) == 0 || !b.counted && b.dirty {
			punch(b.store.fd, b.offset, footprint(b.size))
		}
	}
	if b.view != nil {
		b.view.release()
	}
	if b.store != nil {
		b.store.release()
	}
}

// share lets other processes join the block, and keep it after its maker frees it.
func (b *block) share() {
	if !b.counted {
		b.counted = true
		b.header().holders.Store(1)
	}
}

// join maps a block that another process shared, unless it has been freed.
func (s *store) join(offset, size uint64) *block {
	b := s.attach(offset, size)
	for h := b.header(); !b.counted; {
		n := h.holders.Load()
		if n == 0 || h.disowned.Load() {
			b.release()
			refuse(cu.ErrInvalidValue)
		}
		b.counted = h.holders.CompareAndSwap(n, n+1)
	}
	return b
}

func (b *block) disown() {
	if b.counted && !b.borrowed {
		b.header().disowned.Store(true)
	}
}

// bytes returns part of the block, poisoned where nothing has touched it. It needs
// no lock, only a hold on the block.
func (b *block) bytes(offset, n uint64) []byte {
	if b.store != nil {
		states := b.states()
		for i := offset / chunkSize; i < chunks(offset+n); i++ {
			if states[i].Load() != poisoned {
				b.poison(&states[i], i*chunkSize)
			}
		}
	}
	return ccall.Slice[byte](b.data+offset, n)
}

// zero zeroes part of the block. A chunk that nothing has touched is a hole in
// its file, and so zero already. It is left that way, so that a simulated GPU can be far larger than the host's memory.
func (b *block) zero(offset, n uint64) {
	for end := offset + n; offset < end; offset += n {
		n = min(end, offset/chunkSize*chunkSize+chunkSize) - offset
		whole := b.store != nil && n == chunkSize
		if !whole || !b.states()[offset/chunkSize].CompareAndSwap(fresh, poisoned) {
			clear(b.bytes(offset, n))
		}
	}
}

func (b *block) states() []atomic.Uint32 {
	return ccall.Slice[atomic.Uint32](b.data-headerSize(b.size)+chunksOffset, chunks(b.size))
}

func (b *block) poison(state *atomic.Uint32, offset uint64) {
	if state.CompareAndSwap(fresh, poisoning) {
		fill(ccall.Slice[byte](b.data+offset, min(chunkSize, b.size-offset)), []byte{poison})
	} else {
		// The wait has a limit because a process can be killed while it poisons.
		for start := time.Now(); state.Load() != poisoned && time.Since(start) < 5*time.Second; {
			runtime.Gosched()
		}
	}
	state.Store(poisoned)
}

// mapAt maps whole pages of the block over a range of addresses.
func (b *block) mapAt(address, size uint64, prot int) bool {
	return mmap(address, size, prot, syscall.MAP_SHARED|syscall.MAP_FIXED, b.store.fd, b.offset+headerSize(b.size)) != 0
}
