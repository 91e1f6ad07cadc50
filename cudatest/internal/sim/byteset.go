//go:build linux && (amd64 || arm64)

package sim

import (
	"iter"
	"math/bits"
	"sort"
	"sync/atomic"
)

// byteSet is some bytes of a block, in parts that are sorted and do not overlap. It is
// exact, so two kernels may write alternate elements of an array and not be said to race.
type byteSet []byteRange

// byteRange is the bytes from start on whose bit is set, or all of them if bits is nil.
type byteRange struct {
	start, size uint64
	bits        []atomic.Uint64
}

// next returns the first offset from at on whose bit is as wanted, or the size if there is none.
func (r *byteRange) next(at uint64, want bool) uint64 {
	if r.bits == nil {
		if want {
			return at
		}
		return r.size
	}
	for ; at < r.size; at = at&^63 + 64 {
		word := r.bits[at/64].Load()
		if !want {
			word = ^word
		}
		if word >>= at % 64; word != 0 {
			return min(at+uint64(bits.TrailingZeros64(word)), r.size)
		}
	}
	return r.size
}

// compact returns the range without its bits, if they are one run. An empty range gets the size 0.
func (r byteRange) compact() byteRange {
	first := r.next(0, true)
	if end := r.next(first, false); r.next(end, true) == r.size {
		return byteRange{start: r.start + first, size: end - first}
	}
	return r
}

// runs yields the start and the end of each run of the set's bytes that lies between from and to.
func (s byteSet) runs(from, to uint64) iter.Seq2[uint64, uint64] {
	return func(yield func(start, end uint64) bool) {
		for i := sort.Search(len(s), func(i int) bool { return s[i].start+s[i].size > from }); i < len(s) && s[i].start < to; i++ {
			r := s[i]
			r.size = min(r.size, to-r.start)
			for at := r.next(max(from, r.start)-r.start, true); at < r.size; {
				end := r.next(at, false)
				if !yield(r.start+at, r.start+end) {
					return
				}
				at = r.next(end, true)
			}
		}
	}
}

// bounds returns a range that holds the whole set.
func (s byteSet) bounds() (start, end uint64) {
	return s[0].start, s[len(s)-1].start + s[len(s)-1].size
}

// count returns how many of the set's bytes lie between from and to.
func (s byteSet) count(from, to uint64) (n uint64) {
	for start, end := range s.runs(from, to) {
		n += end - start
	}
	return n
}

func (s byteSet) overlaps(other byteSet) bool {
	for start, end := range s.runs(other.bounds()) {
		if other.count(start, end) > 0 {
			return true
		}
	}
	return false
}

func (s byteSet) covers(other byteSet) bool {
	for start, end := range other.runs(other.bounds()) {
		if s.count(start, end) < end-start {
			return false
		}
	}
	return true
}

// footprint returns about how much memory the set takes.
func (s byteSet) footprint() (bytes int) {
	for i := range s {
		bytes += 40 + 8*len(s[i].bits)
	}
	return bytes
}
