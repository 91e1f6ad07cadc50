package highlevel

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// maxFillPattern bounds the driver calls that one Fill makes.
const maxFillPattern = 1024

// Fill queues the setting of every element to value. An element of more than
// 1024 bytes must consist of one repeated byte, as the zero value does.
func (v View[T]) Fill(stream *Stream, value T) error {
	r, pattern := v.r, bytesOf([]T{value})
	return stream.enqueue(track.Entry, fillEntries(r, pattern), "fill", r.size, func() error {
		if r.size > 0 && len(pattern) > maxFillPattern && memsetWidth(r.ptr, pattern) == 0 {
			return invalid("the element has %d bytes, and the limit for a fill is %d", len(pattern), maxFillPattern)
		}
		return stream.declareCopy(r, nil)
	}, func() error {
		if r.size == 0 {
			return nil
		}
		return stream.callOn(func() error { return fill(stream.driver.Handle, r.ptr, r.size, pattern) }, r)
	})
}

// memsetWidth returns the width of the driver's fill that gives a pattern at an address, or 0 if none does.
func memsetWidth(ptr cudadrv.DevicePtr, pattern []byte) int {
	for _, width := range [...]int{1, 2, 4} {
		if len(pattern) >= width && len(pattern)%width == 0 && ptr%cudadrv.DevicePtr(width) == 0 && bytes.Equal(pattern[width:], pattern[:len(pattern)-width]) {
			return width
		}
	}
	return 0
}

// pieceWidth returns the width of the fills that set one element of any other pattern.
func pieceWidth(ptr cudadrv.DevicePtr, pattern []byte) int {
	if len(pattern)%4 == 0 && ptr%4 == 0 {
		return 4
	}
	return 1
}

// fillEntries returns how many calls fill makes, or one more.
func fillEntries(r region, pattern []byte) uint64 {
	if r.size == 0 || len(pattern) > maxFillPattern || memsetWidth(r.ptr, pattern) != 0 {
		return 1
	}
	return uint64(len(pattern)/pieceWidth(r.ptr, pattern) + bits.Len(uint(r.size/len(pattern))))
}

func fill(stream cudadrv.Stream, ptr cudadrv.DevicePtr, size int, pattern []byte) error {
	switch memsetWidth(ptr, pattern) {
	case 1:
		return cudadrv.MemsetD8Async(ptr, pattern[0], uint64(size), stream)
	case 2:
		return cudadrv.MemsetD16Async(ptr, binary.LittleEndian.Uint16(pattern), uint64(size/2), stream)
	case 4:
		return cudadrv.MemsetD32Async(ptr, binary.LittleEndian.Uint32(pattern), uint64(size/4), stream)
	}
	// Set one element piece by piece, then double what is set.
	piece := pieceWidth(ptr, pattern)
	for done := 0; done < len(pattern); done += piece {
		if err := fill(stream, ptr+cudadrv.DevicePtr(done), piece, pattern[done:done+piece]); err != nil {
			return err
		}
	}
	for done := len(pattern); done < size; done *= 2 {
		if err := cudadrv.MemcpyAsync(ptr+cudadrv.DevicePtr(done), ptr, uint64(min(done, size-done)), stream); err != nil {
			return err
		}
	}
	return nil
}
