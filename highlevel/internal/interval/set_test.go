package interval

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func bitsOf(ranges []Range) (bits uint64) {
	for _, r := range ranges {
		bits |= 1<<r.End - 1<<r.Start
	}
	return bits
}

func TestSetsAgreeWithBitmaps(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func() (Set, uint64) {
		ranges := make([]Range, random.IntN(8))
		for i := range ranges {
			start := random.Uint64N(56)
			ranges[i] = Range{start, start + random.Uint64N(8)}
		}
		bits := bitsOf(ranges)
		return NewSet(ranges), bits
	}
	for range 5000 {
		a, aBits := draw()
		b, bBits := draw()
		require.Equal(t, aBits, bitsOf(a))
		require.Equal(t, aBits&bBits != 0, a.Overlaps(b))
		rest := a.Minus(b)
		require.Equal(t, aBits&^bBits, bitsOf(rest))
		require.Equal(t, rest, NewSet(append([]Range(nil), rest...)), "the result is not a set")
	}
}
