package interp

import (
	"math"

	"github.com/cubind/cubind/cudatest/internal/floats"
)

var integralRoundings = map[string]floats.Mode{
	"rni": floats.NearestEven, "rzi": floats.TowardZero, "rmi": floats.Down, "rpi": floats.Up,
}

// conversion is a cvt with a float on at least one side.
type conversion struct {
	to, from *dataType
	in, out  floatRules
	integral bool // it rounds to a whole number
	finite   bool // .satfinite: an infinite result becomes the largest number
}

func (d *decoder) cvt() {
	if d.flag("pack") {
		d.cvtPack()
		return
	}
	const classes = numberClasses | floatClasses | storageClass
	c := &conversion{to: d.nextType(classes), from: d.nextType(classes), finite: d.flag("satfinite")}
	flush := d.flag("ftz") // which applies only to f32
	c.in = floatRules{Format: c.from.format, flush: flush && *c.from == f32 && *c.to != f16}
	c.out = floatRules{Format: c.to.format, flush: flush && *c.to == f32, saturate: d.flag("sat"), relu: d.flag("relu")}
	if c.out.mode, c.integral = lookUp(d, integralRoundings); !c.integral {
		c.out.mode = d.rounding()
	}
	to, from, plain := c.to, c.from, !flush && !c.integral && !c.out.saturate
	switch {
	case to.is(numberClasses) && from.is(numberClasses):
		d.cvtInteger(to, from, c.out.saturate)
	case to.is(numberClasses):
		d.require(!from.paired)
		d.perLane(c.toInteger, from)
	case from.is(numberClasses):
		d.require(!to.paired)
		d.perLane(c.fromInteger, from)
	case to.is(floatClass) && plain && (*to == *from || *to == f32 && *from == bf16):
		// These only move bits, so even a signalling NaN stays as it is.
		d.perLane(func(a, _, _ uint64) uint64 { return a << (to.bits - from.bits) }, from)
	case to.paired && from.paired:
		d.perLane(func(a, _, _ uint64) uint64 { return c.float(a>>from.bits)<<to.bits | c.float(a) }, from)
	case to.paired:
		d.perLane(func(a, b, _ uint64) uint64 { return c.float(a)<<to.bits | c.float(b) }, from, from)
	default:
		d.perLane(func(a, _, _ uint64) uint64 { return c.float(a) }, from)
	}
}

// cvtInteger extends its result, since the register may be wider than the type.
func (d *decoder) cvtInteger(to, from *dataType, saturate bool) {
	if !saturate {
		d.perWarp(typePair{*to, *from}.convertLanes, from)
		return
	}
	_, greatest := to.limits()
	d.perLane(func(a, _, _ uint64) uint64 {
		if from.signed() {
			return to.clamp(int64(from.extend(a)))
		}
		return min(from.extend(a), greatest)
	}, from)
}

// toInteger clamps to the integer's range. A NaN gives zero, or the top bit alone where either side has 64 bits.
func (c *conversion) toInteger(a, _, _ uint64) uint64 {
	least, greatest := c.to.limits()
	switch x := floats.Integral(c.in.value(a), c.out.mode); {
	case math.IsNaN(x):
		return c.to.extend(bit(c.to.bits == 64 || c.from.bits == 64) << (c.to.bits - 1))
	case x <= float64(least):
		return uint64(least)
	case x >= float64(greatest):
		return greatest
	case x < 0:
		return uint64(int64(x))
	default:
		return uint64(x)
	}
}

func (c *conversion) fromInteger(a, _, _ uint64) uint64 {
	negative := a&c.from.sign != 0
	if a = c.from.extend(a); negative {
		a = -a
	}
	return c.out.finish(floats.FromInteger(a, negative))
}

// float converts one element from one format to another.
func (c *conversion) float(a uint64) uint64 {
	x, out := c.in.value(a), &c.out
	if c.integral {
		x = floats.Integral(x, out.mode)
	}
	var result uint64
	if math.IsNaN(x) && !out.saturate {
		result = c.nan(c.in.operand(a))
	} else if result = out.finish(floats.Real{Near: x}); c.finite && result&^out.Sign() == out.Infinity() {
		result--
	}
	return result << (c.to.bits - out.Bits()) // a tf32 lies in the top of its word
}

// nan converts a NaN. To or from a double, it keeps its sign and as much of its payload as fits.
func (c *conversion) nan(a uint64) uint64 {
	in, out := c.in.Format, c.out.Format
	switch {
	case c.out.mode == floats.NearestAway: // to tf32, which a GPU does with integer arithmetic
		return a>>(in.Bits()-out.Bits()) - bit(c.finite)
	case in != floats.Double && out != floats.Double:
		return out.NaN()
	case c.in.flush:
		a = in.NaN()
	}
	payload := a & (in.MinNormal() - 1)
	if in.MinNormal() > out.MinNormal() {
		payload /= in.MinNormal() / out.MinNormal()
	} else {
		payload *= out.MinNormal() / in.MinNormal()
	}
	return out.Sign()*bit(a&in.Sign() != 0) | out.Infinity() | out.MinNormal()>>1 | payload
}

// packedTypes has the types that cvt.pack saturates to.
var packedTypes = map[string]dataType{
	"u16": u16, "s16": s16, "u8": integerType(unsignedClass, 8), "s8": integerType(signedClass, 8),
	"u4": integerType(unsignedClass, 4), "s4": integerType(signedClass, 4),
	"u2": integerType(unsignedClass, 2), "s2": integerType(signedClass, 2),
}

// cvtPack saturates a and b, and shifts them into c from below.
func (d *decoder) cvtPack() {
	t, found := lookUp(d, packedTypes)
	d.require(found && d.flag("sat") && d.flag("s32"))
	types := []*dataType{&s32, &s32}
	if d.flag("b32") {
		types = append(types, &u32)
	}
	d.perLane(func(a, b, c uint64) uint64 {
		return (c<<t.bits|t.clamp(int64(int32(a)))&t.mask)<<t.bits | t.clamp(int64(int32(b)))&t.mask
	}, types...)
}
