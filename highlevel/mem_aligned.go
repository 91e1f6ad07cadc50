package highlevel

import (
	"cmp"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/layout"
)

// AlignOptions adjusts [AllocAligned].
type AlignOptions struct {
	// Align is a power of two, in bytes. 0 means 128, or 64 KiB with DMA.
	Align int
	// Host asks for pinned host memory instead of GPU memory.
	Host bool
	// DMA prepares the buffer for a third-party device: the driver's synchronous
	// copies into it then really finish before they return.
	DMA bool
}

const (
	defaultAlign = 128
	dmaAlign     = 64 << 10 // the page in which GPUs expose memory to other devices
)

// AllocAligned allocates n zeroed elements at an aligned address. The bytes up to
// the next multiple of the alignment belong to the buffer too, and are zero.
func AllocAligned[T any](dev *Device, n int, options AlignOptions) (*Buffer[T], error) {
	kind, align := KindDevice, cmp.Or(options.Align, defaultAlign)
	if options.Host {
		kind = KindPinned
	}
	if options.DMA {
		align = cmp.Or(options.Align, dmaAlign)
	}
	return newBuffer[T]("allocate aligned memory", dev, kind, n, func(r *region) error {
		window, total, err := layout.Padded(r.size, align)
		if err != nil || r.size == 0 {
			return asInvalid(err)
		}
		r.a.align = align
		if options.Host {
			return r.allocPinned(total, align)
		}
		base, err := r.a.allocDevice(total)
		if err != nil {
			return err
		}
		r.ptr = cudadrv.DevicePtr(layout.AlignUp(uint64(base), align))
		if options.DMA {
			if err := cudadrv.PointerSetAttribute(1, cudadrv.PointerAttributeSyncMemOps, base); err != nil {
				return err
			}
		}
		return r.ownZeroed(window)
	})
}
