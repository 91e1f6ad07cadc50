//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cubind/cubind/internal/ccall"
)

// A library calls the C library through a table of addresses, which the system loader fills in by
// following the library's relocations. These are the ELF structures that lead there.
type (
	linkMap    struct{ base, _, dynamic uint64 }
	dynamic    struct{ tag, value uint64 }
	relocation struct{ offset, info, _ uint64 }
	symbol     struct {
		name, _ uint32
		_       [2]uint64
	}
	segment struct {
		kind, _                 uint32
		_, start, _, _, size, _ uint64
	}
)

const (
	tagCallBytes, tagCalls = 2, 23 // DT_PLTRELSZ, DT_JMPREL
	tagDataBytes, tagData  = 8, 7  // DT_RELASZ, DT_RELA
	tagStrings, tagSymbols = 5, 6  // DT_STRTAB, DT_SYMTAB

	segmentSealed = 0x6474e552 // PT_GNU_RELRO: the loader makes it read-only when it has finished
)

// Redirect makes an open library call other functions in the place of some that it imports.
// Nothing else in the process is affected. A name that the library does not import is ignored.
func Redirect(library uintptr, replacements map[string]uintptr) error {
	address := ccall.LinkMap(library)
	if address == 0 {
		return errors.New("the system loader does not say where the library is")
	}
	loaded := ccall.At[linkMap](address)
	tags := map[uint64]uint64{}
	for at := loaded.dynamic; ccall.At[dynamic](at).tag != 0; at += uint64(unsafe.Sizeof(dynamic{})) {
		tags[ccall.At[dynamic](at).tag] = ccall.At[dynamic](at).value
	}
	// Some loaders turn these offsets into addresses, and some leave them.
	locate := func(tag uint64) uint64 {
		if tags[tag] < loaded.base {
			return loaded.base + tags[tag]
		}
		return tags[tag]
	}
	symbols, names := locate(tagSymbols), locate(tagStrings)
	for _, table := range [][2]uint64{{tagCalls, tagCallBytes}, {tagData, tagDataBytes}} {
		for _, r := range ccall.Slice[relocation](locate(table[0]), tags[table[1]]/uint64(unsafe.Sizeof(relocation{}))) {
			index := r.info >> 32
			if index == 0 {
				continue
			}
			name := ccall.String(names + uint64(ccall.At[symbol](symbols+index*uint64(unsafe.Sizeof(symbol{}))).name))
			if fn := replacements[name]; fn != 0 {
				if err := loaded.store(loaded.base+r.offset, fn); err != nil {
					return fmt.Errorf("redirect %s: %w", name, err)
				}
			}
		}
	}
	return nil
}

func (l *linkMap) store(address uint64, value uintptr) error {
	pageSize := uint64(os.Getpagesize())
	page := ccall.Slice[byte](address&^(pageSize-1), pageSize)
	if err := unix.Mprotect(page, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		return err
	}
	atomic.StoreUintptr(ccall.At[uintptr](address), value)
	// A shared library starts with its ELF header, which has the offset and the number of its segments.
	for _, s := range ccall.Slice[segment](l.base+*ccall.At[uint64](l.base + 32), uint64(*ccall.At[uint16](l.base + 56))) {
		if start := l.base + s.start; s.kind == segmentSealed && start <= address && address < (start+s.size)&^(pageSize-1) {
			return unix.Mprotect(page, unix.PROT_READ)
		}
	}
	return nil
}
