package interval

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/cubind/cubind/internal/testenv/seeded"
)

func TestASetAgreesWithATableOfAddresses(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var set Set[int]
		var owners [48]Entry[int]
		for value := 1; value < 30; value++ {
			start := rapid.Uint64Range(0, 40).Draw(t, "start")
			r := Range{start, start + rapid.Uint64Range(0, 7).Draw(t, "length")}
			var want Entry[int]
			for address := r.Start; address < r.End && want.Value == 0; address++ {
				want = owners[address]
			}
			got, found := set.Overlap(r)
			require.Equal(t, []any{want, want.Value != 0}, []any{got, found})

			next := Entry[int]{r, value}
			if found && rapid.Bool().Draw(t, "remove") {
				set.Remove(Range{got.Start, got.End + 1}) // not an entry
				set.Remove(got.Range)
				r, next = got.Range, Entry[int]{}
			} else if added := set.Add(r, value); added != (!found && r.Start < r.End) {
				t.Fatalf("Add(%v) is %v", r, added)
			} else if !added {
				continue
			}
			for address := r.Start; address < r.End; address++ {
				owners[address] = next
			}
		}
	})
}
