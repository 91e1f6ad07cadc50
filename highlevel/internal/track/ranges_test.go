package track

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/highlevel/internal/interval"
)

func TestTheIndexOfRangesAgreesWithAMap(t *testing.T) {
	random, queues := rand.New(rand.NewPCG(3, 4)), make([]Queue, 40)
	for i := range queues {
		queues[i].attach(new(GPU), nil)
	}
	for _, places := range []uint64{3, 5000} { // with few, most entries start at the same place
		var index rangeUses
		model := map[rangeKey]uint64{}
		draw := func() rangeKey {
			start := random.Uint64N(places)
			r := interval.Range{Start: start, End: start + 1 + random.Uint64N(1<<random.IntN(8))}
			return rangeKey{r, &queues[random.IntN(len(queues))].user, mode(random.IntN(int(modes)))}
		}
		for step := range 12000 {
			key := draw()
			model[key] = key.user.queue.batch.Add(1)
			index.note(key, model[key])
			if step%40 > 0 {
				continue
			}
			for _, gone := range slices.Collect(maps.Keys(model))[:min(len(model), 10)] {
				index.remove(gone)
				delete(model, gone)
			}
			key = draw()
			key.user.queue.finished.Store(key.user.queue.batch.Load())
			skip := func(u *user, batch uint64) bool { return batch <= u.queue.finished.Load() || u.serial%7 == 0 }
			want, got := map[rangeKey]uint64{}, map[rangeKey]uint64{}
			for k, batch := range model {
				if k.Overlaps(key.Range) && k.mode.conflictsWith(key.mode) && !skip(k.user, batch) {
					want[k] = batch
				}
			}
			index.conflicts(key.Range, key.mode, skip, func(e *rangeUse, m mode) { got[rangeKey{e.Range, e.user, m}] = e.batch })
			require.True(t, maps.Equal(want, got), "step %d found %d entries, and not %d", step, len(got), len(want))
		}
	}
}
