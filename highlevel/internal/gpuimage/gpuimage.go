// Package gpuimage looks at a cubin, a fatbin or PTX before the driver does. The
// driver is given no length, so it would read past the end of one that was cut short.
package gpuimage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
)

var (
	le          = binary.LittleEndian
	fatbinMagic = []byte("\x50\xed\x55\xba")
)

// Check refuses an image that claims more bytes than it has.
func Check(image []byte) error {
	switch {
	case len(image) == 0:
		return errors.New("the image is empty")
	case bytes.HasPrefix(image, []byte("\x7fELF")):
		if !wholeELF(image) {
			return fmt.Errorf("the cubin of %d bytes is cut short", len(image))
		}
	case bytes.HasPrefix(image, fatbinMagic):
		if len(image) < 16 || !inside(image, uint64(le.Uint16(image[6:])), le.Uint64(image[8:])) {
			return fmt.Errorf("the fatbin of %d bytes is cut short", len(image))
		}
	case bytes.IndexByte(bytes.TrimRight(image, "\x00"), 0) >= 0:
		return errors.New("the image is not a cubin or a fatbin, and has a NUL inside, so it is not PTX")
	}
	return nil
}

// MayPrint reports whether an image's kernels may call printf. A fatbin can be compressed, so it always may.
func MayPrint(image []byte) bool {
	return bytes.HasPrefix(image, fatbinMagic) || bytes.Contains(image, []byte("vprintf"))
}

func inside(image []byte, offset, size uint64) bool {
	return offset <= uint64(len(image)) && size <= uint64(len(image))-offset
}

func wholeELF(image []byte) bool {
	const headerSize, segmentSize, sectionSize = 64, 56, 64
	if len(image) < headerSize {
		return false
	}
	sections, count := le.Uint64(image[40:]), uint64(le.Uint16(image[60:]))
	if !inside(image, le.Uint64(image[32:]), segmentSize*uint64(le.Uint16(image[56:]))) || !inside(image, sections, sectionSize*count) {
		return false
	}
	for i := range count {
		// From 8 (no bits) on, and among NVIDIA's own types, a size need not be bytes in the file.
		if section := image[sections+i*sectionSize:]; le.Uint32(section[4:]) < 8 && !inside(image, le.Uint64(section[24:]), le.Uint64(section[32:])) {
			return false
		}
	}
	return true
}

// PTXVersion returns the version that PTX text declares, or "".
func PTXVersion(image []byte) string {
	if match := regexp.MustCompile(`(?m)^\s*\.version\s+(\d{1,3}\.\d{1,3})`).FindSubmatch(image); match != nil {
		return string(match[1])
	}
	return ""
}
