package cubind

import (
	"math"
	"strconv"
)

// Float16 is an IEEE 754 half-precision number, with the layout of CUDA's __half. Use it as a
// buffer's element or a kernel's argument. The zero value is 0.
//
// It is a struct so that Float16(2) does not compile, which would otherwise be the bits 0x0002.
// The operator == compares bits.
type Float16 struct{ bits uint16 }

// BFloat16 is like [Float16], with the layout of CUDA's __nv_bfloat16. It has the range of a float32, and 8 bits of precision.
type BFloat16 struct{ bits uint16 }

// NewFloat16 returns the number nearest to x, or of two that are as near the even one.
// From 65520 on that is infinity.
func NewFloat16[F float32 | float64](x F) Float16 { return Float16{half.round(float64(x))} }

// NewBFloat16 is [NewFloat16] for a BFloat16.
func NewBFloat16[F float32 | float64](x F) BFloat16 { return BFloat16{brain.round(float64(x))} }

// Float16FromBits is the reverse of [Float16.Bits].
func Float16FromBits(bits uint16) Float16 { return Float16{bits} }

// BFloat16FromBits is the reverse of [BFloat16.Bits].
func BFloat16FromBits(bits uint16) BFloat16 { return BFloat16{bits} }

// Bits returns the number as it lies in memory.
func (h Float16) Bits() uint16 { return h.bits }

// Bits returns the number as it lies in memory.
func (b BFloat16) Bits() uint16 { return b.bits }

// Float32 returns the number exactly.
func (h Float16) Float32() float32 {
	sign, magnitude := uint32(h.bits&signBit)<<16, uint32(h.bits&^signBit)
	if magnitude >= uint32(half.infinity()) {
		return math.Float32frombits(sign | 0xff<<23 | magnitude<<13)
	}
	// In a float32's places the bits give a number that is too small by the difference of the two exponents' biases.
	return math.Float32frombits(sign|magnitude<<13) * (1 << (127 - 15))
}

// Float32 returns the number exactly.
func (b BFloat16) Float32() float32 { return math.Float32frombits(uint32(b.bits) << 16) }

// String returns a short decimal that [NewFloat16] turns back into the same number.
func (h Float16) String() string { return half.text(h.bits, h.Float32()) }

// String returns a short decimal that [NewBFloat16] turns back into the same number.
func (b BFloat16) String() string { return brain.text(b.bits, b.Float32()) }

// format16 is a 16-bit format: a sign, an exponent, and this many bits of fraction.
type format16 int

const (
	half, brain format16 = 10, 7

	signBit = 1 << 15
	// nan is the NaN that a GPU's conversions give.
	nan = signBit - 1
)

func (f format16) infinity() uint16 { return signBit - 1<<f }

// round rounds once. Going by way of float32 would round twice, and be wrong just beside a tie.
func (f format16) round(x float64) uint16 {
	if math.IsNaN(x) {
		return nan
	}
	bits := math.Float64bits(x)
	sign, bias := uint16(bits>>48)&signBit, 1<<(14-f)-1
	exponent := int(bits>>52&0x7ff) - 1023
	if exponent > bias {
		return sign | f.infinity()
	}
	// Numbers below the smallest normal one have its spacing.
	exponent = max(exponent, 1-bias)
	toSteps := math.Float64frombits(uint64(1023+int(f)-exponent) << 52) // a power of two, so the product is exact
	steps := int(math.RoundToEven(math.Abs(x) * toSteps))
	// A normal number's steps include its leading 1, which adds one to the exponent's field.
	// So does rounding up to the next power of two, which from the largest number is infinity.
	return sign | uint16((exponent+bias-1)<<f+steps)
}

func (f format16) text(bits uint16, value float32) string {
	const enoughDigits = 5
	x := float64(value)
	for digits := 1; digits <= enoughDigits; digits++ {
		short, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', digits, 64), 64) // it reads all that it writes
		if f.round(short) == bits {
			x = short
			break
		}
	}
	return strconv.FormatFloat(x, 'g', -1, 64)
}
