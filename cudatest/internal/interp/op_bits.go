package interp

import (
	"math/bits"

	"github.com/cubind/cubind/cudatest/internal/ptx"
)

// combiners has the operations on predicates.
var combiners = map[string]func(a, b mask) mask{
	"and": func(a, b mask) mask { return a & b },
	"or":  func(a, b mask) mask { return a | b },
	"xor": func(a, b mask) mask { return a ^ b },
}

func (d *decoder) logic() {
	t := d.nextType(integerClasses | predicateClass)
	switch {
	case t.is(predicateClass) && d.name == "not":
		d.movePredicate(allLanes)
	case t.is(predicateClass):
		operands, combine := d.operands(3), combiners[d.name]
		to, a, b := d.predicateTarget(operands[0]), d.predicateOf(operands[1]), d.predicateOf(operands[2])
		d.emit(func(w *warp, lanes mask) { w.setPredicate(to, lanes, combine(w.test(a), w.test(b))) })
	case d.name == "not":
		d.perLane(func(a, _, _ uint64) uint64 { return ^a }, t)
	case d.name == "and":
		d.perWarp(andLanes, t, t)
	case d.name == "or":
		d.perWarp(orLanes, t, t)
	default:
		d.perWarp(xorLanes, t, t)
	}
}

func (d *decoder) cnot() {
	t := d.nextType(integerClasses)
	d.perLane(func(a, _, _ uint64) uint64 { return bit(a&t.mask == 0) }, t)
}

// lop3 applies a truth table to each bit of three operands. With .and or .or it
// also sets a predicate, from whether the result is zero.
func (d *decoder) lop3() {
	combine, setsPredicate := lookUp(d, combiners)
	t := d.nextType(bitsClass)
	operands := d.operands(5 + int(bit(setsPredicate)))
	result, flag := split(operands[0])
	to, table := d.register(result), d.immediate(operands[4])
	from := [3]source{d.source(operands[1], t), d.source(operands[2], t), d.source(operands[3], t)}
	d.emitPerLane(to, from, func(a, b, c uint64) (out uint64) {
		for row := range uint64(8) {
			// x ^ (bit - 1) is x where the row wants a one, and its inverse where it wants a zero.
			out |= -(table >> row & 1) & (a ^ (row>>2 - 1)) & (b ^ (row>>1&1 - 1)) & (c ^ (row&1 - 1))
		}
		return out
	})
	if setsPredicate {
		p, q := d.predicateTarget(flag), d.predicateOf(operands[5])
		d.emit(func(w *warp, lanes mask) {
			var nonzero mask
			for i, x := range &w.registers[to] {
				nonzero |= mask(bit(uint32(x) != 0)) << i
			}
			w.setPredicate(p, lanes, combine(nonzero, w.test(q)))
		})
	}
}

// shift relies on Go's shifts, which like PTX's drop every bit when the count is too large.
func (d *decoder) shift() {
	t := d.nextType(integerClasses)
	switch {
	case d.name == "shl":
		d.perWarp(shiftLeftLanes, t, &u32)
	case t.signed():
		d.perWarp(t.signedShiftRightLanes, t, &u32)
	default:
		d.perWarp(t.shiftRightLanes, t, &u32)
	}
}

// bitCount returns how an instruction's .clamp or .wrap limits a number of bits to 32.
func (d *decoder) bitCount() func(n uint64) uint64 {
	if d.needChoice("clamp", "wrap") == "wrap" {
		return func(n uint64) uint64 { return n & 31 }
	}
	return func(n uint64) uint64 { return min(n&u32.mask, 32) }
}

func (d *decoder) funnelShift() {
	left, limit, t := d.needChoice("l", "r") == "l", d.bitCount(), d.nextType(bitsClass)
	d.perLane(func(low, high, n uint64) uint64 {
		if left {
			return (high<<32 | low&t.mask) << limit(n) >> 32
		}
		return (high<<32 | low&t.mask) >> limit(n)
	}, t, t, t)
}

// countBits decodes popc, clz and brev.
func (d *decoder) countBits() {
	t := d.nextType(bitsClass)
	d.perLane(map[string]laneFunc{
		"popc": func(a, _, _ uint64) uint64 { return uint64(bits.OnesCount64(a & t.mask)) },
		"clz":  func(a, _, _ uint64) uint64 { return uint64(t.bits - bits.Len64(a&t.mask)) },
		"brev": func(a, _, _ uint64) uint64 { return bits.Reverse64(a) >> (64 - t.bits) },
	}[d.name], t)
}

const noBit = 0xffffffff

// bfind finds the highest bit that is not a sign bit.
func (d *decoder) bfind() {
	fromTop, t := d.flag("shiftamt"), d.nextType(numberClasses)
	d.perLane(func(a, _, _ uint64) uint64 {
		if a&t.sign != 0 {
			a = ^a
		}
		switch length := bits.Len64(a & t.mask); {
		case length == 0:
			return noBit
		case fromTop:
			return uint64(t.bits - length)
		default:
			return uint64(length - 1)
		}
	}, t)
}

// fns finds the nth set bit from a base: upward if n is positive, and downward if it is negative.
func (d *decoder) fns() {
	t := d.nextType(bitsClass)
	d.perLane(func(set, base, offset uint64) uint64 {
		at, n, step := uint32(base), int64(int32(offset)), uint32(1)
		switch {
		case n == 0 && at < 32 && set>>at&1 != 0:
			return base
		case n < 0:
			n, step = -n, -step
		}
		for ; n > 0 && at < 32; at += step {
			if n -= int64(set >> at & 1); n == 0 {
				return uint64(at)
			}
		}
		return noBit
	}, t, t, t)
}

// field returns the start and the length of a bit field, cut off at the type's end.
func (t *dataType) field(start, length uint64) (uint64, uint64) {
	if t.bits == 32 {
		start, length = start&0xff, length&0xff
	}
	start = min(start&u32.mask, uint64(t.bits))
	return start, min(length&u32.mask, uint64(t.bits)-start)
}

func (d *decoder) bfe() {
	t := d.nextType(numberClasses)
	d.perLane(func(a, b, c uint64) uint64 {
		start, length := t.field(b, c)
		_, asked := t.field(0, c)
		value := a >> start & (1<<length - 1)
		if t.signed() && asked != 0 && a>>(start+length-1)&1 != 0 {
			value |= ^uint64(0) << length
		}
		return value
	}, t, &u32, &u32)
}

func (d *decoder) bfi() {
	t := d.nextType(bitsClass)
	operands := d.operands(5)
	to, from := d.register(operands[0]), d.sourceList(operands[1:], t)
	d.emit(func(w *warp, lanes mask) {
		for i := range lanes.each {
			start, length := t.field(w.read(from[2])[i], w.read(from[3])[i])
			field := (uint64(1)<<length - 1) << start
			w.registers[to][i] = w.read(from[0])[i]<<start&field | w.read(from[1])[i]&^field
		}
	})
}

func (d *decoder) sourceList(operands []ptx.Operand, t *dataType) (list []source) {
	for _, o := range operands {
		list = append(list, d.source(o, t))
	}
	return list
}

func (d *decoder) szext() {
	limit, t := d.bitCount(), d.nextType(numberClasses)
	d.perLane(func(a, n, _ uint64) uint64 {
		if n = limit(n); n == 0 {
			return 0
		}
		narrow := integerType(t.class, int(n))
		return narrow.extend(a)
	}, t, &u32)
}

func (d *decoder) bmsk() {
	limit, t := d.bitCount(), d.nextType(bitsClass)
	d.perLane(func(start, length, _ uint64) uint64 { return (1<<limit(length) - 1) << limit(start) }, t, t)
}

// permutations has, for each mode of prmt, the selector that the low two bits of c stand for.
var permutations = map[string]*[4]uint64{
	"f4e": {0x3210, 0x4321, 0x5432, 0x6543}, "b4e": {0x5670, 0x6701, 0x7012, 0x0123},
	"rc8": {0x0000, 0x1111, 0x2222, 0x3333}, "rc16": {0x1010, 0x3232, 0x1010, 0x3232},
	"ecl": {0x3210, 0x3211, 0x3222, 0x3333}, "ecr": {0x0000, 0x1110, 0x2210, 0x3210},
}

// prmt picks four of the eight bytes of a and b. A selector with its top bit set takes the byte's sign.
func (d *decoder) prmt() {
	mode, _ := lookUp(d, permutations)
	t := d.nextType(bitsClass)
	d.perLane(func(a, b, selectors uint64) (out uint64) {
		if mode != nil {
			selectors = mode[selectors&3]
		}
		for i := range 4 {
			selector := selectors >> (4 * i)
			picked := byte((b<<32 | a&t.mask) >> (8 * (selector & 7)))
			if selector&8 != 0 {
				picked = byte(int8(picked) >> 7)
			}
			out |= uint64(picked) << (8 * i)
		}
		return out
	}, t, t, t)
}
