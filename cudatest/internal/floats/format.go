// Package floats does IEEE arithmetic in the formats and rounding modes that a GPU
// has and Go lacks. Operands are float64 values, which hold every format's values
// exactly, and results are the bits of a format.
package floats

import (
	"math"
	"math/bits"
)

// Format is a binary floating-point format.
type Format struct{ exponentBits, fractionBits uint8 }

// The formats.
var (
	Double   = Format{11, 52}
	Single   = Format{8, 23}
	TF32     = Format{8, 10}
	Half     = Format{5, 10}
	BFloat16 = Format{8, 7}
	E5M2     = Format{5, 2}
	// E4M3 has no infinity. Its top exponent holds numbers, except that all ones is a NaN.
	E4M3 = Format{4, 3}
)

// Mode is a direction of rounding.
type Mode uint8

// The modes.
const (
	NearestEven Mode = iota
	TowardZero
	Down
	Up
	NearestAway
)

// Bits returns the format's width.
func (f Format) Bits() int { return int(1 + f.exponentBits + f.fractionBits) }

// Sign returns the sign bit.
func (f Format) Sign() uint64 { return 1 << (f.exponentBits + f.fractionBits) }

// Infinity returns the first pattern above the largest number.
func (f Format) Infinity() uint64 {
	if f == E4M3 {
		return f.Sign() - 1
	}
	return f.Sign() - f.MinNormal()
}

// MinNormal returns the smallest number that is not denormal.
func (f Format) MinNormal() uint64 { return 1 << f.fractionBits }

// NaN returns the NaN that a GPU gives in every format but Double: all ones after the sign.
func (f Format) NaN() uint64 { return f.Sign() - 1 }

// IsNaN reports whether x is any NaN.
func (f Format) IsNaN(x uint64) bool { return x&f.NaN() > f.Infinity() || x&f.NaN() == f.NaN() }

// Flush turns a denormal into a zero of the same sign.
func (f Format) Flush(x uint64) uint64 {
	if x&(f.Sign()-1) < f.MinNormal() {
		return x & f.Sign()
	}
	return x
}

// leastExponent is the power of two of the smallest denormal.
func (f Format) leastExponent() int { return 2 - 1<<(f.exponentBits-1) - int(f.fractionBits) }

// split returns the magnitude of x as mantissa * 2^exponent.
func (f Format) split(x uint64) (mantissa uint64, exponent int) {
	field := int(x & (f.Sign() - 1) >> f.fractionBits)
	mantissa = x & (f.MinNormal() - 1)
	if field == 0 {
		return mantissa, f.leastExponent()
	}
	return mantissa | f.MinNormal(), f.leastExponent() + field - 1
}

// Value returns the number in the low bits of x.
func (f Format) Value(x uint64) float64 {
	var value float64
	switch {
	case f == Single:
		return float64(math.Float32frombits(uint32(x)))
	case f == Double:
		return math.Float64frombits(x)
	case f.IsNaN(x):
		return math.NaN()
	case x&(f.Sign()-1) == f.Infinity():
		value = math.Inf(1)
	default:
		mantissa, exponent := f.split(x)
		value = float64(mantissa) * math.Float64frombits(uint64(exponent+1023)<<52)
	}
	if x&f.Sign() != 0 {
		return -value
	}
	return value
}

// Real is a result before it is rounded: the nearest float64, and the side of that
// on which the true value lies. This is enough to round it correctly to any format.
type Real struct {
	Near float64
	Side int // -1 if the true value is below Near, 1 if above, and 0 if it is Near
}

// Round returns the bits of x in the format. A NaN gives [Format.NaN].
func (f Format) Round(x Real, mode Mode) uint64 {
	var sign uint64
	if math.Signbit(x.Near) {
		sign, x.Side = f.Sign(), -x.Side
	}
	switch {
	case math.IsNaN(x.Near):
		return f.NaN()
	case math.IsInf(x.Near, 0) && x.Side == 0:
		return sign | f.Infinity()
	case x.Near == 0 && x.Side <= 0:
		return sign
	}
	// Three more bits make room to move the value a little toward its true side.
	mantissa, exponent := Double.split(math.Float64bits(x.Near))
	mantissa, exponent = mantissa<<3+uint64(x.Side), exponent-3

	unit := max(exponent+bits.Len64(mantissa)-1-int(f.fractionBits), f.leastExponent())
	dropped := min(unit-exponent, 63)
	kept, rest, half := mantissa>>dropped, mantissa&(1<<dropped-1), uint64(1)<<(dropped-1)
	outward := mode == Up && sign == 0 || mode == Down && sign != 0
	switch {
	case mode == NearestEven && (rest > half || rest == half && kept&1 != 0),
		mode == NearestAway && rest >= half,
		outward && rest != 0:
		kept++
	}
	// The leading bit of kept, and any carry out of it, add to the exponent's field.
	magnitude := uint64(unit-f.leastExponent())<<f.fractionBits + kept
	switch {
	case magnitude < f.Infinity():
		return sign | magnitude
	case outward || mode == NearestEven || mode == NearestAway:
		return sign | f.Infinity()
	}
	return sign | (f.Infinity() - 1)
}

// Integral rounds x to a whole number.
func Integral(x float64, mode Mode) float64 {
	switch mode {
	case TowardZero:
		return math.Trunc(x)
	case Down:
		return math.Floor(x)
	case Up:
		return math.Ceil(x)
	}
	return math.RoundToEven(x)
}
