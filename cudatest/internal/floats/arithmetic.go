package floats

import (
	"cmp"
	"math"
	"math/big"
)

// The functions here take operands that are values of their format, and return a
// result for [Format.Round] to round to that format in the same mode.

func finite(x float64) bool { return x-x == 0 }

// FromInteger returns the integer with a magnitude and a sign.
func FromInteger(magnitude uint64, negative bool) Real {
	x := Real{Near: float64(magnitude), Side: -1}
	if x.Near < 0x1p64 {
		x.Side = cmp.Compare(magnitude, uint64(x.Near))
	}
	if negative {
		return Real{-x.Near, -x.Side}
	}
	return x
}

// Add returns a + b.
func (Format) Add(a, b float64, mode Mode) Real {
	sum := a + b
	switch {
	case !finite(a) || !finite(b):
		return Real{Near: sum}
	case !finite(sum):
		return Real{sum, cmp.Compare(0, sum)}
	case sum == 0 && mode == Down: // here alone, x - x is -0
		return Real{Near: negate(negate(a) + negate(b))}
	case math.Abs(a) < math.Abs(b):
		a, b = b, a
	}
	// With the larger operand first, sum - a is exact.
	return Real{sum, cmp.Compare(b, sum-a)}
}

// negate flips the sign bit, in a way that the compiler does not fold into a sum.
func negate(x float64) float64 { return math.Float64frombits(math.Float64bits(x) ^ 1<<63) }

// Mul returns a * b.
func (f Format) Mul(a, b float64, mode Mode) Real {
	product := float64(a * b)
	// The product of two narrower numbers fits a float64.
	if f != Double || mode == NearestEven || !finite(a) || !finite(b) {
		return Real{Near: product}
	}
	return Real{product, compareExactly(a, b, 0, product)}
}

// FMA returns a * b + c.
func (f Format) FMA(a, b, c float64, mode Mode) Real {
	if f != Double || a == 0 || b == 0 {
		return f.Add(float64(a*b), c, mode)
	}
	near := math.FMA(a, b, c)
	if mode == NearestEven || !finite(a) || !finite(b) || !finite(c) {
		return Real{Near: near}
	}
	side := compareExactly(a, b, c, near)
	if near == 0 && side == 0 {
		return f.Add(c, -c, mode)
	}
	return Real{near, side}
}

// Div returns a / b.
func (f Format) Div(a, b float64, mode Mode) Real {
	quotient := a / b
	switch {
	case f == Double && mode == NearestEven || !finite(a) || !finite(b) || b == 0:
		return Real{Near: quotient}
	case !finite(quotient):
		return Real{quotient, cmp.Compare(0, quotient)}
	}
	return Real{quotient, -f.compareProduct(quotient, b, a) * cmp.Compare(b, 0)}
}

// Sqrt returns the square root of a.
func (f Format) Sqrt(a float64, mode Mode) Real {
	root := math.Sqrt(a)
	if f == Double && mode == NearestEven || !finite(root) {
		return Real{Near: root}
	}
	return Real{root, -f.compareProduct(root, root, a)}
}

// compareProduct compares a * b with c.
func (f Format) compareProduct(a, b, c float64) int {
	if f == Double { // the difference could be too small for a float64
		return compareExactly(a, b, 0, c)
	}
	return cmp.Compare(math.FMA(a, b, -c), 0)
}

// compareExactly compares a * b + c with d. Only d may be infinite.
func compareExactly(a, b, c, d float64) int {
	const everyBit = 4400 // from the smallest product of two float64s to the largest
	var x big.Float
	x.SetPrec(everyBit).Mul(big.NewFloat(a), big.NewFloat(b))
	return x.Add(&x, big.NewFloat(c)).Cmp(big.NewFloat(d))
}
