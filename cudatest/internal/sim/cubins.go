//go:build linux && (amd64 || arm64)

package sim

import (
	"crypto/sha256"
	"encoding/binary"
	"sync"

	"github.com/cubind/cubind/internal/ccall"
	"github.com/cubind/cubind/internal/loader"
)

// The simulator cannot run a cubin, which is machine code. But NVRTC makes PTX on its way to
// one. So in a program that links the simulator, each cubin that is fetched from NVRTC has its
// PTX remembered, and loading that cubin runs the PTX. This starts with the program and not
// with a simulator, since tests often compile once, before any has started.
func init() { loader.WrapCompiler = watchCompiler }

// maxRememberedBytes bounds the PTX that is kept. The oldest goes first.
const maxRememberedBytes = 256 << 20

type cubinHash = [sha256.Size]byte

type cubinTable struct {
	mu     sync.Mutex
	ptx    map[cubinHash]string
	oldest []cubinHash
	bytes  int
}

var cubins = cubinTable{ptx: map[cubinHash]string{}}

func (t *cubinTable) remember(cubin []byte, ptx string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	hash := sha256.Sum256(cubin)
	if _, known := t.ptx[hash]; known {
		return
	}
	t.ptx[hash], t.oldest, t.bytes = ptx, append(t.oldest, hash), t.bytes+len(ptx)
	for t.bytes > maxRememberedBytes {
		t.bytes -= len(t.ptx[t.oldest[0]])
		delete(t.ptx, t.oldest[0])
		t.oldest = t.oldest[1:]
	}
}

func (t *cubinTable) find(cubin []byte) (ptx string, known bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	ptx, known = t.ptx[sha256.Sum256(cubin)]
	return ptx, known
}

const (
	elfMagic       = "\x7fELF"
	elfHeaderBytes = 64
)

// elfSize returns where a cubin's tables of segments and sections end. They come last in it.
func elfSize(header []byte) uint64 {
	le := binary.LittleEndian
	end := func(offset, entrySize, count int) uint64 {
		return min(le.Uint64(header[offset:]), 1<<40) + uint64(le.Uint16(header[entrySize:]))*uint64(le.Uint16(header[count:]))
	}
	return max(end(32, 54, 56), end(40, 58, 60))
}

// watchCompiler returns NVRTC's symbols as they are, but for the one that fetches a cubin.
func watchCompiler(lookup func(symbol string) uintptr) func(symbol string) uintptr {
	const name = "nvrtcGetCUBIN"
	getCubin := sync.OnceValue(func() uintptr {
		return ccall.NewEntry(func(r ccall.Registers) uint64 {
			program, cubin := r[0], r[1]
			status := ccall.Call(lookup(name), []uint64{program, cubin}, 0, nil)
			if size := outputSize(lookup("nvrtcGetCUBINSize"), program); status == 0 && size >= elfHeaderBytes {
				image := ccall.Slice[byte](cubin, size)
				if ptx := programPTX(lookup, program); ptx != "" {
					cubins.remember(image[:min(elfSize(image), size)], ptx)
				}
			}
			return uint64(status)
		})
	})
	return func(symbol string) uintptr {
		address := lookup(symbol)
		if symbol == name && address != 0 {
			return getCubin()
		}
		return address
	}
}

// outputSize calls one of NVRTC's functions for the size of an output. It gives 0 if that fails.
func outputSize(fn uintptr, program uint64) uint64 {
	words := []uint64{program, 0}
	if fn == 0 || ccall.Call(fn, words, 0b10, nil) != 0 {
		return 0
	}
	return words[1]
}

func programPTX(lookup func(string) uintptr, program uint64) string {
	size, getPTX := outputSize(lookup("nvrtcGetPTXSize"), program), lookup("nvrtcGetPTX")
	if size == 0 || getPTX == 0 {
		return ""
	}
	buffer := mmap(0, size, readWrite, anonymous, -1, 0)
	if buffer == 0 {
		return ""
	}
	defer munmap(buffer, size)
	if ccall.Call(getPTX, []uint64{program, buffer}, 0, nil) != 0 {
		return ""
	}
	return ccall.String(buffer)
}
