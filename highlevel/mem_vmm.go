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

// mapHandle maps physical memory and gives up the handle, since the mapping alone keeps it.
func mapHandle(ptr cudadrv.DevicePtr, size int, handle cudadrv.MemGenericAllocationHandle) (mapped bool, err error) {
	err = cudadrv.MemMap(ptr, uint64(size), 0, handle, 0)
	return err == nil, joined(err, cudadrv.MemRelease(handle))
}
