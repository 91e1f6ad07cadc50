package interp

import (
	"math"
	"slices"

	"github.com/cubind/cubind/cudatest/internal/floats"
)

// floatRules is a type with the modifiers that say how to read an operand and how to finish a result.
type floatRules struct {
	floats.Format
	mode     floats.Mode
	flush    bool // .ftz: denormals count as zeros
	saturate bool // .sat: clamp to [0, 1]
	relu     bool // .relu: clamp at zero from below
}

func (d *decoder) floatRules() (*floatRules, *dataType) {
	r := &floatRules{mode: d.rounding(), flush: d.flag("ftz"), saturate: d.flag("sat"), relu: d.flag("relu")}
	t := d.nextType(floatClasses)
	r.Format = t.format
	return r, t
}

// operand returns the bits of an input.
func (r *floatRules) operand(x uint64) uint64 {
	if x &= r.Sign()<<1 - 1; r.flush {
		return r.Flush(x)
	}
	return x
}

func (r *floatRules) value(x uint64) float64 { return r.Value(r.operand(x)) }

// finish rounds a result, and applies the modifiers.
func (r *floatRules) finish(exact floats.Real) uint64 {
	x := r.Round(exact, r.mode)
	if r.flush && x&^r.Sign() <= r.MinNormal() {
		// A result counts as denormal if it would be one with all the bits of a normal number.
		if doubled := r.Round(floats.Real{Near: 2 * exact.Near, Side: exact.Side}, r.mode); doubled&^r.Sign() < 2*r.MinNormal() {
			x &= r.Sign()
		}
	}
	switch {
	case r.saturate && r.IsNaN(x), (r.saturate || r.relu) && x&r.Sign() != 0:
		return 0
	case r.saturate:
		return min(x, r.Round(floats.Real{Near: 1}, r.mode))
	}
	return x
}

const (
	quietDouble = 1 << 51
	// invalidDouble is the NaN that a GPU makes in double precision.
	invalidDouble = 0xfff8 << 48
)

// keepNaN mends a double result that is a NaN. A GPU passes on the first NaN among
// the operands, in an order that depends on the instruction.
func keepNaN(result uint64, operands ...uint64) uint64 {
	if !floats.Double.IsNaN(result) {
		return result
	}
	for _, x := range operands {
		if floats.Double.IsNaN(x) {
			return x | quietDouble
		}
	}
	return invalidDouble
}

// floatArithmetic decodes the instructions that round correctly.
func (d *decoder) floatArithmetic() {
	if slices.Contains(d.modifiers, "approx") || slices.Contains(d.modifiers, "full") {
		d.approximate()
		return
	}
	r, t := d.floatRules()
	types := []*dataType{t, t}
	var exact func(a, b, c float64) floats.Real
	switch d.name {
	case "add":
		exact = func(a, b, _ float64) floats.Real { return r.Add(a, b, r.mode) }
	case "sub":
		exact = func(a, b, _ float64) floats.Real { return r.Add(a, -b, r.mode) }
	case "mul":
		exact = func(a, b, _ float64) floats.Real { return r.Mul(a, b, r.mode) }
	case "div":
		exact = func(a, b, _ float64) floats.Real { return r.Div(a, b, r.mode) }
	case "rcp":
		exact, types = func(a, _, _ float64) floats.Real { return r.Div(1, a, r.mode) }, types[:1]
	case "sqrt":
		exact, types = func(a, _, _ float64) floats.Real { return r.Sqrt(a, r.mode) }, types[:1]
	default:
		exact, types = func(a, b, c float64) floats.Real { return r.FMA(a, b, c, r.mode) }, append(types, t)
	}
	general := func(a, b, c uint64) uint64 { return r.finish(exact(r.value(a), r.value(b), r.value(c))) }
	if *t == f64 {
		rounded, divides := general, d.name == "div"
		general = func(a, b, c uint64) uint64 {
			if divides {
				return keepNaN(rounded(a, b, c), a, b)
			}
			return keepNaN(rounded(a, b, c), b, c, a)
		}
	}
	if fast := hostArithmetic(d.name, r, general); fast != nil {
		d.perWarp(fast, types...)
		return
	}
	d.perLane(t.elementwise(general), types...)
}

func single(x uint64) float32 { return math.Float32frombits(uint32(x)) }

// singleBits gives every NaN the GPU's pattern.
func singleBits(x float32) uint64 {
	if x != x {
		return 0x7fffffff
	}
	return uint64(math.Float32bits(x))
}

// hostArithmetic returns a form of an instruction that uses the host's own arithmetic, or nil if
// it has none. That form calls general for the few operands on which the host would differ.
func hostArithmetic(name string, r *floatRules, general laneFunc) warpFunc {
	switch {
	case *r == floatRules{Format: floats.Double}:
		return hostDouble(name, general)
	case *r != floatRules{Format: floats.Single}:
		return nil
	case name == "add":
		return addSingles
	case name == "sub":
		return subtractSingles
	case name == "mul":
		return multiplySingles
	case name == "fma":
		return func(out, a, b, c *vec) { singleFMA(out, a, b, c, general) }
	}
	return nil
}

// singleFMA works in float64, where the product is exact, and so rounds twice. That is
// wrong only if the first rounding gives a tie for the second, or the result is denormal.
//
//go:norace
func singleFMA(out, a, b, c *vec, general laneFunc) {
	const tie, minNormal, infinity = 1 << 31, 0x381, 0x7ff // the last two are exponents of a float64
	var hard mask
	_, _, _, _ = &out[0], &a[0], &b[0], &c[0] // so that the loop checks none of them for nil
	for i := range out {
		sum := float64(single(a[i]))*float64(single(b[i])) + float64(single(c[i]))
		bits := math.Float64bits(sum)
		if dropped, exponent := uint32(bits<<3), bits<<1>>53; dropped == tie || exponent-minNormal >= infinity-minNormal && bits<<1 != 0 {
			hard |= laneBit(i)
			continue
		}
		out[i] = uint64(math.Float32bits(float32(sum)))
	}
	for i := range hard.each {
		out[i] = general(a[i], b[i], c[i])
	}
}

func hostDouble(name string, general laneFunc) warpFunc {
	operation := map[string]func(a, b, c float64) float64{
		"add": func(a, b, _ float64) float64 { return a + b },
		"sub": func(a, b, _ float64) float64 { return a - b },
		"mul": func(a, b, _ float64) float64 { return a * b },
		"fma": math.FMA,
	}[name]
	if operation == nil {
		return nil
	}
	return func(out, a, b, c *vec) {
		for i := range out {
			if x := operation(math.Float64frombits(a[i]), math.Float64frombits(b[i]), math.Float64frombits(c[i])); x == x {
				out[i] = math.Float64bits(x)
			} else {
				out[i] = general(a[i], b[i], c[i])
			}
		}
	}
}

// floatSign decodes abs and neg. A GPU does them by arithmetic, so a NaN is treated as in a sum.
func (d *decoder) floatSign() {
	r, t := d.floatRules()
	negate := d.name == "neg"
	d.perLane(t.elementwise(func(a, _, _ uint64) uint64 {
		switch a = r.operand(a); {
		case r.IsNaN(a) && t.bits == 64:
			return a | quietDouble
		case r.IsNaN(a):
			return r.NaN()
		case negate:
			return a ^ r.Sign()
		}
		return a &^ r.Sign()
	}), t)
}

// extreme returns the lesser of two numbers or the greater, with -0 below +0. It ignores a single NaN.
func (r *floatRules) extreme(a, b uint64, greater bool) uint64 {
	x, y := r.Value(a), r.Value(b)
	switch {
	case x != x && y != y && r.Format == floats.Double:
		return b | quietDouble
	case x != x && y != y:
		return r.NaN()
	case x != x, y == y && (y > x || y == x && a&r.Sign() != 0) == greater:
		return b
	}
	return a
}

func (d *decoder) floatMinMax() {
	keepsNaN, xorSign, greater := d.flag("NaN"), d.flag("xorsign"), d.name == "max"
	d.require(d.flag("abs") == xorSign && len(d.in.Operands) != 4) // three inputs need sm_100
	r, t := d.floatRules()
	d.perLane(t.elementwise(func(a, b, _ uint64) uint64 {
		a, b = r.operand(a), r.operand(b)
		switch {
		case keepsNaN && (r.IsNaN(a) || r.IsNaN(b)), xorSign && r.IsNaN(a) && r.IsNaN(b):
			return r.NaN()
		case xorSign:
			return r.extreme(a&^r.Sign(), b&^r.Sign(), greater) | (a^b)&r.Sign()
		}
		return r.extreme(a, b, greater)
	}), t, t)
}

func (d *decoder) copysign() {
	t := d.nextType(floatClass)
	sign := t.format.Sign()
	d.perLane(func(a, b, _ uint64) uint64 { return a&sign | b&^sign }, t, t)
}
