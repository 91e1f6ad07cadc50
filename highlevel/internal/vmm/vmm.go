// Package vmm is the driver's virtual memory management: it reserves a range of addresses, maps
// equally long stripes into it, grants GPUs access to them, and exports them as descriptors.
//
// It knows only the driver. Every call needs a context to be current, and the caller keeps changes of one range apart.
package vmm

import (
	"fmt"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/layout"
	"github.com/cubind/cubind/highlevel/internal/undo"
)

// Reserve returns an address that is a multiple of both granule and align. It adds the step that frees the range.
func Reserve(steps *undo.List, size, granule, align int) (cudadrv.DevicePtr, error) {
	// The driver aligns only to powers of two, so any other granule needs slack.
	power := max(align, granule&-granule)
	unit, err := layout.Granule([]int{power, granule})
	if err != nil {
		return 0, errs.Because(errs.ErrInvalid, "%w", err)
	}
	total := uint64(size)
	if unit != power {
		total += uint64(unit)
	}
	base, err := cudadrv.MemAddressReserve(total, uint64(power), 0, 0)
	if err != nil {
		return 0, err
	}
	steps.Add(func() error { return cudadrv.MemAddressFree(base, total) })
	return (base + cudadrv.DevicePtr(unit) - 1) / cudadrv.DevicePtr(unit) * cudadrv.DevicePtr(unit), nil
}

// Range is a reserved address range of equally long stripes, of which the first Count are mapped.
type Range struct {
	Base   cudadrv.DevicePtr
	Length int // of one stripe
	Count  int
}

// At returns the address of a stripe.
func (s *Range) At(i int) cudadrv.DevicePtr { return s.Base + cudadrv.DevicePtr(i*s.Length) }

// CountFor returns how many stripes hold a size in bytes.
func (s *Range) CountFor(size int) int { return layout.RoundUp(size, s.Length) / s.Length }

// Grow maps stripes until there are n, and grants access to them. create returns the
// physical memory for a stripe. A failure leaves the stripes that were there before.
func (s *Range) Grow(n int, create func(stripe int) (cudadrv.MemGenericAllocationHandle, error), grants []cudadrv.MemAccessDesc) error {
	before := s.Count
	for s.Count < n {
		handle, err := create(s.Count)
		if err == nil {
			err = s.mapNext(handle)
		}
		if err != nil {
			return errs.Join(err, s.UnmapFrom(before))
		}
	}
	if err := s.GrantFrom(before, grants); err != nil {
		return errs.Join(err, s.UnmapFrom(before))
	}
	return nil
}

// mapNext maps physical memory as one more stripe. It gives up the handle, since the mapping alone keeps the memory.
func (s *Range) mapNext(handle cudadrv.MemGenericAllocationHandle) error {
	err := cudadrv.MemMap(s.At(s.Count), uint64(s.Length), 0, handle, 0)
	if err == nil {
		s.Count++
	}
	return errs.Join(err, cudadrv.MemRelease(handle))
}

// GrantFrom sets the access to the mapped stripes from the first on.
func (s *Range) GrantFrom(first int, grants []cudadrv.MemAccessDesc) error {
	if first >= s.Count || len(grants) == 0 {
		return nil
	}
	return cudadrv.MemSetAccess(s.At(first), uint64((s.Count-first)*s.Length), grants)
}

// UnmapFrom unmaps the stripes from the nth on, one by one.
func (s *Range) UnmapFrom(n int) (err error) {
	for ; s.Count > n; s.Count-- {
		err = errs.Join(err, cudadrv.MemUnmap(s.At(s.Count-1), uint64(s.Length)))
	}
	return err
}

// Granule returns the least size that suits memory of all these properties.
func Granule(props []cudadrv.MemAllocationProp) (int, error) {
	granularities := make([]int, len(props))
	for i := range props {
		granularity, err := cudadrv.MemGetAllocationGranularity(&props[i], cudadrv.MemAllocGranularityMinimum)
		if err != nil {
			return 0, fmt.Errorf("%s: %w", PlaceName(props[i].Location), err)
		}
		granularities[i] = int(granularity)
	}
	return layout.Granule(granularities)
}

// PlaceName names a GPU or a NUMA node, for errors.
func PlaceName(location cudadrv.MemLocation) string {
	if location.Type == cudadrv.MemLocationTypeDevice {
		return fmt.Sprint("GPU ", location.ID)
	}
	return fmt.Sprint("NUMA node ", location.ID)
}
