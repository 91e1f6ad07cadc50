package highlevel

import (
	"cmp"
	"context"
	"encoding/binary"
	"math"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/interval"
	"github.com/cubind/cubind/highlevel/internal/layout"
	"github.com/cubind/cubind/highlevel/internal/track"
	"github.com/cubind/cubind/highlevel/internal/transfer"
)

// Box is a rectangle of elements in a view, or a stack of rectangles. Make one with [View.Rect] or
// [View.Box]. Like a view it owns nothing, and one that could not be made carries the error.
type Box[T any] struct {
	r     region // from its first element to its last
	shape layout.Box
}

// Rect returns height rows of width elements. The first starts where v does, and each
// starts pitch elements after the one before. For another corner, slice v first.
func (v View[T]) Rect(width, height, pitch int) Box[T] { return v.Box(width, height, 1, pitch, 0) }

// Box returns depth rectangles as from [View.Rect], each of which starts planePitch elements after the one before.
func (v View[T]) Box(width, height, depth, pitch, planePitch int) Box[T] {
	if v.r.check() != nil {
		return Box[T]{r: v.r}
	}
	shape := layout.Box{Width: width, Height: height, Depth: depth, Pitch: pitch, PlanePitch: planePitch}
	if err := shape.Check(v.Len()); err != nil {
		return Box[T]{r: badRegion(asInvalid(err))}
	}
	shape = shape.InBytes(sizeOf[T]())
	return Box[T]{v.r.sub(0, shape.Span()), shape}
}

// CopyFrom queues a copy of src, which must have b's width, height and depth, and none of its elements. What lies
// between the rows is not touched. As for [View.CopyFrom], either may be any kind of memory that the stream's GPU can reach.
func (b Box[T]) CopyFrom(stream *Stream, src Box[T]) error {
	const op = "copy a box"
	if err := joined(b.r.check(), src.r.check()); err != nil {
		return b.r.wrap(op, err)
	}
	if to, from, size := b.shape, src.shape, sizeOf[T](); to.Width != from.Width || to.Height != from.Height || to.Depth != from.Depth {
		return b.r.wrap(op, invalid("the destination has %d×%d×%d elements and the source %d×%d×%d",
			to.Width/size, to.Height, to.Depth, from.Width/size, from.Height, from.Depth))
	}
	if b.shape.Overlaps(src.shape, int(src.r.ptr-b.r.ptr)) {
		return b.r.wrap(op, cmp.Or(b.r.checkOpen(), src.r.checkOpen(), invalid("the source and the destination overlap")))
	}
	return stream.copyBox(op, b.r, src.r, b.shape, src.shape)
}

// maxPitch is the largest that the driver's copies take, in bytes.
const maxPitch = math.MaxInt32

// copyBox makes as few of the driver's calls as it can. Each waits for room in the queue by itself.
func (s *Stream) copyBox(op string, dst, src region, to, from layout.Box) error {
	for part := range layout.Calls(to, from, maxPitch) {
		const entries = 2 // a stream holds 645 such copies
		err := s.enqueue(track.Entry, entries, op, 0, func() error {
			return s.declarePieces(dst, &src, rowsOf(part.To, part.ToOffset), rowsOf(part.From, part.FromOffset))
		}, func() error {
			if dst.size == 0 {
				return nil
			}
			defer s.noteCopy(dst, src)
			return s.gpu.ctx.Do(func() error {
				return copyPart(s.driver.Handle, dst.ptr+cudadrv.DevicePtr(part.ToOffset), src.ptr+cudadrv.DevicePtr(part.FromOffset), part.To, part.From)
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// rowsOf lists the rows of a box that starts at an offset.
func rowsOf(shape layout.Box, offset int) pieceList {
	return func() []interval.Range {
		rows := make([]interval.Range, 0, shape.Height*shape.Depth)
		for i := range cap(rows) {
			start := offset + i/shape.Height*shape.PlanePitch + i%shape.Height*shape.Pitch
			rows = append(rows, interval.Range{Start: uint64(start), End: uint64(start + shape.Width)})
		}
		return rows
	}
}

func copyPart(stream cudadrv.Stream, dst, src cudadrv.DevicePtr, to, from layout.Box) error {
	if to.Height == 1 && to.Depth == 1 {
		return cudadrv.MemcpyAsync(dst, src, uint64(to.Width), stream)
	}
	return cudadrv.Memcpy3DAsync(&cudadrv.Memcpy3DParams{
		DstMemoryType: cudadrv.MemoryTypeUnified, DstDevice: dst, DstPitch: uint64(to.Pitch), DstHeight: uint64(max(to.Height, to.PlanePitch/to.Pitch)),
		SrcMemoryType: cudadrv.MemoryTypeUnified, SrcDevice: src, SrcPitch: uint64(from.Pitch), SrcHeight: uint64(max(from.Height, from.PlanePitch/from.Pitch)),
		WidthInBytes: uint64(to.Width), Height: uint64(to.Height), Depth: uint64(to.Depth),
	}, stream)
}

// Fill queues the setting of every element to value, as [View.Fill] does. What lies between the rows is not touched.
func (b Box[T]) Fill(stream *Stream, value T) error {
	const op = "fill a box"
	shape, pattern := b.shape.Merged(), bytesOf([]T{value})
	if b.r.size == 0 || shape.Height == 1 {
		return View[T]{b.r}.Fill(stream, value)
	}
	// The driver fills the first plane if the pattern is short, and otherwise the first row is filled.
	// Copies then double the part that is done, by rows and then by planes.
	done := shape
	done.Depth = 1
	var err error
	if width := memsetWidth(b.r.ptr|cudadrv.DevicePtr(shape.Pitch), pattern); width != 0 && shape.Pitch <= maxPitch {
		err = stream.enqueue(track.Entry, 1, op, 0, func() error {
			return stream.declarePieces(b.r, nil, rowsOf(done, 0), nil)
		}, func() error {
			return stream.callOn(func() error { return fillRect(stream.driver.Handle, b.r.ptr, shape, pattern[:width]) }, b.r)
		})
	} else {
		// The whole box is checked first, so that a refusal leaves all of it as it was.
		err, done.Height = b.r.wrap(op, b.r.checkOpen()), 1
		if err == nil {
			err = View[T]{b.r.sub(0, shape.Width)}.Fill(stream, value)
		}
	}
	for err == nil && done != shape {
		more, offset := done, done.Depth*shape.PlanePitch
		if done.Height < shape.Height {
			more.Height, offset = min(done.Height, shape.Height-done.Height), done.Height*shape.Pitch
			done.Height += more.Height
		} else {
			more.Depth = min(done.Depth, shape.Depth-done.Depth)
			done.Depth += more.Depth
		}
		err = stream.copyBox(op, b.r.sub(offset, more.Span()), b.r, more, more)
	}
	return err
}

func fillRect(stream cudadrv.Stream, ptr cudadrv.DevicePtr, shape layout.Box, pattern []byte) error {
	pitch, width, height := uint64(shape.Pitch), uint64(shape.Width/len(pattern)), uint64(shape.Height)
	switch len(pattern) {
	case 1:
		return cudadrv.MemsetD2D8Async(ptr, pitch, pattern[0], width, height, stream)
	case 2:
		return cudadrv.MemsetD2D16Async(ptr, pitch, binary.LittleEndian.Uint16(pattern), width, height, stream)
	}
	return cudadrv.MemsetD2D32Async(ptr, pitch, binary.LittleEndian.Uint32(pattern), width, height, stream)
}

// Upload is [View.Upload] from a slice that has b's rows end to end.
func (b Box[T]) Upload(ctx context.Context, src []T) error {
	return b.r.wrap("upload a box", b.move(ctx, src, ReadWrite))
}

// Download is [View.Download] into a slice that has b's rows end to end.
func (b Box[T]) Download(ctx context.Context, dst []T) error {
	return b.r.wrap("download a box", b.move(ctx, dst, ReadOnly))
}

func (b Box[T]) move(ctx context.Context, host []T, need Access) error {
	if err := b.r.check(); err != nil {
		return err
	}
	shape := b.shape.Merged()
	if n := shape.Width / sizeOf[T]() * shape.Height * shape.Depth; n != len(host) {
		return invalid("the box has %d elements and the slice %d", n, len(host))
	}
	return b.r.movePieces(ctx, bytesOf(host), transfer.RowsOf(shape), rowsOf(shape, 0), need)
}
