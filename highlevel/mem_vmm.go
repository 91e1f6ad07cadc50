package highlevel

import (
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/layout"
	"github.com/cubind/cubind/highlevel/internal/undo"
)

// reserveRange returns an address that is a multiple of both granule and align.
func reserveRange(steps *undo.List, size, granule, align int) (cudadrv.DevicePtr, error) {
	// The driver aligns only to powers of two, so any other granule needs slack.
	power := max(align, granule&-granule)
	unit, err := layout.Granule([]int{power, granule})
	if err != nil {
		return 0, asInvalid(err)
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

// stripeRange is a reserved address range of equally long stripes, of which the first count are mapped.
type stripeRange struct {
	base   cudadrv.DevicePtr
	length int // of one stripe
	count  int
}

func (s *stripeRange) at(i int) cudadrv.DevicePtr { return s.base + cudadrv.DevicePtr(i*s.length) }

// countFor returns how many stripes hold a size in bytes.
func (s *stripeRange) countFor(size int) int { return layout.RoundUp(size, s.length) / s.length }

// mapNext maps physical memory as one more stripe. It gives up the handle, since the mapping alone keeps the memory.
func (s *stripeRange) mapNext(handle cudadrv.MemGenericAllocationHandle) error {
	err := cudadrv.MemMap(s.at(s.count), uint64(s.length), 0, handle, 0)
	if err == nil {
		s.count++
	}
	return joined(err, cudadrv.MemRelease(handle))
}

// grantFrom sets the access to the mapped stripes from the first on.
func (s *stripeRange) grantFrom(first int, grants []cudadrv.MemAccessDesc) error {
	if first >= s.count || len(grants) == 0 {
		return nil
	}
	return cudadrv.MemSetAccess(s.at(first), uint64((s.count-first)*s.length), grants)
}

// unmapFrom unmaps the stripes from the nth on, one by one.
func (s *stripeRange) unmapFrom(n int) (err error) {
	for ; s.count > n; s.count-- {
		err = joined(err, cudadrv.MemUnmap(s.at(s.count-1), uint64(s.length)))
	}
	return err
}
