//go:build linux && (amd64 || arm64)

package sim

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/cubind/cubind/internal/testenv/seeded"
)

// drawSet returns a set that is not empty, and its bytes.
func drawSet(t *rapid.T) (set byteSet, bytes map[uint64]bool) {
	bytes = map[uint64]bool{}
	for start := uint64(0); len(set) == 0 || rapid.Bool().Draw(t, "more"); {
		start += rapid.Uint64Range(0, 70).Draw(t, "gap")
		r := byteRange{start, rapid.Uint64Range(1, 130).Draw(t, "size"), make([]atomic.Uint64, 3)}
		pattern := rapid.SampledFrom([]uint64{1<<64 - 1, 0x5555555555555555, 0xaaaaaaaaaaaaaaab, 1, 1<<63 | 1, 0xffff}).Draw(t, "pattern")
		for i := range r.size {
			if pattern>>(i%64)&1 != 0 {
				r.bits[i/64].Or(1 << (i % 64))
				bytes[start+i] = true
			}
		}
		set, start = append(set, r.compact()), start+r.size
	}
	return set, bytes
}

func TestAByteSetAnswersAsItsBytesDo(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		a, inA := drawSet(t)
		b, inB := drawSet(t)
		common := 0
		for at := range inB {
			if inA[at] {
				common++
			}
		}
		assert.EqualValues(t, len(inA), a.count(a.bounds()))
		assert.Equal(t, common > 0, a.overlaps(b))
		assert.Equal(t, common == len(inB), a.covers(b))
	})
}

func TestAKernelKeepsNoBitsForWindowsThatItFilledLongAgo(t *testing.T) {
	var run interpretedRun
	for i := range 1000 {
		w := &openWindow{touched: byteRange{size: 8, bits: make([]atomic.Uint64, 1)}}
		w.touched.bits[0].Store(0xff >> (i % 2))
		run.order = append(run.order, w)
		run.dropFullBits()
	}
	assert.Nil(t, run.order[0].touched.bits)
	assert.NotNil(t, run.order[1].touched.bits, "it lacks a byte")
}
