package staging_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/highlevel/internal/staging"
)

const mib = 1 << 20

func chunks(p staging.Plan) (sizes []int) {
	for offset := 0; p.Chunk(offset) > 0; offset += p.Chunk(offset) {
		sizes = append(sizes, p.Chunk(offset))
	}
	return sizes
}

func TestChunksFitASlotAndCoverTheTransfer(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		p := staging.Plan{Size: 1 + random.IntN(1<<random.IntN(29)), Up: random.IntN(2) == 0, Cores: 1 + random.IntN(200)}
		total := 0
		for _, size := range chunks(p) {
			require.Zero(t, total%staging.Align, "%+v", p)
			require.LessOrEqual(t, size, staging.MaxChunk, "%+v", p)
			total += size
		}
		require.Equal(t, p.Size, total, "%+v", p)
		require.True(t, 1 <= p.Workers() && p.Workers() <= p.Cores, "%+v", p)
	}
}

func TestChunksAreSmallWhereTheLinkWouldWait(t *testing.T) {
	up, down := chunks(staging.Plan{Size: 64 * mib, Up: true}), chunks(staging.Plan{Size: 64 * mib})
	assert.Equal(t, []int{mib, 2 * mib}, []int{up[0], up[len(up)-2]})
	assert.Equal(t, []int{2 * mib, mib}, []int{down[0], down[len(down)-2]})
}

func TestOnlyALongUploadOnALargeHostUsesTheCaches(t *testing.T) {
	for name, c := range map[string]struct{ size, cores, cache, want int }{
		"all but each worker's last chunk": {1024, 16, 300, 1000},
		"short":                            {128, 16, 300, 0},
		"few cores":                        {1024, 8, 300, 0},
		"a small cache":                    {1024, 16, 105, 0},
		"an unknown cache":                 {1024, 16, 0, 0},
	} {
		assert.Equal(t, c.want*mib, staging.Plan{Size: c.size * mib, Up: true, Cores: c.cores}.Cached(c.cache*mib), name)
	}
}
