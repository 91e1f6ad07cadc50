package layout

import (
	"fmt"
	"iter"
)

// Box is Depth planes of Height rows of Width elements, or bytes. A row starts Pitch
// after the one before it, and a plane PlanePitch after the one before it.
type Box struct{ Width, Height, Depth, Pitch, PlanePitch int }

// Check fails unless the box's rows are apart, and lie within n elements.
func (b Box) Check(n int) error {
	switch {
	case min(b.Width, b.Height, b.Depth, b.Pitch, b.PlanePitch) < 0:
		return fmt.Errorf("a size or a pitch is negative: %+v", b)
	case b.Pitch < b.Width:
		return fmt.Errorf("the pitch %d is smaller than a row of %d elements", b.Pitch, b.Width)
	case b.empty():
		return nil
	case b.Width > n || b.Height-1 > (n-b.Width)/b.Pitch:
		return fmt.Errorf("%d rows of %d elements, %d apart, do not fit in %d", b.Height, b.Width, b.Pitch, n)
	case b.Depth > 1 && b.PlanePitch < b.planeSpan():
		return fmt.Errorf("the pitch %d between planes is smaller than a plane, which spans %d elements", b.PlanePitch, b.planeSpan())
	case b.Depth > 1 && b.Depth-1 > (n-b.planeSpan())/b.PlanePitch:
		return fmt.Errorf("%d planes that span %d elements, %d apart, do not fit in %d", b.Depth, b.planeSpan(), b.PlanePitch, n)
	}
	return nil
}

func (b Box) empty() bool    { return min(b.Width, b.Height, b.Depth) == 0 }
func (b Box) planeSpan() int { return (b.Height-1)*b.Pitch + b.Width }

// Span returns how far it is from the start of the first row to the end of the last.
func (b Box) Span() int {
	if b.empty() {
		return 0
	}
	return (b.Depth-1)*b.PlanePitch + b.planeSpan()
}

// InBytes converts a box that has been checked. A pitch that is never used could be anything, and gets the smallest value.
func (b Box) InBytes(element int) Box {
	if b.Height <= 1 || b.empty() {
		b.Pitch = b.Width
	}
	if b.Depth <= 1 || b.empty() {
		b.PlanePitch = 0
	}
	return Box{b.Width * element, b.Height, b.Depth, b.Pitch * element, b.PlanePitch * element}
}

// Row returns where a row starts. They are counted through all the planes.
func (b Box) Row(i int) int { return i/b.Height*b.PlanePitch + i%b.Height*b.Pitch }

// Overlaps reports whether b shares a byte with a box that starts at an offset from it.
func (b Box) Overlaps(other Box, offset int) bool {
	if offset >= b.Span() || offset+other.Span() <= 0 || b.empty() || other.empty() {
		return false
	}
	for i, j := 0, 0; i < b.Height*b.Depth && j < other.Height*other.Depth; {
		switch ours, theirs := b.Row(i), offset+other.Row(j); {
		case ours+b.Width <= theirs:
			i++
		case theirs+other.Width <= ours:
			j++
		default:
			return true
		}
	}
	return false
}

// Merged returns the same bytes in as few dimensions as it can.
func (b Box) Merged() Box {
	b, _ = merge(b, b)
	return b
}

// merge drops the dimensions that two boxes of one size can both do without.
func merge(a, b Box) (Box, Box) {
	for !a.empty() {
		var change func(Box) Box
		switch {
		case a.Depth > 1 && a.Height == 1: // each plane is a row
			change = func(x Box) Box { return Box{x.Width, x.Depth, 1, x.PlanePitch, 0} }
		case a.Depth > 1 && a.PlanePitch == a.Height*a.Pitch && b.PlanePitch == b.Height*b.Pitch:
			change = func(x Box) Box { return Box{x.Width, x.Height * x.Depth, 1, x.Pitch, 0} }
		case a.Height > 1 && a.Pitch == a.Width && b.Pitch == b.Width:
			change = func(x Box) Box { return Box{x.Width * x.Height, 1, x.Depth, x.Width * x.Height, x.PlanePitch} }
		default:
			return a, b
		}
		a, b = change(a), change(b)
	}
	return a, b
}

// Call is a part of a copy between two boxes.
type Call struct {
	To, From             Box
	ToOffset, FromOffset int
}

// Calls cuts a copy into parts that the driver takes: no pitch in use is above a limit, and
// planes are whole rows apart. It yields at least one, even for empty boxes.
func Calls(to, from Box, maxPitch int) iter.Seq[Call] {
	to, from = merge(to, from)
	return func(yield func(Call) bool) {
		// each yields n parts, that lie some way apart.
		each := func(n, toStep, fromStep int, to, from Box) {
			for i := range n {
				for part := range Calls(to, from, maxPitch) {
					part.ToOffset, part.FromOffset = part.ToOffset+i*toStep, part.FromOffset+i*fromStep
					if !yield(part) {
						return
					}
				}
			}
		}
		plane := func(x Box) Box { return Box{x.Width, x.Height, 1, x.Pitch, 0} }
		across := func(x Box) Box { return Box{x.Width, 1, x.Depth, x.Width, x.PlanePitch} } // one row of each plane
		stacks := func(x Box) bool { return x.Depth == 1 || x.PlanePitch%x.Pitch == 0 }
		switch narrow := max(to.Pitch, from.Pitch) <= maxPitch; {
		case to.empty() || to.Height == 1 || narrow && stacks(to) && stacks(from):
			yield(Call{To: to, From: from})
		case narrow && to.Depth <= to.Height:
			each(to.Depth, to.PlanePitch, from.PlanePitch, plane(to), plane(from))
		default:
			each(to.Height, to.Pitch, from.Pitch, across(to), across(from))
		}
	}
}
