package track

// latestPoints holds the latest of some points on each queue. It forgets those that have been reached.
type latestPoints struct {
	last Point // the one that was added last, which is not in the map. Most sets have no other.
	of   map[*Queue]uint64
	kept int // how many the map had after the last pruning
}

func (l *latestPoints) has(p Point) bool {
	if p.queue == l.last.queue {
		return l.last.batch >= p.batch
	}
	return len(l.of) > 0 && l.of[p.queue] >= p.batch
}

func (l *latestPoints) add(p Point) {
	if p.Reached() || l.has(p) {
		return
	}
	if p.queue != l.last.queue {
		if len(l.of) > 2*l.kept+8 {
			l.each(func(Point) {})
		}
		if l.of == nil && !l.last.Reached() {
			l.of = map[*Queue]uint64{}
		}
		if !l.last.Reached() {
			l.of[l.last.queue] = l.last.batch
		}
		delete(l.of, p.queue)
	}
	l.last = p
}

// each calls fn for the points that have not been reached.
func (l *latestPoints) each(fn func(Point)) {
	if !l.last.Reached() {
		fn(l.last)
	}
	if len(l.of) == 0 {
		return
	}
	for q, batch := range l.of {
		if p := (Point{q, batch}); p.Reached() {
			delete(l.of, q)
		} else {
			fn(p)
		}
	}
	l.kept = len(l.of)
}
