package gpuimage

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cubind/cubind/internal/cubins"
)

// A cubin is a 64-bit ELF file. NVIDIA does not document its own parts of that, so a rule here is one
// that all known cubins keep, and that some damaged one has killed the driver by breaking.

var le = binary.LittleEndian

type (
	fileHeader struct {
		_                        [4]byte
		Class, Order, _, _, ABI  uint8
		_                        [7]byte
		Type, Machine            uint16
		_                        uint32
		_, Segments, Sections    uint64
		Flags                    uint32
		Bytes                    uint16
		SegmentBytes, NumSegment uint16
		SectionBytes, NumSection uint16
		Names                    uint16 // the section that has the sections' names
	}
	sectionHeader struct {
		Name, Type             uint32
		Flags, _, Offset, Size uint64
		Link, Info             uint32
		Align, EntryBytes      uint64
	}
	segmentHeader struct {
		_, Offset, _, _, Size, _, _ uint64
	}
)

const (
	segmentBytes, sectionBytes = 56, 64
	cudaMachine                = 190
	// newestABI is that of CUDA 13. In a later one, only what ELF itself promises is checked.
	newestABI      = 8
	executableFile = 2
	// escape in a 16-bit index means that the real one is elsewhere, since it does not fit.
	escape = 0xffff

	programType, symbolsType, stringsType, relaType, noteType, noBitsType, relType = 1, 2, 3, 4, 7, 8, 9

	cudaType                               = 0x70000000
	attributesType, callsType              = cudaType, cudaType + 1
	globalType, localType, sharedType      = cudaType + 7, cudaType + 9, cudaType + 10
	reservedSharedType, compatibilityType  = cudaType + 0x15, cudaType + 0x86
	codeFlag, infoIsSectionFlag, aliasFlag = 0x4, 0x40, 0x10000000 // an alias may share its bytes with another section
)

// unfinishedFlag is, for each ABI, a flag that no ordinary cubin has. It sends the driver to parts that one lacks.
var unfinishedFlag = map[uint8]uint32{7: 1 << 31, 8: 1}

type section struct {
	sectionHeader
	name string
	data []byte
}

// hasBytes is false for memory that starts as zeros, whose size is not in the file.
func (s *section) hasBytes() bool {
	return !slices.Contains([]uint32{0, noBitsType, globalType, localType, sharedType, reservedSharedType}, s.Type)
}

type cubin struct {
	fileHeader
	image    []byte
	sections []section
}

var errCutShort = errors.New("is cut short")

func checkCubin(image []byte) error {
	c := &cubin{image: image}
	err := c.readHeaders()
	if err == nil && c.ABI <= newestABI {
		err = cmp.Or(c.checkLayout(), c.checkContents())
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errCutShort):
		return fmt.Errorf("the cubin of %d bytes %w", len(image), err)
	}
	return fmt.Errorf("the cubin is damaged: %w", err)
}

func inside(size, offset, length uint64) bool { return offset <= size && length <= size-offset }

func (c *cubin) has(offset, length uint64) bool { return inside(uint64(len(c.image)), offset, length) }

// readHeaders fills in the sections, unless something lies outside the file.
func (c *cubin) readHeaders() error {
	if _, err := binary.Decode(c.image, le, &c.fileHeader); err != nil {
		return errCutShort
	}
	if string(c.image[:4]) != cubins.Magic || c.Class != 2 || c.Order != 1 || c.Machine != cudaMachine {
		return errors.New("it is not a 64-bit ELF file for a GPU")
	}
	if c.Bytes != cubins.HeaderBytes || c.SectionBytes != sectionBytes || c.NumSegment > 0 && c.SegmentBytes != segmentBytes {
		return errors.New("its header gives a wrong size for a table's entries")
	}
	if c.Type <= executableFile && c.Flags&unfinishedFlag[c.ABI] != 0 {
		return errors.New("its header's flags do not go with its type")
	}
	if !c.has(c.Sections, sectionBytes) || !c.has(c.Segments, segmentBytes*uint64(c.NumSegment)) {
		return errCutShort
	}
	count, names := uint64(c.NumSection), uint64(c.Names)
	if count == 0 {
		count = min(le.Uint64(c.image[c.Sections+32:]), 1<<32)
	}
	if names == escape {
		names = uint64(le.Uint32(c.image[c.Sections+40:]))
	}
	if !c.has(c.Sections, count*sectionBytes) {
		return errCutShort
	}
	for i := range uint64(c.NumSegment) {
		var s segmentHeader
		if _, err := binary.Decode(c.image[c.Segments+i*segmentBytes:], le, &s); err != nil || !c.has(s.Offset, s.Size) {
			return fmt.Errorf("segment %d lies outside the file", i)
		}
	}
	c.sections = make([]section, count)
	for i := range c.sections {
		s := &c.sections[i]
		_, _ = binary.Decode(c.image[c.Sections+uint64(i)*sectionBytes:], le, &s.sectionHeader) // the table is inside
		if i == 0 && (s.Type != 0 || s.Name != 0) {
			return errors.New("its first section is not empty")
		}
		if s.Type == 0 && (s.Offset != 0 || s.Size != 0 && (i > 0 || c.NumSection > 0)) { // the first can hold the count
			return fmt.Errorf("section %d has no type, and yet has an offset or a size", i)
		}
		if s.hasBytes() && (s.Type < cudaType || c.ABI <= newestABI) {
			if !c.has(s.Offset, s.Size) {
				return fmt.Errorf("section %d lies outside the file", i)
			}
			s.data = c.image[s.Offset:][:s.Size]
		}
	}
	if names >= count || !c.sections[names].isStrings() {
		return errors.New("it has no table of its sections' names")
	}
	text := string(c.sections[names].data)
	for i := range c.sections {
		var ok bool
		if c.sections[i].name, ok = stringAt(text, c.sections[i].Name); !ok {
			return fmt.Errorf("the name of section %d lies outside the table of names", i)
		}
	}
	return nil
}

func (s *section) isStrings() bool {
	return s.Type == stringsType && bytes.HasSuffix(s.data, []byte{0})
}

// maxNameBytes keeps the work for a table with no NULs in it from growing as the square of its size.
const maxNameBytes = 64 << 10

func stringAt(table string, offset uint32) (text string, ok bool) {
	rest := table[min(uint64(offset), uint64(len(table))):]
	text, _, ok = strings.Cut(rest[:min(len(rest), maxNameBytes)], "\x00")
	return text, ok
}

// checkLayout finds most changes to an offset or a size, since the parts of a cubin lie close together.
func (c *cubin) checkLayout() error {
	type part struct {
		name         string
		offset, size uint64
	}
	parts := []part{
		{"the header", 0, cubins.HeaderBytes},
		{"the table of sections", c.Sections, uint64(len(c.sections)) * sectionBytes},
		{"the table of segments", c.Segments, uint64(c.NumSegment) * segmentBytes},
	}
	for _, s := range c.sections[1:] {
		if s.Align&(s.Align-1) != 0 || s.Align > 1<<30 || uint64(s.Link) >= uint64(len(c.sections)) ||
			s.Flags&infoIsSectionFlag != 0 && uint64(s.Info) >= uint64(len(c.sections)) {
			return fmt.Errorf("section %.80q has an impossible alignment, or refers to no section", s.name)
		}
		if s.Flags&aliasFlag == 0 {
			parts = append(parts, part{s.name, s.Offset, uint64(len(s.data))})
		}
	}
	parts = slices.DeleteFunc(parts, func(p part) bool { return p.size == 0 })
	slices.SortStableFunc(parts, func(a, b part) int { return cmp.Compare(a.offset, b.offset) })
	for i, p := range parts[1:] {
		if before := parts[i]; p.offset < before.offset+before.size {
			return fmt.Errorf("%.80q overlaps %.80q", before.name, p.name)
		}
	}
	return nil
}

// CubinArch returns the architecture of a cubin, such as 90, or 0 if that is not known.
func CubinArch(image []byte) int {
	var h fileHeader
	if _, err := binary.Decode(image, le, &h); err != nil || h.ABI > newestABI {
		return 0
	}
	if h.ABI == newestABI {
		h.Flags >>= 8
	}
	return int(h.Flags & 0xff)
}
