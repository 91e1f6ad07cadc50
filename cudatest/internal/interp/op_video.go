package interp

import (
	"cmp"
	"strings"

	"github.com/cubind/cubind/cudatest/internal/ptx"
)

// The video instructions work on bytes and halves of registers, which a suffix on an operand selects.

var videoOperations = map[string]func(a, b int64) int64{
	"vadd":     func(a, b int64) int64 { return a + b },
	"vsub":     func(a, b int64) int64 { return a - b },
	"vabsdiff": func(a, b int64) int64 { return max(a-b, b-a) },
	"vmin":     func(a, b int64) int64 { return min(a, b) },
	"vmax":     func(a, b int64) int64 { return max(a, b) },
	"vavrg":    func(a, b int64) int64 { return (a + b + int64(bit(a+b >= 0))) >> 1 },
}

// videoOperation returns an instruction's operation, and the classes of its result and inputs.
func (d *decoder) videoOperation(name string) (operation func(a, b int64) int64, classes [3]class) {
	classes[0], operation = unsignedClass, videoOperations[name]
	if name != "vset" {
		classes[0] = d.nextType(numberClasses).class
	}
	classes[1], classes[2] = d.nextType(numberClasses).class, d.nextType(numberClasses).class
	switch name {
	case "vset":
		holds := relations[d.needChoice("eq", "ne", "lt", "le", "gt", "ge")]
		operation = func(a, b int64) int64 { return int64(bit(holds&outcomeOf(cmp.Compare(a, b)) != 0)) }
	case "vshl":
		limit := d.bitCount()
		operation = func(a, b int64) int64 { return a << limit(uint64(b)) }
	case "vshr":
		limit := d.bitCount()
		operation = func(a, b int64) int64 { return a >> limit(uint64(b)) }
	}
	return operation, classes
}

// part is a byte, a half or the whole of a register.
type part struct {
	dataType
	shift int
}

func (p *part) of(x uint64) int64 { return int64(p.extend(x >> p.shift)) }

// into returns x with the part replaced by value.
func (p *part) into(x, value uint64) uint64 { return x&^(p.mask<<p.shift) | value&p.mask<<p.shift }

// parts reads an operand's suffix, such as .b2 or .h10, from its last digit to its first.
// It takes the suffix off the operand.
func (d *decoder) parts(o *ptx.Operand, c class, otherwise string) (list []part) {
	suffix := cmp.Or(o.Suffix, otherwise)
	if o.Suffix = ""; suffix == "" {
		return []part{{dataType: integerType(c, 32)}}
	}
	width := map[string]int{".b": 8, ".h": 16}[strings.TrimRight(suffix, "01234567")]
	if width == 0 || len(suffix) == 2 {
		d.mismatch()
	}
	for i := len(suffix) - 1; i >= 2; i-- {
		list = append(list, part{integerType(c, width), width * int(suffix[i]-'0')})
	}
	return list
}

// videoOperands reads d, a, b and perhaps c, with the parts of the first three.
func (d *decoder) videoOperands(classes [3]class, defaults [3]string) (to register, from [3]source, parts [3][]part) {
	operands := append([]ptx.Operand(nil), d.operands(4, 3)...)
	for i := range parts {
		parts[i] = d.parts(&operands[i], classes[i], defaults[i])
	}
	from[2].fixed = d.constant(0)
	copy(from[:], d.sourceList(operands[1:], &u32))
	return d.register(operands[0]), from, parts
}

// video decodes an operation on one part of a and of b. The result may then be combined with c, or merged into it.
//
// Recent GPUs emulate these instructions, and in some corners depart from PTX's description. This follows Hopper.
func (d *decoder) video() {
	operation, classes := d.videoOperation(d.name)
	saturate, second := d.flag("sat"), d.choice("add", "min", "max")
	to, from, parts := d.videoOperands(classes, [3]string{})
	result, whole, shifts := &parts[0][0], integerType(classes[0], 32), d.name == "vshl"
	if d.name == "vset" {
		whole = integerType(classes[1], 32)
	}
	_, greatest := result.limits()
	intermediate, wide := integerType(signedClass, 34), integerType(whole.class, 64)
	d.emitPerLane(to, from, func(a, b, c uint64) uint64 {
		value := intermediate.extend(uint64(operation(parts[1][0].of(a), parts[2][0].of(b))))
		switch {
		case !saturate:
		case result.bits < 32:
			value = min(value, greatest)
		case result.signed() || shifts || int64(value) < 0:
			value = result.clamp(int64(value))
		}
		switch {
		case second == "add":
			return value + c
		case second != "":
			return wide.extreme(value, whole.extend(c), second == "max")
		case result.bits == 16: // a half is not moved to its place
			return result.into(c, value>>result.shift)
		}
		return result.into(c, value)
	})
}

// vmad is a * b + c on parts, with optional negations, a scale and saturation.
func (d *decoder) vmad() {
	_, classes := d.videoOperation(d.name)
	plusOne, saturate := bit(d.flag("po")), d.flag("sat")
	scale := map[string]int{"shr7": 7, "shr15": 15}[d.choice("shr7", "shr15")]
	operands := d.operands(4)
	negateProduct, negateC := operands[1].Minus != operands[2].Minus, operands[3].Minus
	to, from, parts := d.videoOperands(classes, [3]string{})
	result := &u32
	if classes[1] == signedClass || classes[2] == signedClass || negateProduct || negateC {
		result = &s32
	}
	d.emitPerLane(to, from, func(a, b, c uint64) uint64 {
		product, addend := uint64(parts[1][0].of(a)*parts[2][0].of(b)), s32.extend(c)
		if negateProduct {
			product = -product
		}
		if negateC {
			addend = -addend
		}
		switch sum := product + addend + plusOne; {
		case !saturate:
			return sum >> scale
		case result.signed():
			return result.clamp(int64(sum) >> scale)
		default:
			return result.clamp(int64(sum >> scale))
		}
	})
}

// simd decodes an operation on two halves or four bytes at once, picked from a and b together.
// The results that the destination's suffix names are added to c, or merged into it.
func (d *decoder) simd() {
	name, defaults := strings.TrimSuffix(d.name, "4"), [3]string{".b3210", ".b3210", ".b7654"}
	if name == d.name {
		name, defaults = strings.TrimSuffix(d.name, "2"), [3]string{".h10", ".h10", ".h32"}
	}
	operation, classes := d.videoOperation(name)
	saturate, accumulate := d.flag("sat"), d.flag("add")
	to, from, parts := d.videoOperands(classes, defaults)
	for _, result := range parts[0] {
		if n := 32 / result.bits; result.shift >= 32 || len(parts[1]) != n || len(parts[2]) != n {
			d.mismatch()
		}
	}
	d.emitPerLane(to, from, func(a, b, c uint64) uint64 {
		both := b<<32 | a&u32.mask
		for _, result := range parts[0] {
			i := result.shift / result.bits
			value := operation(parts[1][i].of(both), parts[2][i].of(both))
			if saturate {
				value = int64(result.clamp(value))
			}
			if accumulate {
				c += uint64(value)
			} else {
				c = result.into(c, uint64(value))
			}
		}
		return c
	})
}
