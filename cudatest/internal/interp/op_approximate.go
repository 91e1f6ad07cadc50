package interp

import (
	"math"

	"github.com/cubind/cubind/cudatest/internal/floats"
)

var approximations = map[string]func(float64) float64{
	"rcp":   func(x float64) float64 { return 1 / x },
	"rsqrt": func(x float64) float64 { return 1 / math.Sqrt(x) },
	"sqrt":  math.Sqrt, "sin": math.Sin, "cos": math.Cos, "ex2": math.Exp2, "tanh": math.Tanh,
	// math.Log2 loses precision near 1.
	"lg2": func(x float64) float64 { return math.Log(x) / math.Ln2 },
}

// approximate decodes the instructions for which PTX states only a bound on the error. They give
// the nearest value to the true one, which is within any bound but need not be a GPU's bits.
func (d *decoder) approximate() {
	full := d.needChoice("approx", "full") == "full"
	r, t := d.floatRules()
	if d.name == "div" {
		d.perLane(func(a, b, _ uint64) uint64 {
			x, y := r.value(a), r.value(b)
			// The fast form multiplies by a reciprocal, which underflows for a huge divisor.
			if !full && math.Abs(y) > 0x1p126 {
				return r.finish(floats.Real{Near: x * math.Copysign(0, y)})
			}
			return r.finish(floats.Real{Near: x / y})
		}, t, t)
		return
	}
	f := approximations[d.name]
	d.require(f != nil)
	switch {
	case d.name == "sin" || d.name == "cos":
		r.flush = true // with or without .ftz
	case *t == f64 && r.flush:
		// These read and write only the upper 32 bits.
		const upper = 0xffffffff << 32
		d.perLane(func(a, _, _ uint64) uint64 { return r.finish(floats.Real{Near: f(r.value(a & upper))}) & upper }, t)
		return
	case *t == f64:
		d.perLane(func(a, _, _ uint64) uint64 { return keepNaN(math.Float64bits(f(r.value(a))), a) }, t)
		return
	}
	d.perLane(t.elementwise(func(a, _, _ uint64) uint64 { return r.finish(floats.Real{Near: f(r.value(a))}) }), t)
}
