package interp

// These are the loops of the commonest instructions; see warpFunc. Registers belong to one
// goroutine, so Go's race detector has nothing to find in them. Here and in the other hot loops
// it is turned off, or a kernel would run ten times slower in a test with -race.

//go:norace
func addLanes(out, a, b, _ *vec) {
	for i := range out {
		out[i] = a[i] + b[i]
	}
}

//go:norace
func subtractLanes(out, a, b, _ *vec) {
	for i := range out {
		out[i] = a[i] - b[i]
	}
}

//go:norace
func multiplyAddLanes(out, a, b, c *vec) {
	for i := range out {
		out[i] = a[i]*b[i] + c[i]
	}
}

//go:norace
func (t *dataType) wideMultiplyAddLanes(out, a, b, c *vec) {
	for i := range out {
		out[i] = t.extend(a[i])*t.extend(b[i]) + c[i]
	}
}

//go:norace
func andLanes(out, a, b, _ *vec) {
	for i := range out {
		out[i] = a[i] & b[i]
	}
}

//go:norace
func orLanes(out, a, b, _ *vec) {
	for i := range out {
		out[i] = a[i] | b[i]
	}
}

//go:norace
func xorLanes(out, a, b, _ *vec) {
	for i := range out {
		out[i] = a[i] ^ b[i]
	}
}

//go:norace
func shiftLeftLanes(out, a, b, _ *vec) {
	for i := range out {
		out[i] = a[i] << uint32(b[i])
	}
}

//go:norace
func (t *dataType) signedShiftRightLanes(out, a, b, _ *vec) {
	for i := range out {
		out[i] = uint64(int64(t.extend(a[i])) >> uint32(b[i]))
	}
}

//go:norace
func (t *dataType) shiftRightLanes(out, a, b, _ *vec) {
	for i := range out {
		out[i] = a[i] & t.mask >> uint32(b[i])
	}
}

//go:norace
func addSingles(out, a, b, _ *vec) {
	for i := range out {
		out[i] = singleBits(single(a[i]) + single(b[i]))
	}
}

//go:norace
func subtractSingles(out, a, b, _ *vec) {
	for i := range out {
		out[i] = singleBits(single(a[i]) - single(b[i]))
	}
}

//go:norace
func multiplySingles(out, a, b, _ *vec) {
	for i := range out {
		out[i] = singleBits(single(a[i]) * single(b[i]))
	}
}

type typePair struct{ to, from dataType }

//go:norace
func (t typePair) convertLanes(out, a, _, _ *vec) {
	to, from := t.to, t.from
	for i := range out {
		out[i] = to.extend(from.extend(a[i]))
	}
}

type rebase struct{ keep, window uint64 }

//go:norace
func (r rebase) rebaseLanes(out, a, _, _ *vec) {
	keep, window := r.keep, r.window
	for i := range out {
		out[i] = a[i]&keep + window
	}
}
