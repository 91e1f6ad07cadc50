// Package layout is the arithmetic of sizes, alignments and stripes. Every
// function refuses a result above [Max], so none can overflow.
package layout

import (
	"errors"
	"fmt"
	"math"
)

// Max is the largest size in bytes: 256 TiB on a 64-bit machine.
const Max = min(1<<48, math.MaxInt/4)

// Bytes returns the size of n elements.
func Bytes(n, elem int) (int, error) {
	switch {
	case n < 0:
		return 0, fmt.Errorf("the length %d is negative", n)
	case elem > 0 && n > Max/elem:
		return 0, fmt.Errorf("%d elements of %d bytes overflow the limit of %d bytes", n, elem, Max)
	}
	return n * elem, nil
}

// RoundUp returns the least multiple of unit that is at least size. Both are at
// most Max, and unit is positive.
func RoundUp(size, unit int) int { return (size + unit - 1) / unit * unit }

// CheckAlign refuses an alignment that is not a power of two, or is above Max.
func CheckAlign(align int) error {
	if align <= 0 || align&(align-1) != 0 || align > Max {
		return fmt.Errorf("the alignment %d is not a power of two from 1 to %d", align, Max)
	}
	return nil
}

// Padded returns size rounded up to the alignment, and how much to allocate so
// that a window of that length fits at an aligned address, wherever the allocation starts.
func Padded(size, align int) (window, total int, err error) {
	if err := CheckAlign(align); err != nil {
		return 0, 0, err
	}
	if size < 0 || size > Max || RoundUp(size, align)+align-1 > Max {
		return 0, 0, fmt.Errorf("%d bytes at the alignment %d overflow the limit of %d bytes", size, align, Max)
	}
	window = RoundUp(size, align)
	return window, window + align - 1, nil
}

// AlignUp returns the first address from base on that has the alignment.
func AlignUp(base uint64, align int) uint64 { return (base + uint64(align) - 1) &^ (uint64(align) - 1) }

// Granule returns the least size that is a multiple of every granularity.
func Granule(granularities []int) (int, error) {
	if len(granularities) == 0 {
		return 0, errors.New("there is no granularity")
	}
	granule := 1
	for _, g := range granularities {
		if g <= 0 {
			return 0, fmt.Errorf("the granularity %d is not positive", g)
		}
		var err error
		if granule, err = Bytes(granule/gcd(granule, g), g); err != nil {
			return 0, err
		}
	}
	return granule, nil
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// Stripe returns the least multiple of granule such that count stripes of that
// length hold size bytes.
func Stripe(size, count, granule int) (int, error) {
	if size <= 0 || count <= 0 || granule <= 0 {
		return 0, fmt.Errorf("%d bytes cannot be laid out in %d stripes", size, count)
	}
	row, err := Bytes(count, granule)
	if err != nil || size > Max || RoundUp(size, row) > Max {
		return 0, fmt.Errorf("%d bytes in %d stripes overflow the limit of %d bytes", size, count, Max)
	}
	return RoundUp(size, row) / count, nil
}
