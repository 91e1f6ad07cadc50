//go:build linux && (amd64 || arm64)

package sim

// clock is a vector clock: for each lane, the last op known to have finished. A
// clock is never changed in place, so that ops can share one.
type clock []uint64

// tick is the place of an op: a stream's lane, and its number in that lane.
type tick struct {
	lane int
	seq  uint64
}

func (c clock) covers(t tick) bool { return t.seq == 0 || t.lane < len(c) && c[t.lane] >= t.seq }

func (c clock) with(t tick) clock {
	if c.covers(t) {
		return c
	}
	next := make(clock, max(len(c), t.lane+1))
	copy(next, c)
	next[t.lane] = t.seq
	return next
}

func (c clock) includes(other clock) bool {
	if len(other) > 0 && len(c) == len(other) && &c[0] == &other[0] {
		return true
	}
	for lane, seq := range other {
		if !c.covers(tick{lane, seq}) {
			return false
		}
	}
	return true
}

func (c clock) join(other clock) clock {
	switch {
	case other.includes(c):
		return other
	case c.includes(other):
		return c
	}
	next := make(clock, max(len(c), len(other)))
	copy(next, c)
	for lane, seq := range other {
		next[lane] = max(next[lane], seq)
	}
	return next
}
