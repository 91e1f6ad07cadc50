//go:build linux && (amd64 || arm64)

package parity

import (
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
)

// edges is how many edge values each type has. The first edges² threads of a form's
// kernel get every pair of them as their first two inputs, and the rest get random values.
const edges = 32

// layout is the fields of a float.
type layout struct{ exponent, fraction int }

var layouts = map[string]layout{"f16": {5, 10}, "bf16": {8, 7}, "f32": {8, 23}, "f64": {11, 52}}

func (l layout) bits() int        { return 1 + l.exponent + l.fraction }
func (l layout) sign() uint64     { return 1 << (l.exponent + l.fraction) }
func (l layout) bias() int        { return 1<<(l.exponent-1) - 1 }
func (l layout) infinity() uint64 { return l.sign() - 1<<l.fraction }

// power returns 2^n, or the nearest power that is a normal number.
func (l layout) power(n int) uint64 { return uint64(max(1, min(n+l.bias(), 2*l.bias()))) << l.fraction }

func (l layout) value(x uint64) float64 {
	magnitude, value := x&(l.sign()-1), math.NaN()
	switch field, fraction := int(magnitude>>l.fraction), magnitude&(1<<l.fraction-1); {
	case magnitude == l.infinity():
		value = math.Inf(1)
	case field == 0:
		value = math.Ldexp(float64(fraction), 1-l.bias()-l.fraction)
	case magnitude < l.infinity():
		value = math.Ldexp(float64(fraction|1<<l.fraction), field-l.bias()-l.fraction)
	}
	return math.Copysign(value, 0.5-float64(x/l.sign()&1))
}

func (l layout) edges() [edges]uint64 {
	minus, normal, half, one := l.sign(), uint64(1)<<l.fraction, uint64(1)<<(l.fraction-1), l.power(0)
	return [...]uint64{
		0, minus, 1, minus | 1, normal - 1, minus | half, normal, minus | normal, normal + 1,
		one, minus | one, one - 1, one + 1, one - 2, l.power(-1), minus | l.power(-1), one | half, minus | l.power(1) | half>>1,
		l.power(-l.fraction - 1), l.power(15), l.power(31), minus | l.power(31), l.power(32) - 1, l.power(63),
		l.infinity() - 1, minus | (l.infinity() - 1), l.infinity(), minus | l.infinity(),
		l.infinity() | half | 5, minus | l.infinity() | half | half>>2, l.infinity() | 3, minus | l.infinity() | half>>1,
	}
}

// random favours the values at which rounding is hard: close exponents, short fractions, and the ends of a range.
func (l layout) random(r *rand.Rand) uint64 {
	fraction := r.Uint64() & (1<<l.fraction - 1)
	switch cut := r.IntN(l.fraction); r.IntN(4) {
	case 0:
		fraction = fraction >> cut << cut
	case 1:
		fraction |= 1<<cut - 1
	}
	centres := []int{0, 0, 0, 0, 0, 5, 12, 28, 60, -20, -l.bias() / 2, -l.bias(), l.bias(), -130, 126, r.IntN(2*l.bias()) - l.bias()}
	field := centres[r.IntN(len(centres))] + r.IntN(9) - 4 + l.bias()
	return l.sign()*r.Uint64N(2) | uint64(max(0, min(field, 2*l.bias())))<<l.fraction | fraction
}

func integerEdges(bits int) [edges]uint64 {
	top := uint64(1) << (bits - 1)
	return [...]uint64{
		0, 1, 2, 3, 7, 31, 32, 0x7f, 0x80, 0xff, 0x100, 0x7fff, 0x8000, 0xffff, 0x7fffff, 0x800000, 0x1000001,
		0x7f80ff00, 0x80007fff, 0xffffffff, 0x100000000, 0x20000020000001, 0x5555555555555555,
		top - 1, top, top + 1, top >> 1, math.MaxUint64, math.MaxUint64 - 1, math.MaxUint64 - 127, math.MaxUint64 - 128, math.MaxUint64 - 0x8000,
	}
}

var countEdges = [edges]uint64{
	0, 1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 23, 24, 30, 31, 32, 33, 40, 48, 63, 64, 65, 127, 255, 256, 257, 0x10001, 1 << 31, 1<<32 - 2, 1<<32 - 1,
}

// widthOf returns the bits of a type.
func widthOf(name string) int {
	element, paired := strings.CutSuffix(name, "x2")
	bits, err := strconv.Atoi(strings.TrimLeft(element, "bfsu"))
	switch {
	case name == "pred":
		return 1
	case err != nil: // a count
		return 32
	case paired:
		return 2 * bits
	}
	return bits
}

// input returns the nth input of a thread.
func input(name string, n, thread int, r *rand.Rand) uint64 {
	if element, paired := strings.CutSuffix(name, "x2"); paired {
		return input(element, n, thread, r) | input(element, n, thread^0x2b5, r)<<16
	}
	edge := [...]int{thread % edges, thread / edges % edges, r.IntN(edges)}[min(n, 2)]
	onEdge := thread < edges*edges
	l, isFloat := layouts[name]
	var x uint64
	switch {
	case name == "pred": // some warps, and some blocks, agree
		x = [...]uint64{r.Uint64(), 0, 1, [...]uint64{r.Uint64(), 0, 1, uint64(thread)}[thread/32%4]}[thread/256%4]
	case name == "count" && onEdge:
		x = countEdges[edge]
	case name == "count":
		x = r.Uint64N(70)
	case isFloat && onEdge:
		x = l.edges()[edge]
	case isFloat:
		x = l.random(r)
	case onEdge:
		x = integerEdges(widthOf(name))[edge]
	case thread/32%8 == 0: // a few values, so that lanes match
		x = r.Uint64N(uint64(thread/256%3+1)) << (widthOf(name) - 2)
	case r.IntN(2) == 0:
		x = r.Uint64()
	default:
		x = uint64(int64(r.Uint64()) >> (64 - widthOf(name) + r.IntN(widthOf(name))))
	}
	return x & (1<<widthOf(name) - 1)
}
