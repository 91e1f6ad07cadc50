package cubind_test

import (
	"fmt"
	"math"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind"
)

type number16 interface {
	Bits() uint16
	Float32() float32
	String() string
}

// checkEveryNumber tries each number of a format, the tie above it, and the float64 values on either side of that tie.
func checkEveryNumber[N number16](t *testing.T, fractionBits int, fromBits func(uint16) N, round func(float64) N) {
	infinity, bias := uint16(0x8000-1<<fractionBits), 1<<(14-fractionBits)-1
	// For infinity's bits this gives the power of two at which rounding overflows.
	valueOf := func(bits uint16) float64 {
		exponent, fraction := int(bits>>fractionBits), int(bits)%(1<<fractionBits)
		if exponent == 0 {
			return math.Ldexp(float64(fraction), 1-bias-fractionBits)
		}
		return math.Ldexp(float64(fraction+1<<fractionBits), exponent-bias-fractionBits)
	}
	rounds := func(x float64, want uint16) {
		if round(x).Bits() != want || round(-x).Bits() != want|0x8000 {
			t.Fatalf("±%v gives %#x and %#x, want %#x", x, round(x).Bits(), round(-x).Bits(), want)
		}
	}
	for bits := range infinity {
		value, tie := valueOf(bits), (valueOf(bits)+valueOf(bits+1))/2
		require.Equal(t, []float32{float32(value), -float32(value)}, []float32{fromBits(bits).Float32(), fromBits(bits | 0x8000).Float32()})
		rounds(value, bits)
		rounds(math.Nextafter(tie, 0), bits)
		rounds(tie, bits+bits%2)
		rounds(math.Nextafter(tie, math.Inf(1)), bits+1)
		printed, err := strconv.ParseFloat(fromBits(bits).String(), 64)
		require.NoError(t, err)
		rounds(printed, bits)
	}
	rounds(math.SmallestNonzeroFloat64, 0)
	rounds(math.MaxFloat64, infinity)
	rounds(math.Inf(1), infinity)
	for bits, want := range map[uint16]string{infinity: "+Inf", infinity | 0x8000: "-Inf", infinity + 1: "NaN", round(math.NaN()).Bits(): "NaN", 0x8000: "-0"} {
		assert.Equal(t, want, fromBits(bits).String())
	}
}

func TestEvery16BitNumberIsRoundedToCorrectly(t *testing.T) {
	checkEveryNumber(t, 10, cubind.Float16FromBits, cubind.NewFloat16[float64])
	checkEveryNumber(t, 7, cubind.BFloat16FromBits, cubind.NewBFloat16[float64])
}

func ExampleNewFloat16() {
	x := cubind.NewFloat16(0.1)
	fmt.Println(x, x.Float32(), cubind.NewFloat16(70000.0), cubind.NewBFloat16(70000.0).Float32())
	// Output: 0.1 0.099975586 +Inf 70144
}
