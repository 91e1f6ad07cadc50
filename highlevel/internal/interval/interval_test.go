package interval

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/cubind/cubind/internal/testenv/seeded"
)

func TestATreeAgreesWithAList(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var tree Tree[int]
		var list []*Entry[int]
		for value := range 30 {
			start := rapid.Uint64Range(0, 40).Draw(t, "start")
			r := Range{start, start + rapid.Uint64Range(0, 12).Draw(t, "length")}
			var want, got []int
			for _, e := range list {
				if e.Start < r.End && r.Start < e.End && e.Start < e.End && r.Start < r.End {
					want = append(want, e.Value)
				}
			}
			var last uint64
			for e := range tree.Overlapping(r) {
				require.GreaterOrEqual(t, e.Start, last)
				got, last = append(got, e.Value), e.Start
			}
			require.ElementsMatch(t, want, got)

			if len(list) > 0 && rapid.IntRange(0, 2).Draw(t, "remove") == 0 {
				i := rapid.IntRange(0, len(list)-1).Draw(t, "which")
				tree.Remove(list[i])
				tree.Remove(list[i]) // it is no longer there
				list = slices.Delete(list, i, i+1)
			} else {
				list = append(list, &Entry[int]{Range: r, Value: value})
				tree.Add(list[len(list)-1])
			}
		}
	})
}

func (e *Entry[V]) height() int {
	if e == nil {
		return 0
	}
	return 1 + max(e.left.height(), e.right.height())
}

func TestATreeStaysShallow(t *testing.T) {
	for name, step := range map[string]uint64{"rising ranges": 1, "one range": 0} {
		var tree Tree[int]
		for i := range uint64(20_000) {
			tree.Add(&Entry[int]{Range: Range{i * step, i*step + 1}})
		}
		assert.Less(t, tree.root.height(), 80, name)
	}
}
