package highlevel

// Part returns the elements from lo up to, but not including, hi, as a buffer whose work is
// tracked apart from the rest. A transfer of a [View.Slice] waits for the work on the whole
// buffer. A transfer of a part, and its Close, do not wait for the work on other parts. So
// an arena can be cut into parts for unrelated requests.
//
// Work that is given a part must stay inside it, so a kernel's failure spoils only that part. For
// transfers, work on the whole buffer still counts for every part, and work on a part for every view that overlaps it.
//
// A part is one more owner, as from [Buffer.Retain]: the memory stays open until it is closed.
func (v View[T]) Part(lo, hi int) (*Buffer[T], error) {
	r := v.Slice(lo, hi).r
	var part *allocation
	err := r.whileHeld(func() (err error) {
		part, err = r.newPart()
		return err
	})
	if err != nil {
		return nil, r.wrap("cut a part", err)
	}
	part.track()
	return &Buffer[T]{View: View[T]{region{a: part, ptr: r.ptr, size: r.size}}, owned: part}, nil
}

// newPart runs while r is held.
func (r region) newPart() (*allocation, error) {
	parent := r.a
	if parent.global {
		return nil, invalid("a module's global cannot be cut into parts")
	}
	if !parent.addOwner() {
		return nil, ErrClosed
	}
	traits := *parent.traits
	traits.parent, traits.align = parent, 0 // rounding a part up would reach into the next
	part := &allocation{traits: &traits, rights: parent.rights, whole: extent{r.ptr, r.size}}
	part.gpu = parent.gpu
	parent.Ref() // the part may be leased, and then outlives its share as an owner
	part.Steps.Add(parent.Unref)
	part.Name(parent.Place(), r.addresses())
	return part, nil
}
