// Package interval keeps disjoint address ranges, each with a value.
package interval

import (
	"slices"
	"sort"
)

// Range is the addresses from Start up to, but not including, End.
type Range struct{ Start, End uint64 }

// Contains reports whether other lies wholly inside r.
func (r Range) Contains(other Range) bool { return r.Start <= other.Start && other.End <= r.End }

// Entry is a range in a Set.
type Entry[V any] struct {
	Range
	Value V
}

// Set holds disjoint ranges. The zero value is empty.
type Set[V any] struct{ entries []Entry[V] }

// Overlap returns the lowest entry that shares an address with r.
func (s *Set[V]) Overlap(r Range) (Entry[V], bool) {
	if i := s.firstEndingAfter(r.Start); r.Start < r.End && i < len(s.entries) && s.entries[i].Start < r.End {
		return s.entries[i], true
	}
	return Entry[V]{}, false
}

// Add inserts r, unless it is empty or overlaps an entry, and reports whether it did.
func (s *Set[V]) Add(r Range, value V) bool {
	if _, overlaps := s.Overlap(r); overlaps || r.Start >= r.End {
		return false
	}
	s.entries = slices.Insert(s.entries, s.firstEndingAfter(r.Start), Entry[V]{r, value})
	return true
}

// Remove deletes the entry that is exactly r, if there is one.
func (s *Set[V]) Remove(r Range) {
	if i := s.firstEndingAfter(r.Start); i < len(s.entries) && s.entries[i].Range == r {
		s.entries = slices.Delete(s.entries, i, i+1)
	}
}

func (s *Set[V]) firstEndingAfter(address uint64) int {
	return sort.Search(len(s.entries), func(i int) bool { return s.entries[i].End > address })
}
