// Package cubins remembers the PTX of the cubins that this process has compiled. A cubin is
// machine code. The PTX says what types its kernels take, and is what the simulator runs.
package cubins

import (
	"encoding/binary"
	"hash/maphash"
	"sync"
)

const (
	// Magic starts a cubin, which is an ELF file.
	Magic = "\x7fELF"
	// HeaderBytes is how much of a cubin [Size] needs.
	HeaderBytes = 64
)

// Size returns where a cubin's tables of segments and sections end. They come last in it.
func Size(header []byte) uint64 {
	le := binary.LittleEndian
	end := func(offset, entrySize, count int) uint64 {
		return min(le.Uint64(header[offset:]), 1<<40) + uint64(le.Uint16(header[entrySize:]))*uint64(le.Uint16(header[count:]))
	}
	return max(end(32, 54, 56), end(40, 58, 60))
}

var table = struct {
	sync.Mutex
	ptx          map[uint64]string
	several      map[uint64]bool // other PTX has given the same cubin
	oldest       []uint64
	bytes, limit int
}{ptx: map[uint64]string{}, several: map[uint64]bool{}, limit: 16 << 20}

var seed = maphash.MakeSeed()

func hash(cubin []byte) uint64 {
	if len(cubin) >= HeaderBytes {
		cubin = cubin[:min(Size(cubin), uint64(len(cubin)))]
	}
	return maphash.Bytes(seed, cubin)
}

// Keep sets how many bytes of PTX are kept. The oldest goes first.
func Keep(bytes int) {
	table.Lock()
	defer table.Unlock()
	table.limit = bytes
}

// Remember notes the PTX that a cubin was made from.
func Remember(cubin []byte, ptx string) {
	key := hash(cubin)
	table.Lock()
	defer table.Unlock()
	earlier, known := table.ptx[key]
	if known && earlier != ptx {
		table.several[key] = true
	}
	if known || ptx == "" || len(ptx) > table.limit {
		return
	}
	table.ptx[key], table.oldest, table.bytes = ptx, append(table.oldest, key), table.bytes+len(ptx)
	for table.bytes > table.limit {
		table.bytes -= len(table.ptx[table.oldest[0]])
		delete(table.ptx, table.oldest[0])
		delete(table.several, table.oldest[0])
		table.oldest = table.oldest[1:]
	}
}

// PTX returns what a cubin was made from, if that is known.
func PTX(cubin []byte) (ptx string, known bool) {
	key := hash(cubin)
	table.Lock()
	defer table.Unlock()
	ptx, known = table.ptx[key]
	return ptx, known
}

// HasSeveralSources reports whether different PTX has given this cubin. All of it does the same, but its
// parameters' types may differ: machine code that only copies an int is the same as for a float.
func HasSeveralSources(cubin []byte) bool {
	key := hash(cubin)
	table.Lock()
	defer table.Unlock()
	return table.several[key]
}
