package gpuimage

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	symbolBytes = 24
	// firstSpecialIndex starts the values that stand in a symbol's section index for something else.
	firstSpecialIndex = 0xff00

	functionSymbol, sectionSymbol = 2, 3
)

type symbol struct {
	name        string
	kind        uint8
	section     uint16
	value, size uint64
}

// kinds has the type that goes with a section's name. The driver finds some sections by one, and some by the other.
var kinds = []struct {
	prefix string
	kind   uint32
}{
	{".symtab\x00", symbolsType}, {".strtab\x00", stringsType}, {".rela.", relaType}, {".rel.", relType},
	{".nv.info", attributesType}, {".nv.callgraph\x00", callsType}, {".nv.compat\x00", compatibilityType}, {".note.", noteType},
}

// checkContents follows the references between sections.
func (c *cubin) checkContents() error {
	symbols, err := c.symbols()
	if err != nil {
		return err
	}
	for i := range c.sections {
		if s := &c.sections[i]; s.Flags&aliasFlag == 0 {
			if err := c.checkSection(i, symbols); err != nil {
				return fmt.Errorf("section %.80q %w", s.name, err)
			}
		}
	}
	return nil
}

func (c *cubin) symbols() (symbols []symbol, err error) {
	var table *section
	for i := range c.sections {
		if s := &c.sections[i]; s.Type == symbolsType && table == nil {
			table = s
		}
	}
	if table == nil || table.EntryBytes != symbolBytes || table.Size%symbolBytes != 0 ||
		uint64(table.Link) >= uint64(len(c.sections)) || !c.sections[table.Link].isStrings() {
		return nil, errors.New("it has no sound table of symbols")
	}
	if !bytes.HasPrefix(table.data, make([]byte, symbolBytes)) { // the driver would hang in some later load
		return nil, errors.New("its first symbol is not empty")
	}
	names := string(c.sections[table.Link].data)
	for rest := table.data; len(rest) > 0; rest = rest[symbolBytes:] {
		name, ok := stringAt(names, le.Uint32(rest))
		s := symbol{name, rest[4] & 0xf, le.Uint16(rest[6:]), le.Uint64(rest[8:]), le.Uint64(rest[16:])}
		if !ok || !c.holds(s) {
			return nil, fmt.Errorf("symbol %d, %.80q, lies outside its section, or its name outside the table", len(symbols), name)
		}
		symbols = append(symbols, s)
	}
	return symbols, nil
}

func (c *cubin) holds(s symbol) bool {
	if s.section == 0 || s.section >= firstSpecialIndex {
		return true
	}
	if int(s.section) >= len(c.sections) || c.sections[s.section].Type == 0 {
		return false
	}
	// Before linking, a variable in shared memory has its alignment in the place of its offset.
	home := &c.sections[s.section]
	return home.Type != programType && home.Type != noBitsType || inside(home.Size, s.value, s.size)
}

func (c *cubin) checkSection(index int, symbols []symbol) error {
	s := &c.sections[index]
	for _, k := range kinds {
		if named := strings.HasPrefix(s.name+"\x00", k.prefix); named && s.Type != k.kind {
			return errors.New("has the wrong type for its name")
		}
	}
	if !c.hasItsOwner(s) {
		return errors.New("does not refer to the code that it belongs to")
	}
	switch {
	case s.Type == relaType:
		return c.checkRelocations(s, 24, len(symbols))
	case s.Type == relType:
		return c.checkRelocations(s, 16, len(symbols))
	case s.Type == attributesType || s.Type == compatibilityType:
		return checkAttributes(s, len(symbols))
	case s.Type == noteType:
		return checkNotes(s.data)
	case s.Type == callsType:
		return checkCalls(s.data, len(symbols))
	case s.Flags&codeFlag != 0 || strings.HasPrefix(s.name, ".text."):
		// Old cubins keep the number of registers in the top byte.
		if i := int(s.Info & 0xffffff); i >= len(symbols) || symbols[i].kind != functionSymbol || s.name != ".text."+symbols[i].name {
			return errors.New("is not the code of the function that it refers to")
		}
	}
	return nil
}

// hasItsOwner checks a section that belongs to the whole module, or to one function and has that one's name at the end of its own.
func (c *cubin) hasItsOwner(s *section) bool {
	owned := slices.ContainsFunc([]string{".nv.info", ".nv.constant", ".nv.shared", ".nv.local", ".nv.global"},
		func(prefix string) bool { return strings.HasPrefix(s.name, prefix) })
	if !owned || s.Info == 0 {
		return true
	}
	if uint64(s.Info) >= uint64(len(c.sections)) {
		return false
	}
	function, isCode := strings.CutPrefix(c.sections[s.Info].name, ".text.")
	return isCode && strings.HasSuffix(s.name, "."+function)
}

// patchBytes is how much the common relocations of data change. Any other changes a byte at least.
var patchBytes = map[uint32]uint64{1: 4, 2: 8, 3: 4, 4: 8}

func (c *cubin) checkRelocations(s *section, entryBytes uint64, symbols int) error {
	if s.EntryBytes != entryBytes || s.Size%entryBytes != 0 || uint64(s.Info) >= uint64(len(c.sections)) {
		return errors.New("is not a whole table of relocations")
	}
	target := &c.sections[s.Info]
	for rest := s.data; len(rest) > 0; rest = rest[entryBytes:] {
		offset, kind, symbol := le.Uint64(rest), le.Uint32(rest[8:]), le.Uint32(rest[12:])
		if !inside(target.Size, offset, max(1, patchBytes[kind])) || uint64(symbol) >= uint64(symbols) {
			return errors.New("has a relocation outside its section, or of no symbol")
		}
	}
	return nil
}

// checkAttributes walks a list of a kernel's or a module's attributes. Each has a format, a name and 16 bits.
// In the last format, those are the length of a value that follows.
func checkAttributes(s *section, symbols int) error {
	const sizedFormat = 4
	// These start with a symbol: the bank of the parameters, and a function's frame, stack and registers.
	const ofASymbol = "\x0a\x11\x12\x2f"
	for rest := s.data; len(rest) > 0; {
		if len(rest) < 4 || rest[0] == 0 || rest[0] > sizedFormat {
			return errors.New("has an attribute in no known format")
		}
		size := 4
		if rest[0] == sizedFormat {
			size += int(le.Uint16(rest[2:]))
		}
		if size > len(rest) {
			return errors.New("has an attribute that runs past its end")
		}
		if s.Type == attributesType && size >= 8 && strings.IndexByte(ofASymbol, rest[1]) >= 0 && uint64(le.Uint32(rest[4:])) >= uint64(symbols) {
			return errors.New("has an attribute of no symbol")
		}
		rest = rest[size:]
	}
	return nil
}

func checkNotes(rest []byte) error {
	const headerBytes = 12
	padded := func(size []byte) uint64 { return (uint64(le.Uint32(size)) + 3) &^ 3 }
	for len(rest) > 0 {
		if len(rest) < headerBytes || headerBytes+padded(rest)+uint64(le.Uint32(rest[4:])) > uint64(len(rest)) {
			return errors.New("has a note that runs past its end")
		}
		if text := rest[headerBytes+padded(rest):][:le.Uint32(rest[4:])]; le.Uint32(rest[8:]) == toolNote && !isToolNote(text) {
			return errors.New("has a note about the compiler whose strings lie outside it")
		}
		rest = rest[min(headerBytes+padded(rest)+padded(rest[4:]), uint64(len(rest))):]
	}
	return nil
}

// toolNote is the type of a note that has a version, the offsets of five strings, and then the strings.
const toolNote = 2000

func isToolNote(note []byte) bool {
	const stringsAt = 24
	if len(note) <= stringsAt || note[len(note)-1] != 0 {
		return false
	}
	for at := 4; at < stringsAt; at += 4 {
		if uint64(le.Uint32(note[at:])) >= uint64(len(note)-stringsAt) {
			return false
		}
	}
	return true
}

// checkCalls walks pairs of a caller and what it calls. Small negative numbers divide the list.
func checkCalls(rest []byte, symbols int) error {
	for ; len(rest) > 0; rest = rest[8:] {
		if len(rest) < 8 || uint64(le.Uint32(rest)) >= uint64(symbols) {
			return errors.New("has a call by no symbol")
		}
	}
	return nil
}
