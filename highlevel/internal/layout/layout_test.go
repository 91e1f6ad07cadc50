package layout

import (
	"math"
	"math/big"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/cubind/cubind/internal/testenv/seeded"
)

var sizes = rapid.OneOf(rapid.Int(), rapid.IntRange(0, 1<<26), rapid.IntRange(Max-1<<22, Max+1), rapid.Just(math.MaxInt))

func TestBytesNeverOverflows(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		n, elem := sizes.Draw(t, "n"), rapid.IntRange(1, 1<<20).Draw(t, "elem")
		exact := new(big.Int).Mul(big.NewInt(int64(n)), big.NewInt(int64(elem)))
		size, err := Bytes(n, elem)
		require.Equal(t, n >= 0 && exact.Cmp(big.NewInt(Max)) <= 0, err == nil)
		assert.True(t, err != nil || exact.Int64() == int64(size))
	})
}

func TestStripesAreTheLeastThatSuitEveryDevice(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		granularities := rapid.SliceOfN(rapid.SampledFrom([]int{4096, 64 << 10, 2 << 20, 3 << 20, 5 << 12}), 1, 8).Draw(t, "granularities")
		size, count := sizes.Draw(t, "size"), len(granularities)
		granule, err := Granule(granularities)
		require.NoError(t, err)
		stripe, err := Stripe(size, count, granule)
		if err != nil {
			require.True(t, size <= 0 || size > Max-count*granule, err)
			return
		}
		for _, g := range granularities {
			assert.Zero(t, stripe%g)
		}
		assert.True(t, (stripe-granule)*count < size && size <= stripe*count && stripe*count <= Max)
	})
	granule, err := Granule([]int{2 << 20, 3 << 20})
	require.NoError(t, err)
	assert.Equal(t, 6<<20, granule)
}

func TestAnAlignedWindowFitsAtAnyBase(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		size, base := sizes.Draw(t, "size"), rapid.Uint64Range(0, math.MaxUint64-2*Max).Draw(t, "base")
		align := rapid.OneOf(rapid.Int(), rapid.Map(rapid.IntRange(0, 30), func(n int) int { return 1 << n })).Draw(t, "align")
		window, total, err := Padded(size, align)
		if err != nil {
			require.True(t, CheckAlign(align) != nil || size < 0 || size > Max-2*align, err)
			return
		}
		start := AlignUp(base, align)
		assert.True(t, start%uint64(align) == 0 && window%align == 0 && size <= window && window < size+align)
		assert.True(t, base <= start && start+uint64(window) <= base+uint64(total))
	})
}
