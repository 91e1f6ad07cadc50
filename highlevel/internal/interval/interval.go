// Package interval finds the address ranges that overlap another.
package interval

import (
	"iter"
	"math/bits"
	"math/rand/v2"
)

// Range is the addresses from Start up to, but not including, End.
type Range struct{ Start, End uint64 }

// Contains reports whether other lies wholly inside r.
func (r Range) Contains(other Range) bool { return r.Start <= other.Start && other.End <= r.End }

// Overlaps reports whether the ranges share an address.
func (r Range) Overlaps(other Range) bool { return max(r.Start, other.Start) < min(r.End, other.End) }

// Entry is a range with a value. Its owner allocates it, and must not change it while it is in a tree.
type Entry[V any] struct {
	Range
	Value V

	left, right *Entry[V]
	priority    uint64 // random; it also orders entries that have the same start
	maxEnd      uint64 // of the entry and all below it
}

// Tree holds ranges, which may overlap. Each operation takes time in the logarithm
// of their number. The zero value is empty.
//
// It is a treap: a search tree by start, and a heap by a random priority, which keeps it balanced.
type Tree[V any] struct{ root *Entry[V] }

// Add inserts an entry that is in no tree.
func (t *Tree[V]) Add(e *Entry[V]) {
	e.priority = rand.Uint64()
	t.root = t.root.insert(e)
}

// Remove takes an entry out, if it is in the tree.
func (t *Tree[V]) Remove(e *Entry[V]) { t.root = t.root.remove(e) }

// Overlapping yields the entries that share an address with r, lowest first.
func (t *Tree[V]) Overlapping(r Range) iter.Seq[*Entry[V]] {
	return func(yield func(*Entry[V]) bool) { t.root.visit(r, yield) }
}

func (e *Entry[V]) visit(r Range, yield func(*Entry[V]) bool) (more bool) {
	if e == nil || e.maxEnd <= r.Start {
		return true
	}
	if !e.left.visit(r, yield) || e.Overlaps(r) && !yield(e) {
		return false
	}
	return e.Start >= r.End || e.right.visit(r, yield)
}

func (e *Entry[V]) before(other *Entry[V]) bool {
	// The priority's low bits decide a tie, since its high bits decide the height.
	return e.Start < other.Start || e.Start == other.Start && bits.Reverse64(e.priority) < bits.Reverse64(other.priority)
}

// updated recomputes maxEnd after a change below e, and returns e.
func (e *Entry[V]) updated() *Entry[V] {
	e.maxEnd = e.End
	if e.left != nil {
		e.maxEnd = max(e.maxEnd, e.left.maxEnd)
	}
	if e.right != nil {
		e.maxEnd = max(e.maxEnd, e.right.maxEnd)
	}
	return e
}

func (e *Entry[V]) insert(added *Entry[V]) *Entry[V] {
	switch {
	case e == nil || added.priority > e.priority:
		added.left, added.right = e.split(added)
		return added.updated()
	case added.before(e):
		e.left = e.left.insert(added)
	default:
		e.right = e.right.insert(added)
	}
	return e.updated()
}

// split divides a subtree into the entries before at, and the rest.
func (e *Entry[V]) split(at *Entry[V]) (low, high *Entry[V]) {
	switch {
	case e == nil:
		return nil, nil
	case e.before(at):
		e.right, high = e.right.split(at)
		return e.updated(), high
	default:
		low, e.left = e.left.split(at)
		return low, e.updated()
	}
}

func (e *Entry[V]) remove(removed *Entry[V]) *Entry[V] {
	switch {
	case e == nil:
		return nil
	case e == removed:
		rest := merge(e.left, e.right)
		e.left, e.right = nil, nil
		return rest
	case removed.before(e):
		e.left = e.left.remove(removed)
	default:
		e.right = e.right.remove(removed)
	}
	return e.updated()
}

// merge joins two subtrees, of which all of low comes before all of high.
func merge[V any](low, high *Entry[V]) *Entry[V] {
	switch {
	case low == nil:
		return high
	case high == nil:
		return low
	case low.priority > high.priority:
		low.right = merge(low.right, high)
		return low.updated()
	default:
		high.left = merge(low, high.left)
		return high.updated()
	}
}

// Shift returns the range moved up by some bytes. The sum wraps around, so it can move down too.
func (r Range) Shift(by uint64) Range { return Range{r.Start + by, r.End + by} }
