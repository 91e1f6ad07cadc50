package interp

import (
	"math/bits"

	"github.com/cubind/cubind/cudatest/internal/floats"
)

const warpSize = 32

// vec is a register of every lane in a warp. A value that is narrower than 64 bits
// lies in the low bits. The bits above it mean nothing, so whatever reads a register
// must extend or truncate it.
type vec [warpSize]uint64

//go:norace
func (v *vec) fill(x uint64) {
	for i := range v {
		v[i] = x
	}
}

// mask has a bit for each lane of a warp.
type mask uint32

const allLanes = ^mask(0)

func laneBit(lane int) mask { return 1 << (lane & 31) }

func (m mask) has(lane int) bool { return m&laneBit(lane) != 0 }
func (m mask) first() int        { return bits.TrailingZeros32(uint32(m)) & 31 }
func (m mask) count() int        { return bits.OnesCount32(uint32(m)) }

// each yields the lanes in the mask, from the lowest.
func (m mask) each(yield func(int) bool) {
	for m != 0 && yield(m.first()) {
		m &= m - 1
	}
}

// class is a set of types.
type class uint16

const (
	predicateClass class = 1 << iota
	bitsClass
	unsignedClass
	signedClass
	floatClass     // f32 and f64
	halfClass      // f16 and bf16, alone and in pairs
	shortPairClass // u16x2 and s16x2
	storageClass   // the floats that only cvt handles: tf32, and pairs of 8-bit ones

	numberClasses  = unsignedClass | signedClass
	integerClasses = bitsClass | numberClasses
	floatClasses   = floatClass | halfClass
	valueClasses   = integerClasses | floatClasses
)

// dataType is one of PTX's types.
type dataType struct {
	class  class
	bits   int // of one element
	paired bool
	format floats.Format
	mask   uint64 // the bits of one element
	sign   uint64 // the sign bit of a signed integer; otherwise 0
}

func integerType(c class, width int) dataType {
	t := dataType{class: c, bits: width, mask: 1<<width - 1}
	if c == signedClass {
		t.sign = 1 << (width - 1)
	}
	return t
}

func floatType(c class, format floats.Format, width int) dataType {
	return dataType{class: c, bits: width, format: format, mask: 1<<width - 1}
}

func pairOf(c class, t dataType) dataType {
	t.class, t.paired = c, true
	return t
}

var (
	u16, s16 = integerType(unsignedClass, 16), integerType(signedClass, 16)
	u32, s32 = integerType(unsignedClass, 32), integerType(signedClass, 32)
	u64      = integerType(unsignedClass, 64)
	f32, f64 = floatType(floatClass, floats.Single, 32), floatType(floatClass, floats.Double, 64)
	f16      = floatType(halfClass, floats.Half, 16)
	bf16     = floatType(halfClass, floats.BFloat16, 16)
)

var dataTypes = map[string]dataType{
	"pred": {class: predicateClass},
	"b8":   integerType(bitsClass, 8), "u8": integerType(unsignedClass, 8), "s8": integerType(signedClass, 8),
	"b16": integerType(bitsClass, 16), "u16": u16, "s16": s16,
	"b32": integerType(bitsClass, 32), "u32": u32, "s32": s32,
	"b64": integerType(bitsClass, 64), "u64": u64, "s64": integerType(signedClass, 64),
	"u16x2": pairOf(shortPairClass, u16), "s16x2": pairOf(shortPairClass, s16),
	"f32": f32, "f64": f64,
	"f16": f16, "f16x2": pairOf(halfClass, f16), "bf16": bf16, "bf16x2": pairOf(halfClass, bf16),
	"tf32":   floatType(storageClass, floats.TF32, 32),
	"e4m3x2": pairOf(storageClass, floatType(storageClass, floats.E4M3, 8)),
	"e5m2x2": pairOf(storageClass, floatType(storageClass, floats.E5M2, 8)),
}

func (t *dataType) is(c class) bool { return t.class&c != 0 }
func (t *dataType) signed() bool    { return t.sign != 0 }

// size returns the bytes of a whole value.
func (t *dataType) size() int {
	if t.paired {
		return t.bits / 4
	}
	return t.bits / 8
}

// extend widens an integer of the type to 64 bits, with its sign if it has one.
func (t *dataType) extend(x uint64) uint64 { return (x&t.mask ^ t.sign) - t.sign }

// ordinal maps an integer of the type to one that compares in the same way without a sign.
func (t *dataType) ordinal(x uint64) uint64 { return x&t.mask ^ t.sign }

// limits returns the least and the greatest integer of the type, extended.
func (t *dataType) limits() (least int64, greatest uint64) { return -int64(t.sign), t.mask ^ t.sign }

// clamp returns the integer of the type that is nearest to x.
func (t *dataType) clamp(x int64) uint64 {
	least, greatest := t.limits()
	if x < 0 {
		return uint64(max(x, least))
	}
	return min(uint64(x), greatest)
}

// laneFunc computes one lane's result from up to three operands.
type laneFunc func(a, b, c uint64) uint64

// elementwise applies f to each half of a paired type. For other types it returns f.
func (t *dataType) elementwise(f laneFunc) laneFunc {
	if !t.paired {
		return f
	}
	return func(a, b, c uint64) uint64 { return f(a, b, c)&0xffff | f(a>>16, b>>16, c>>16)<<16 }
}

func bit(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

func alignUp(n, unit int) int { return (n + unit - 1) / unit * unit }
