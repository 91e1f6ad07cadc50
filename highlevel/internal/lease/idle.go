package lease

// idleList is the cached leases that nobody uses, the oldest first. Its links are in the leases
// themselves: with container/list, each close of a cached import would allocate.
type idleList struct {
	oldest, newest *lease
	length         int
}

// idleLinks is a lease's place in that list.
type idleLinks struct {
	idle         bool
	older, newer *lease
}

func (list *idleList) add(l *lease) {
	l.idleLinks = idleLinks{idle: true, older: list.newest}
	if list.newest == nil {
		list.oldest = l
	} else {
		list.newest.newer = l
	}
	list.newest = l
	list.length++
}

// remove reports whether the lease was in the list.
func (list *idleList) remove(l *lease) bool {
	if !l.idle {
		return false
	}
	if l.older == nil {
		list.oldest = l.newer
	} else {
		l.older.newer = l.newer
	}
	if l.newer == nil {
		list.newest = l.older
	} else {
		l.newer.older = l.older
	}
	l.idleLinks = idleLinks{}
	list.length--
	return true
}
