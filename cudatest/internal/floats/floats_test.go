package floats

import (
	"math"
	"math/big"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/cubind/cubind/internal/testenv/seeded"
)

func TestEveryValueRoundsToItself(t *testing.T) {
	for _, f := range []Format{Half, BFloat16, E5M2, E4M3} {
		for x := range 2 * f.Sign() {
			want := x
			if f.IsNaN(x) {
				want = f.NaN()
			}
			for mode := range NearestAway + 1 {
				if got := f.Round(Real{Near: f.Value(x)}, mode); got != want {
					t.Fatalf("%v in mode %d: %#x became %#x", f, mode, x, got)
				}
			}
		}
	}
}

func TestTheEndsOfARange(t *testing.T) {
	// Each row has the results for NearestEven, TowardZero, Down, Up and NearestAway.
	for x, want := range map[Real][5]uint64{
		{65520, 0}:   {0x7c00, 0x7bff, 0x7bff, 0x7c00, 0x7c00},
		{65520, -1}:  {0x7bff, 0x7bff, 0x7bff, 0x7c00, 0x7bff},
		{-1e300, 0}:  {0xfc00, 0xfbff, 0xfc00, 0xfbff, 0xfc00},
		{0x1p-25, 0}: {0, 0, 0, 1, 1},
		{0x1p-25, 1}: {1, 0, 0, 1, 1},
		{-1e-300, 0}: {0x8000, 0x8000, 0x8001, 0x8000, 0x8000},
		{1, -1}:      {0x3c00, 0x3bff, 0x3bff, 0x3c00, 0x3c00},
	} {
		for mode := range NearestAway + 1 {
			assert.Equal(t, want[mode], Half.Round(x, mode), "%v in mode %d", x, mode)
		}
	}
}

func TestArithmeticRoundsAsExactArithmeticDoes(t *testing.T) {
	bigModes := [...]big.RoundingMode{big.ToNearestEven, big.ToZero, big.ToNegativeInf, big.ToPositiveInf}
	seeded.Check(t, func(t *rapid.T) {
		f, mode := rapid.SampledFrom([]Format{Double, Single, BFloat16}).Draw(t, "format"), Mode(rapid.IntRange(0, 3).Draw(t, "mode"))
		draw := func(name string) float64 {
			x := math.Ldexp(1+float64(rapid.Uint64().Draw(t, name)>>12)*0x1p-52, rapid.IntRange(-30, 30).Draw(t, "exponent"))
			return f.Value(f.Round(Real{Near: x}, NearestEven)) * rapid.SampledFrom([]float64{1, -1}).Draw(t, "sign")
		}
		a, b, c := draw("a"), draw("b"), draw("c")
		exact := func() *big.Float { return new(big.Float).SetPrec(400) }
		x, y := big.NewFloat(a), big.NewFloat(b)
		for name, pair := range map[string]struct {
			got  Real
			want *big.Float
		}{
			"add": {f.Add(a, b, mode), exact().Add(x, y)},
			"mul": {f.Mul(a, b, mode), exact().Mul(x, y)},
			"div": {f.Div(a, b, mode), exact().Quo(x, y)},
			"fma": {f.FMA(a, b, c, mode), exact().Add(exact().Mul(x, y), big.NewFloat(c))},
		} {
			want, _ := pair.want.SetMode(bigModes[mode]).SetPrec(uint(f.fractionBits) + 1).Float64()
			if got := f.Value(f.Round(pair.got, mode)); got != want {
				t.Fatalf("%s gives %x, want %x", name, got, want)
			}
		}
	})
}
