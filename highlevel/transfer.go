package highlevel

import (
	"context"
	"errors"
	"math/bits"
	"runtime"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/transfer"
	"github.com/cubind/cubind/internal/bulk"
	"github.com/cubind/cubind/internal/ffi"
)

// Upload copies src, which must be as long as v, and returns when the bytes have
// arrived. A large slice goes through pinned memory on several goroutines, at about the link's speed.
//
// If queued work uses any part of v's buffer, Upload first waits for all the work
// on those streams. To overlap copies with kernels, use pinned memory and [View.CopyFrom].
//
// If ctx ends first, a part may have been copied. Either way, src is not touched
// after Upload returns.
func (v View[T]) Upload(ctx context.Context, src []T) error {
	return v.r.wrap("upload", v.move(ctx, src, ReadWrite))
}

// Download is [View.Upload] in the other direction.
func (v View[T]) Download(ctx context.Context, dst []T) error {
	return v.r.wrap("download", v.move(ctx, dst, ReadOnly))
}

func (v View[T]) move(ctx context.Context, host []T, need Access) error {
	if err := v.r.check(); err != nil {
		return err
	}
	if len(host) != v.Len() {
		return invalid("the view has %d elements and the slice %d", v.Len(), len(host))
	}
	return v.r.move(ctx, bytesOf(host), need)
}

// move uploads if it needs to write r, and otherwise downloads.
func (r region) move(ctx context.Context, host []byte, need Access) error {
	return r.transfer(ctx, need, func(g *gpu) error { return r.moveVia(ctx, g, host, need == ReadWrite) })
}

// transfer runs fn once r's queued work is complete, with a GPU that has the needed access.
func (r region) transfer(ctx context.Context, need Access, fn func(*gpu) error) error {
	if err := checkContext(ctx); err != nil {
		return err
	}
	return r.pinned(func() error {
		if r.size == 0 {
			return nil
		}
		g := r.a.gpu
		if !r.a.rights.allows(g, need) {
			// Only a striped buffer can lack its first GPU, and it holds the others.
			others := r.a.rights.mask(need).Load()
			if others == 0 || r.a.stripes == nil {
				return r.a.unreachable(g, need)
			}
			g = g.machine.gpus[bits.TrailingZeros64(others)].Load()
		}
		if err := r.a.settle(ctx); err != nil {
			return err
		}
		return fn(g)
	})
}

const (
	// Up to these sizes, one copy through a pinned slot beats the driver's own staging.
	smallUpload, smallDownload = 64 << 10, 256 << 10
	// From this size on, the pipeline does, if it has more than one core.
	minStaged = 4 << 20
	// directChunk bounds the wait for a cancellation, to a millisecond for pinned memory.
	directChunk = 64 << 20
)

func (r region) moveVia(ctx context.Context, g *gpu, host []byte, up bool) error {
	if r.a.kind == KindPinned {
		return r.moveOnHost(ctx, host, up)
	}
	if up && r.size <= smallUpload || !up && r.size <= smallDownload {
		return g.engine.Small(ctx, r.target(), host, up)
	}
	direct := r.size < minStaged || runtime.GOMAXPROCS(0) == 1
	if !direct {
		info, err := classify(cudadrv.DevicePtr(ffi.Data(host)), len(host))
		if err != nil {
			return err
		}
		direct = info.Kind == KindPinned && info.Whole
	}
	if direct {
		// The driver refuses a slice that starts in a registered range and runs past its end.
		if err := r.moveDirect(ctx, g, host, up); !errors.Is(err, cudadrv.ErrInvalidValue) {
			return err
		}
	}
	return r.moveStaged(ctx, g, host, up)
}

func (r region) moveStaged(ctx context.Context, g *gpu, host []byte, up bool) error {
	p := g.engine.NewPipeline(r.target(), up)
	cached := p.Plan.Cached(bulk.SharedCache())
	p.Fill = func(slot []byte, offset, size int) ([]byte, error) {
		chunk := host[offset:][:size]
		if offset < cached {
			return slot[:copy(slot, chunk)], nil
		}
		return slot[:bulk.Copy(slot, chunk)], nil
	}
	p.Drain = func(chunk []byte, offset int) { bulk.Copy(host[offset:], chunk) }
	return p.Run(ctx)
}

// inChunks visits size bytes piece by piece, until ctx ends.
func inChunks(ctx context.Context, size, chunk int, visit func(offset, size int) error) error {
	for offset := 0; offset < size; offset += chunk {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := visit(offset, min(chunk, size-offset)); err != nil {
			return err
		}
	}
	return nil
}

func (r region) target() transfer.Target {
	return transfer.Target{Ptr: r.ptr, Size: r.size, Mapped: r.a.kind == KindVirtual}
}

func (r region) moveDirect(ctx context.Context, g *gpu, host []byte, up bool) error {
	defer runtime.KeepAlive(host)
	return inChunks(ctx, r.size, directChunk, func(offset, size int) error {
		return g.engine.Run(ctx, func(stream cudadrv.Stream) error {
			return g.engine.CopyAsync(r.sub(offset, size).target(), host[offset:], up, stream)
		})
	})
}

func (r region) moveOnHost(ctx context.Context, host []byte, up bool) error {
	dst, src := host, r.hostBytes()
	if up {
		dst, src = src, dst
	}
	if to, from := ffi.Data(dst), ffi.Data(src); from < to && to < from+uint64(r.size) {
		copy(dst, src) // they overlap, so pieces from the front would spoil the rest
		return nil
	}
	return inChunks(ctx, r.size, directChunk/4, func(offset, size int) error {
		copy(dst[offset:], src[offset:offset+size])
		return nil
	})
}
