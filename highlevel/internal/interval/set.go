package interval

import (
	"cmp"
	"slices"
	"sort"
)

// Set is ranges in rising order, which are not empty and do not touch. No method changes one.
type Set []Range

// NewSet takes over ranges in any order, which may overlap.
func NewSet(ranges []Range) Set {
	slices.SortFunc(ranges, func(a, b Range) int { return cmp.Compare(a.Start, b.Start) })
	set := ranges[:0]
	for _, r := range ranges {
		if last := len(set) - 1; last >= 0 && r.Start <= set[last].End {
			set[last].End = max(set[last].End, r.End)
		} else if r.Start < r.End {
			set = append(set, r)
		}
	}
	return set
}

// Hull returns the range from the set's first address to its last.
func (s Set) Hull() Range {
	if len(s) == 0 {
		return Range{}
	}
	return Range{s[0].Start, s[len(s)-1].End}
}

// from drops the ranges that end at or before an address.
func (s Set) from(address uint64) Set {
	return s[sort.Search(len(s), func(i int) bool { return s[i].End > address }):]
}

// Overlaps reports whether the sets share an address.
func (s Set) Overlaps(other Set) bool {
	for len(s) > 0 && len(other) > 0 && !s[0].Overlaps(other[0]) {
		other = other.from(s[0].Start)
		s, other = other, s
	}
	return len(s) > 0 && len(other) > 0
}

// Minus returns the addresses of s that are not in other.
func (s Set) Minus(other Set) (rest Set) {
	for _, r := range s {
		other = other.from(r.Start)
		for i := 0; i < len(other) && other[i].Start < r.End; i++ {
			if r.Start < other[i].Start {
				rest = append(rest, Range{r.Start, other[i].Start})
			}
			r.Start = other[i].End
		}
		if r.Start < r.End {
			rest = append(rest, r)
		}
	}
	return rest
}
