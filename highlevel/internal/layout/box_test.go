package layout_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/cubind/cubind/highlevel/internal/layout"
	"github.com/cubind/cubind/internal/testenv/seeded"
)

// twoBoxes draws boxes of one size, whose pitches are often as small as they can be.
func twoBoxes(t *rapid.T) (a, b layout.Box) {
	small := rapid.IntRange(0, 4)
	size := layout.Box{Width: small.Draw(t, "width"), Height: small.Draw(t, "height"), Depth: small.Draw(t, "depth")}
	spread := func() layout.Box {
		box := size
		box.Pitch = box.Width + small.Draw(t, "between rows")
		box.PlanePitch = max(0, (box.Height-1)*box.Pitch+box.Width) + small.Draw(t, "between planes")
		require.NoError(t, box.Check(box.Span()))
		if box.Span() > 0 {
			require.Error(t, box.Check(box.Span()-1))
		}
		return box.InBytes(1)
	}
	return spread(), spread()
}

func bytesOf(b layout.Box, offset int) (list []int) {
	for i := range b.Width * b.Height * b.Depth {
		list = append(list, offset+i%b.Width+i/b.Width%b.Height*b.Pitch+i/b.Width/b.Height*b.PlanePitch)
	}
	return list
}

func TestCallsCopyEachByteOnceWithinTheDriversRules(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		to, from := twoBoxes(t)
		limit, want, got := rapid.IntRange(1, 40).Draw(t, "limit"), map[int]int{}, map[int]int{}
		for i, at := range bytesOf(to, 0) {
			want[at] = bytesOf(from, 0)[i]
		}
		for call := range layout.Calls(to, from, limit) {
			for i, at := range bytesOf(call.To, call.ToOffset) {
				require.NotContains(t, got, at)
				got[at] = bytesOf(call.From, call.FromOffset)[i]
			}
			for _, b := range []layout.Box{call.To, call.From} {
				require.True(t, b.Span() == 0 || b.Height*b.Depth == 1 || b.Pitch <= limit && (b.Depth == 1 || b.PlanePitch%b.Pitch == 0), "%+v", b)
			}
		}
		require.Equal(t, want, got)
		require.Equal(t, bytesOf(to, 0), bytesOf(to.Merged(), 0))
	})
}

func TestBoxesOverlapOnlyIfTheyShareAByte(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		a, b := twoBoxes(t)
		offset := rapid.IntRange(-30, 30).Draw(t, "offset")
		shared := slices.ContainsFunc(bytesOf(a, 0), func(at int) bool { return slices.Contains(bytesOf(b, offset), at) })
		require.Equal(t, shared, a.Overlaps(b, offset))
	})
}
