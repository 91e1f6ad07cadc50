package interp

import (
	"math"

	"github.com/cubind/cubind/cudatest/internal/floats"
	"github.com/cubind/cubind/cudatest/internal/ptx"
)

// outcome is a set of the ways in which two values can compare.
type outcome uint8

const (
	less outcome = 1 << iota
	equal
	greater
	unordered // one is a NaN
)

// relations has the outcomes for which each comparison holds.
var relations = map[string]outcome{
	"eq": equal, "ne": less | greater, "lt": less, "le": less | equal, "gt": greater, "ge": greater | equal,
	"lo": less, "ls": less | equal, "hi": greater, "hs": greater | equal,
	"equ": unordered | equal, "neu": unordered | less | greater, "ltu": unordered | less, "leu": unordered | less | equal,
	"gtu": unordered | greater, "geu": unordered | greater | equal, "num": less | equal | greater, "nan": unordered,
}

// outcomeOf takes what cmp.Compare returns.
func outcomeOf(comparison int) outcome { return 1 << (comparison + 1) }

// where returns the lanes for which the outcome is in the set.
func (o outcome) where(isLess, isEqual, isGreater mask) (lanes mask) {
	for i, these := range [...]mask{isLess, isEqual, isGreater, ^(isLess | isEqual | isGreater)} {
		if o>>i&1 != 0 {
			lanes |= these
		}
	}
	return lanes
}

// comparison is what set and setp share: a relation between two operands, which may be combined with a predicate.
type comparison struct {
	holds   outcome
	t       dataType
	rules   floatRules
	a, b    source
	combine func(a, b mask) mask
	with    predicate
}

// comparison decodes all but the destination, which it returns. The next type must be that of the inputs.
func (d *decoder) comparison() (*comparison, ptx.Operand) {
	c := &comparison{combine: combiners["and"], with: always}
	c.holds, _ = lookUp(d, relations)
	d.require(c.holds != 0)
	combine, combines := lookUp(d, combiners)
	c.t = *d.nextType(valueClasses)
	c.rules = floatRules{Format: c.t.format, flush: d.flag("ftz") && c.t.bits < 64}
	operands := d.operands(3 + int(bit(combines)))
	c.a, c.b = d.source(operands[1], &c.t), d.source(operands[2], &c.t)
	if combines {
		c.combine, c.with = combine, d.predicateOf(operands[3])
	}
	return c, operands[0]
}

// test returns the lanes in which the relation holds for the element that starts at a bit.
//
//go:norace
func (c *comparison) test(w *warp, lanes mask, shift int) mask {
	a, b, t := w.read(c.a), w.read(c.b), c.t
	var isLess, isEqual, isGreater mask
	if t.is(integerClasses) {
		for i := warpSize - 1; i >= 0; i-- {
			x, y := t.ordinal(a[i]), t.ordinal(b[i])
			isLess, isEqual = isLess<<1|mask(bit(x < y)), isEqual<<1|mask(bit(x == y))
		}
		return c.holds.where(isLess, isEqual, ^(isLess | isEqual))
	}
	for i := range lanes.each {
		x, y := c.rules.value(a[i]>>shift), c.rules.value(b[i]>>shift)
		isLess, isEqual, isGreater = isLess|mask(bit(x < y))<<i, isEqual|mask(bit(x == y))<<i, isGreater|mask(bit(x > y))<<i
	}
	return c.holds.where(isLess, isEqual, isGreater)
}

// setp sets "p|q": q is the opposite comparison, or for a pair that of the upper halves.
func (d *decoder) setp() {
	c, destination := d.comparison()
	first, second := split(destination)
	p, q := d.predicateTarget(first), d.predicateTarget(second)
	d.emit(func(w *warp, lanes mask) {
		holds, with := c.test(w, lanes, 0), w.test(c.with)
		other := ^holds
		if c.t.paired {
			other = c.test(w, lanes, 16)
		}
		w.setPredicate(p, lanes, c.combine(holds, with))
		w.setPredicate(q, lanes, c.combine(other, with))
	})
}

// set gives all ones or 1.0 where a comparison holds, and otherwise zero.
func (d *decoder) set() {
	t := d.nextType(numberClasses | floatClasses)
	c, destination := d.comparison()
	to, yes := d.register(destination), t.mask
	if t.is(floatClasses) {
		yes = t.format.Round(floats.Real{Near: 1}, floats.NearestEven)
	}
	if c.t.paired {
		yes &= 0xffff
	}
	d.emit(func(w *warp, lanes mask) {
		var upper mask
		lower := c.combine(c.test(w, lanes, 0), w.test(c.with))
		if c.t.paired {
			upper = c.combine(c.test(w, lanes, 16), w.test(c.with))
		}
		for i := range lanes.each {
			w.registers[to][i] = yes * (bit(lower.has(i)) | bit(upper.has(i))<<16)
		}
	})
}

func (d *decoder) selp() {
	t := d.nextType(integerClasses | floatClass)
	operands := d.operands(4)
	to, from, p := d.register(operands[0]), d.sourceList(operands[1:3], t), d.predicateOf(operands[3])
	d.emit(func(w *warp, lanes mask) {
		out, a, b, first := &w.registers[to], w.read(from[0]), w.read(from[1]), uint64(w.test(p))
		for i := range lanes.each {
			out[i] = b[i] ^ (a[i]^b[i])&-(first>>i&1)
		}
	})
}

// slct picks a if c is not negative, and otherwise b.
func (d *decoder) slct() {
	t, by := d.nextType(integerClasses|floatClass), d.nextType(signedClass|floatClass)
	r := floatRules{Format: floats.Single, flush: d.flag("ftz")}
	d.perLane(func(a, b, c uint64) uint64 {
		if by.signed() && c&by.sign == 0 || !by.signed() && r.value(c) >= 0 {
			return a
		}
		return b
	}, t, t, by)
}

// floatTests has what testp can ask. PTX counts zero as normal.
var floatTests = map[string]func(x float64, denormal bool) bool{
	"finite":     func(x float64, _ bool) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) },
	"infinite":   func(x float64, _ bool) bool { return math.IsInf(x, 0) },
	"number":     func(x float64, _ bool) bool { return !math.IsNaN(x) },
	"notanumber": func(x float64, _ bool) bool { return math.IsNaN(x) },
	"normal":     func(x float64, denormal bool) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) && !denormal },
	"subnormal":  func(_ float64, denormal bool) bool { return denormal },
}

func (d *decoder) testp() {
	test, found := lookUp(d, floatTests)
	d.require(found)
	t := d.nextType(floatClass)
	operands := d.operands(2)
	to, from := d.predicateTarget(operands[0]), d.source(operands[1], t)
	d.emit(func(w *warp, lanes mask) {
		var holds mask
		for i := range lanes.each {
			x := w.read(from)[i] & t.mask
			holds |= mask(bit(test(t.format.Value(x), t.format.Flush(x) != x))) << i
		}
		w.setPredicate(to, lanes, holds)
	})
}
