package highlevel

import (
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// CopyFrom queues a copy of src, which must be as long as v and not overlap it.
// Either may be any kind of memory that the stream's GPU can reach: this is also
// the asynchronous upload and download of pinned memory, and the put and get of
// imported memory.
func (v View[T]) CopyFrom(stream *Stream, src Viewer[T]) error {
	dst, from := v.r, regionOf(src)
	return stream.enqueue(track.Entry, 1, "copy", dst.size, func() error {
		if err := stream.declareCopy(dst, &from); err != nil {
			return err
		}
		return checkCopy[T](dst, from)
	}, func() error {
		if dst.size == 0 {
			return nil
		}
		defer stream.noteCopy(dst, from)
		return stream.callOn(func() error { return cudadrv.MemcpyAsync(dst.ptr, from.ptr, uint64(dst.size), stream.driver.Handle) }, dst, from)
	})
}

// CopyViaHost is [View.CopyFrom] between the plain memory of GPUs that need have
// no peer access. Where they have none, the driver goes through host memory, which is slower.
func (v View[T]) CopyViaHost(stream *Stream, src Viewer[T]) error {
	dst, from := v.r, regionOf(src)
	return stream.enqueue(track.Entry, 1, "copy via the host", dst.size, func() error {
		if err := stream.checkRuns("copy to pinned memory and on from there, with CopyFrom"); err != nil {
			return err
		}
		// The copy needs no rights, which is its point.
		for i, r := range []region{dst, from} {
			if err := r.check(); err != nil {
				return err
			}
			use := track.Use{Resource: &r.a.Resource, Addresses: r.addresses(), Effect: track.Reads, Unordered: r.unordered}
			if i == 0 && r.a.readOnly {
				return errReadOnly
			} else if i == 0 {
				use.Effect = track.Replaces
			}
			if err := stream.q.Use(use); err != nil {
				return err
			}
			if r.a.kind != KindDevice {
				return invalid("it takes plain memory, not %v", r.a.kind)
			}
		}
		return checkCopy[T](dst, from)
	}, func() error {
		if dst.size == 0 {
			return nil
		}
		defer stream.noteCopy(dst, from)
		return stream.gpu.ctx.Do(func() error {
			return cudadrv.MemcpyPeerAsync(dst.ptr, dst.a.gpu.ctx.Handle, from.ptr, from.a.gpu.ctx.Handle, uint64(dst.size), stream.driver.Handle)
		})
	})
}

// markedCopy is the size from which a copy takes so long that a mark behind it is cheap.
const markedCopy = 256 << 10

// noteCopy does the bookkeeping for a copy that has just been queued.
func (s *Stream) noteCopy(dst, src region) {
	down, up := dst.mayCrossLink(s.gpu), src.mayCrossLink(s.gpu)
	if s.captured != nil {
		s.captured.recording.noteCopy(down, up)
		return
	}
	if dst.size >= markedCopy {
		s.q.MarkSoon()
	}
	s.gpu.noteCrossing(down, up)
}

// noteCrossing tells transfers that the copy queues of some directions may now be jammed.
func (g *gpu) noteCrossing(down, up bool) {
	if down && !g.ctx.CopiedDown.Load() {
		g.ctx.CopiedDown.Store(true)
	}
	if up && !g.ctx.CopiedUp.Load() {
		g.ctx.CopiedUp.Store(true)
	}
}

// noteForeignCopy is noteCopy for work that may copy r in either direction. r may be the zero value.
func (s *Stream) noteForeignCopy(r region) {
	if r.a != nil && r.mayCrossLink(s.gpu) {
		s.noteCopy(r, r)
	}
}

// mayCrossLink reports whether any of r may lie outside a GPU.
func (r region) mayCrossLink(g *gpu) bool {
	return r.a.onHost || r.a.kind == KindVirtual || r.a.gpu != g
}

// callOn is [Stream.call] for copies and fills of some regions. A copy that spans two
// mappings of virtual memory fails without a context, even where other calls need none.
func (s *Stream) callOn(fn func() error, regions ...region) error {
	for _, r := range regions {
		if r.a.kind == KindVirtual {
			return s.gpu.ctx.Do(fn)
		}
	}
	return s.driver.Call(fn)
}

func checkCopy[T any](dst, src region) error {
	if dst.size != src.size {
		return invalid("the destination has %d elements and the source %d", dst.size/sizeOf[T](), src.size/sizeOf[T]())
	}
	if max(dst.ptr, src.ptr)-min(dst.ptr, src.ptr) < cudadrv.DevicePtr(dst.size) {
		return invalid("the source and the destination overlap")
	}
	return nil
}
