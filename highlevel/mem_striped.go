package highlevel

import (
	"context"

	"github.com/cubind/cubind/highlevel/internal/layout"
)

// Striped is a buffer whose one address range lies in equal stripes over several
// GPUs, or over GPUs and host memory.
type Striped[T any] struct {
	Buffer[T]
	stripes *stripes
}

// AllocStriped allocates n zeroed elements, at least one.
// Stripes are rounded up to a size that suits every device, often 2 MiB, so a
// small buffer may lie wholly in the first.
func AllocStriped[T any](n int, striping Striping) (*Striped[T], error) {
	r, s, err := newStriped[T]("allocate striped memory", n, striping, func(s *stripes, size, granule int) error {
		length, err := layout.Stripe(size, len(s.places), granule)
		if err != nil {
			return asInvalid(err)
		}
		if err := s.reserve(length, len(s.places), granule, striping.Align); err != nil {
			return err
		}
		if err := s.mapTo(context.Background(), len(s.places)); err != nil {
			return err
		}
		return s.zero(0, s.reserved)
	})
	if err != nil {
		return nil, err
	}
	return &Striped[T]{Buffer[T]{View: View[T]{r}, owned: r.a}, s}, nil
}

func newStriped[T any](op string, n int, striping Striping, build func(s *stripes, size, granule int) error) (region, *stripes, error) {
	dev, err := striping.first()
	if err != nil {
		return region{}, nil, wrap(op, nil, 0, err)
	}
	b, err := newBuffer[T](op, dev, KindVirtual, n, func(r *region) error {
		if r.size == 0 {
			return invalid("an address range cannot be empty")
		}
		s, granule, err := newStripes(r.a, striping)
		if err != nil {
			return err
		}
		if err := build(s, r.size, granule); err != nil {
			return err
		}
		r.ptr = s.Base
		r.own(s.zeroing)
		return nil
	})
	if err != nil {
		return region{}, nil, err
	}
	return b.r, b.r.a.stripes, nil
}

// Close is [Buffer.Close].
func (b *Striped[T]) Close() error {
	if b == nil {
		return nil
	}
	return b.Buffer.Close()
}

// Reserved returns the size of the address range in bytes, all of which is backed.
func (b *Striped[T]) Reserved() int {
	return b.stripes.reserved
}

// Stripes says where each stripe lives.
func (b *Striped[T]) Stripes() []Stripe { return b.stripes.list() }

// SetAccess changes what a GPU may do with the buffer. Lowering it first waits
// for the queued work that uses the buffer. Keys that exist keep the access that they were made with.
func (b *Striped[T]) SetAccess(ctx context.Context, dev *Device, access Access) error {
	return b.stripes.setAccess(ctx, dev, access)
}
