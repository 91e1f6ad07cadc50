package scatter_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/cubind/cubind/highlevel/internal/scatter"
	"github.com/cubind/cubind/internal/testenv/seeded"
)

// sound goes through a list byte by byte.
func sound(pieces []scatter.Piece, element int, ends scatter.Ends) bool {
	written := map[int]bool{}
	for _, p := range pieces {
		if min(p.To, p.From, p.Len) < 0 || (p.To+p.Len)*element > ends.DstSize || (p.From+p.Len)*element > ends.SrcSize {
			return false
		}
		for i := range p.Len * element {
			at := int(ends.Dst) + p.To*element + i
			if written[at] {
				return false
			}
			written[at] = true
		}
	}
	for _, p := range pieces {
		for i := range p.Len * element {
			if written[int(ends.Src)+p.From*element+i] {
				return false
			}
		}
	}
	return true
}

func TestAListPassesOnlyIfItIsInRangeAndNothingOverlaps(t *testing.T) {
	passed := 0
	seeded.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)) // rapid's own numbers are so often equal that few lists would pass
		between := func(lo, hi int) int { return lo + random.IntN(hi-lo+1) }
		list := scatter.List{Element: between(1, 3), Paged: between(0, 1) == 0, PageLen: between(1, 3)}
		ends := scatter.Ends{Dst: 1000, Src: uint64(1000 + list.Element*between(-30, 30)), DstSize: list.Element * between(18, 24), SrcSize: list.Element * between(18, 24)}
		for range between(0, 4) {
			p := scatter.Piece{To: between(-1, 20), From: between(-1, 20), Len: between(0, 4)}
			if list.Paged {
				list.To, list.From = append(list.To, p.To%8), append(list.From, p.From%8)
				p = scatter.Piece{To: p.To % 8 * list.PageLen, From: p.From % 8 * list.PageLen, Len: list.PageLen}
			}
			list.Pieces = append(list.Pieces, p)
		}
		err := list.Check(t.Context(), ends)
		require.Equal(t, sound(list.Pieces, list.Element, ends), err == nil, err)
		if err == nil && list.Len() > 1 {
			passed++
		}
	})
	require.Greater(t, passed, 50)
}
