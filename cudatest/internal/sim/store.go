//go:build linux && (amd64 || arm64)

package sim

import (
	"fmt"
	"math/rand/v2"
	"os"
	"syscall"

	cu "github.com/cubind/cubind/cudadrv"
)

const (
	storeMagic = 0x7473657461647563
	slabSize   = 64 << 20
)

// What a store holds.
const (
	heapStore = iota + 1
	poolStore
	physicalStore
)

// store is a sparse memory file that blocks are cut from. It has no name in any
// folder, so it ends with the last process that holds it. Offsets are never used
// twice, which makes an offset the identity of a block.
type store struct {
	label
	fd   int
	refs int
	gone func()

	slab        *view // the part that blocks are now cut from
	next, limit uint64
}

// label starts a store's file, for the processes that are given its descriptor.
type label struct {
	magic, nonce uint64
	size         uint64 // of a physical allocation
	kind         int32
	gpu          int32 // its index, or -1 for the host
}

// view is a mapping in this process that blocks share.
type view struct {
	address, size, offset uint64
	refs                  int
}

func (v *view) release() {
	if v.refs--; v.refs == 0 {
		munmap(v.address, v.size)
	}
}

func storeName(nonce uint64) string { return fmt.Sprintf("cudatest-%016x", nonce) }

func newStore(l label) (*store, error) {
	l.magic, l.nonce = storeMagic, rand.Uint64()
	fd, err := memfd(storeName(l.nonce))
	if err != nil {
		return nil, err
	}
	if _, err := syscall.Pwrite(fd, bytesOf(&l), 0); err != nil {
		_ = syscall.Close(fd)
		return nil, err
	}
	return &store{label: l, fd: fd, refs: 1, next: pageSize, limit: pageSize}, nil
}

// labelOf reads the label behind a descriptor that the program supplied.
func labelOf(fd int, kind int32) label {
	l := load[label](fd, 0)
	need(l.magic == storeMagic && l.kind == kind, cu.ErrUnknown)
	return l
}

func (s *store) release() {
	if s.refs--; s.refs > 0 {
		return
	}
	if s.slab != nil {
		s.slab.release()
	}
	_ = syscall.Close(s.fd)
	if s.gone != nil {
		s.gone()
	}
}

// view maps a range of the file, or returns nil.
func (s *store) view(offset, size uint64) *view {
	address := mmap(0, size, readWrite, syscall.MAP_SHARED, s.fd, offset)
	if address == 0 {
		return nil
	}
	return &view{address, size, offset, 1}
}

// extend lengthens the file and maps the new part, or returns nil.
func (s *store) extend(size uint64) *view {
	if syscall.Ftruncate(s.fd, int64(s.limit+size)) != nil {
		return nil
	}
	v := s.view(s.limit, size)
	if v != nil {
		s.limit += size
		s.next = s.limit
	}
	return v
}

// allocate cuts a block. Small blocks share mappings, of which a process has few.
func (s *store) allocate(size uint64) *block {
	length := footprint(size)
	if length > s.limit-s.next {
		slab := s.extend(max(length, slabSize))
		need(slab != nil, cu.ErrOutOfMemory)
		if s.slab != nil {
			s.slab.release()
		}
		s.slab, s.next = slab, slab.offset
	}
	s.slab.refs++
	s.next += length
	return s.block(s.slab, s.next-length, size)
}

// attach maps a block that was cut elsewhere.
func (s *store) attach(offset, size uint64) *block {
	var stat syscall.Stat_t
	valid(syscall.Fstat(s.fd, &stat) == nil && offset%pageSize == 0)
	end := uint64(stat.Size)
	valid(offset < end && size < end && footprint(size) <= end-offset)
	v := s.view(offset, footprint(size))
	need(v != nil, cu.ErrMapFailed)
	b := s.block(v, offset, size)
	b.borrowed = true
	return b
}

// origin says where another process can find a store while its owner lives.
type origin struct {
	pid, fd int32
	nonce   uint64
}

func (s *store) origin() origin { return origin{int32(os.Getpid()), int32(s.fd), s.nonce} }

func (o origin) path() string { return fmt.Sprintf("/proc/%d/fd/%d", o.pid, o.fd) }

// alive checks the name as well, since pids and descriptors are used again.
func (o origin) alive() bool {
	target, _ := os.Readlink(o.path())
	return target == "/memfd:"+storeName(o.nonce)+" (deleted)"
}
