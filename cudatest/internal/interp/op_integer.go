package interp

import (
	"math/bits"
	"strings"
)

func (d *decoder) addSub() {
	subtract := strings.HasPrefix(d.name, "sub")
	saturate, carryOut, t := d.flag("sat"), d.flag("cc"), d.nextType(numberClasses|shortPairClass)
	switch {
	case carryOut || strings.HasSuffix(d.name, "c"):
		d.withCarry(t, carryOut, subtract, func(a, b, _ uint64) (uint64, uint64) { return a, b }, t, t)
	case saturate || t.paired:
		d.require(t.bits <= 32)
		d.perLane(t.elementwise(func(a, b, _ uint64) uint64 {
			if b = t.extend(b); subtract {
				b = -b
			}
			if saturate {
				return t.clamp(int64(t.extend(a) + b))
			}
			return a + b
		}), t, t)
	case subtract:
		d.perWarp(subtractLanes, t, t)
	default:
		d.perWarp(addLanes, t, t)
	}
}

// withCarry emits a sum or a difference of two terms that reads or writes the carry flag.
// An instruction whose name ends in c reads it. A difference is a sum with the second term
// inverted, so after one the flag is set if there was no borrow, as on a GPU.
func (d *decoder) withCarry(t *dataType, carryOut, subtract bool, terms func(a, b, c uint64) (x, y uint64), types ...*dataType) {
	carryIn := strings.HasSuffix(d.name, "c")
	to, from := d.sources(types...)
	d.emit(func(w *warp, lanes mask) {
		out, a, b, c := &w.registers[to], w.read(from[0]), w.read(from[1]), w.read(from[2])
		for i := range lanes.each {
			x, y := terms(a[i], b[i], c[i])
			if subtract {
				y = ^y
			}
			sum, carry := bits.Add64(x&t.mask, y&t.mask, bit(carryIn && w.carry.has(i) || !carryIn && subtract))
			if out[i] = sum; carryOut {
				w.carry = w.carry&^laneBit(i) | mask(carry|sum>>t.bits)<<i
			}
		}
	})
}

// highProduct returns the upper half of the product of two integers of the type.
func (t *dataType) highProduct(a, b uint64) uint64 {
	if t.bits < 64 {
		return t.extend(a) * t.extend(b) >> t.bits
	}
	high, _ := bits.Mul64(a, b)
	if t.signed() {
		high -= a>>63*b + b>>63*a
	}
	return high
}

// multiply decodes mul, mad and madc. For mul, the third operand reads as zero.
func (d *decoder) multiply() {
	half, saturate, carryOut := d.needChoice("lo", "hi", "wide"), d.flag("sat"), d.flag("cc")
	t := d.nextType(numberClasses)
	types := []*dataType{t, t, t}
	if d.name == "mul" {
		types = types[:2]
	}
	switch {
	case carryOut || d.name == "madc":
		d.withCarry(t, carryOut, false, func(a, b, c uint64) (uint64, uint64) {
			if half == "hi" {
				return t.highProduct(a, b), c
			}
			return a * b, c
		}, types...)
	case saturate:
		d.require(half == "hi" && *t == s32)
		d.perLane(func(a, b, c uint64) uint64 { return t.clamp(int64(t.extend(t.highProduct(a, b)) + t.extend(c))) }, types...)
	case half == "hi":
		d.perLane(func(a, b, c uint64) uint64 { return t.highProduct(a, b) + c }, types...)
	case half == "wide":
		d.perWarp(t.wideMultiplyAddLanes, types...)
	default:
		d.perWarp(multiplyAddLanes, types...)
	}
}

func (d *decoder) multiply24() {
	high, saturate, t := d.needChoice("lo", "hi") == "hi", d.flag("sat"), d.nextType(numberClasses)
	factor, types := integerType(t.class, 24), []*dataType{t, t, t}
	if d.name == "mul24" {
		types = types[:2]
	}
	d.perLane(func(a, b, c uint64) uint64 {
		product := factor.extend(a) * factor.extend(b)
		if high {
			product >>= 16
		}
		if saturate {
			return t.clamp(int64(t.extend(product) + t.extend(c)))
		}
		return product + c
	}, types...)
}

// divide decodes div and rem. PTX leaves division by zero open; a GPU gives all ones.
func (d *decoder) divide() {
	t, remainder := d.nextType(numberClasses), d.name == "rem"
	d.perLane(func(a, b, _ uint64) uint64 {
		switch a, b = t.extend(a), t.extend(b); {
		case b == 0:
			return 1<<64 - 1
		case t.signed() && remainder:
			return uint64(int64(a) % int64(b))
		case t.signed():
			return uint64(int64(a) / int64(b))
		case remainder:
			return a % b
		}
		return a / b
	}, t, t)
}

func (d *decoder) absNeg() {
	t, negate := d.nextType(signedClass), d.name == "neg"
	d.perLane(func(a, _, _ uint64) uint64 {
		if negate || a&t.sign != 0 {
			return -a
		}
		return a
	}, t)
}

// extreme returns the lesser of two integers of the type, or the greater.
func (t *dataType) extreme(a, b uint64, greater bool) uint64 {
	if (t.ordinal(b) > t.ordinal(a)) == greater {
		return b
	}
	return a
}

func (d *decoder) minMax() {
	relu, t, greater := d.flag("relu"), d.nextType(numberClasses|shortPairClass), d.name == "max"
	d.perLane(t.elementwise(func(a, b, _ uint64) uint64 {
		if a = t.extreme(a, b, greater); relu && a&t.sign != 0 {
			return 0
		}
		return a
	}), t, t)
}

func (d *decoder) sad() {
	t := d.nextType(numberClasses)
	d.perLane(func(a, b, c uint64) uint64 { return c + t.extreme(a, b, true) - t.extreme(a, b, false) }, t, t, t)
}

// dotProduct decodes dp4a and dp2a, which multiply bytes of b with bytes or halves of a.
func (d *decoder) dotProduct() {
	n, skipped := 4, 0
	if d.name == "dp2a" {
		n, skipped = 2, 16*int(bit(d.needChoice("lo", "hi") == "hi"))
	}
	ta, tb := integerType(d.nextType(numberClasses).class, 32/n), integerType(d.nextType(numberClasses).class, 8)
	d.perLane(func(a, b, sum uint64) uint64 {
		for i := range n {
			sum += ta.extend(a>>(i*ta.bits)) * tb.extend(b>>(skipped+8*i))
		}
		return sum
	}, &u32, &u32, &u32)
}
