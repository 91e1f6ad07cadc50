package track

import (
	"cmp"
	"math/rand/v2"

	"github.com/cubind/cubind/highlevel/internal/interval"
)

// mode is how work uses some bytes, as far as order goes.
type mode uint8

const (
	reading mode = iota
	writing
	// unordered counts as writing, except to other uses of this mode.
	unordered
	modes
)

func (m mode) conflictsWith(other mode) bool { return m != other || m == writing }

// user is whose use a [rangeUse] is: a queue's, a graph's, or that of a branch in a capture.
type user struct {
	serial uint64
	queue  *Queue // nil for a graph
	graph  *Graph
}

// rangeUses is the unfinished uses of one memory. There is an entry for each range, mode and
// user, so it grows with the number of different views, and not with the amount of work.
//
// Each mode has a tree of its own, so a read never looks at other reads. A tree is a treap: a
// search tree by range, and a heap by a random priority, which keeps it balanced.
type rangeUses struct {
	trees       [modes]*rangeUse
	count, kept int         // how many entries there are, and were after the last pruning
	free        *rangeUse   // a list of spare entries, linked by left
	first       [2]rangeUse // so that a new buffer's first read and write allocate nothing
	made        int         // how many entries have been made
}

type rangeUse struct {
	interval.Range
	user  *user
	batch uint64 // 0 for a graph or a branch, whose uses do not finish

	left, right *rangeUse
	priority    uint64
	// These three describe the entry and all below it.
	maxEnd uint64
	only   *user // nil if there are several
	latest uint64
}

func (e *rangeUse) finished() bool { return e.batch != 0 && Point{e.user.queue, e.batch}.Reached() }

// rangeKey names an entry.
type rangeKey struct {
	interval.Range
	user *user
	mode mode
}

// conflicts calls found for the entries that a use conflicts with. It leaves out those of a user up to a batch
// if skip says so, which spares it a visit to each of one user's many slices. found must not change the entries.
func (u *rangeUses) conflicts(r interval.Range, m mode, skip func(*user, uint64) bool, found func(*rangeUse, mode)) {
	for other, tree := range &u.trees {
		if tree != nil && m.conflictsWith(mode(other)) {
			tree.visit(r, mode(other), skip, found)
		}
	}
}

func (e *rangeUse) visit(r interval.Range, m mode, skip func(*user, uint64) bool, found func(*rangeUse, mode)) {
	for ; e != nil && e.maxEnd > r.Start && (e.only == nil || !skip(e.only, e.latest)); e = e.right {
		e.left.visit(r, m, skip, found)
		if e.Start >= r.End {
			return
		}
		if e.End > r.Start && !skip(e.user, e.batch) {
			found(e, m)
		}
	}
}

// note adds an entry, or moves it on to a later batch.
func (u *rangeUses) note(key rangeKey, batch uint64) {
	if u.count > 2*u.kept+16 {
		for m, tree := range u.trees {
			u.trees[m] = u.prune(tree)
		}
		u.kept = u.count
	}
	u.trees[key.mode] = u.insert(u.trees[key.mode], &key, batch)
}

func (u *rangeUses) remove(key rangeKey) {
	u.trees[key.mode] = u.without(u.trees[key.mode], &key)
	u.kept = min(u.kept, u.count)
}

func (k *rangeKey) compare(e *rangeUse) int {
	switch {
	case k.Start != e.Start:
		return cmp.Compare(k.Start, e.Start)
	case k.End != e.End:
		return cmp.Compare(k.End, e.End)
	}
	return cmp.Compare(k.user.serial, e.user.serial)
}

func (u *rangeUses) insert(e *rangeUse, key *rangeKey, batch uint64) *rangeUse {
	if e == nil {
		e = u.newEntry()
		*e = rangeUse{Range: key.Range, user: key.user, batch: batch, priority: rand.Uint64()}
		return e.updated()
	}
	switch order := key.compare(e); {
	case order == 0:
		e.batch = batch
	case order < 0:
		e.left = u.insert(e.left, key, batch)
		if top := e.left; top.priority > e.priority {
			e.left, top.right = top.right, e
			e.updated()
			return top.updated()
		}
	default:
		e.right = u.insert(e.right, key, batch)
		if top := e.right; top.priority > e.priority {
			e.right, top.left = top.left, e
			e.updated()
			return top.updated()
		}
	}
	// Nothing has left the subtree, so its description follows without a look at the children.
	e.maxEnd, e.latest = max(e.maxEnd, key.End), max(e.latest, batch)
	if e.only != key.user && e.only != nil {
		e.only = nil
	}
	return e
}

func (u *rangeUses) newEntry() (e *rangeUse) {
	u.count++
	if e = u.free; e != nil {
		u.free = e.left
		return e
	}
	u.made++
	if u.made <= len(u.first) {
		return &u.first[u.made-1]
	}
	return new(rangeUse)
}

func (u *rangeUses) without(e *rangeUse, key *rangeKey) *rangeUse {
	if e == nil {
		return nil
	}
	switch order := key.compare(e); {
	case order == 0:
		return u.drop(e)
	case order < 0:
		e.left = u.without(e.left, key)
	default:
		e.right = u.without(e.right, key)
	}
	return e.updated()
}

// prune drops the finished entries of a subtree.
func (u *rangeUses) prune(e *rangeUse) *rangeUse {
	if e == nil {
		return nil
	}
	e.left, e.right = u.prune(e.left), u.prune(e.right)
	if e.finished() {
		return u.drop(e)
	}
	return e.updated()
}

// mostSpare bounds the spare entries that a memory keeps after a burst.
const mostSpare = 4096

// drop returns what takes the place of an entry.
func (u *rangeUses) drop(e *rangeUse) *rangeUse {
	rest := merge(e.left, e.right)
	*e = rangeUse{}
	u.count--
	if u.made-u.count > mostSpare {
		u.made--
	} else {
		e.left, u.free = u.free, e
	}
	return rest
}

// merge joins two subtrees, of which all of low comes before all of high.
func merge(low, high *rangeUse) *rangeUse {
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

// updated describes the subtree anew after a change below e, and returns e.
func (e *rangeUse) updated() *rangeUse {
	e.maxEnd, e.only, e.latest = e.End, e.user, e.batch
	for _, child := range [...]*rangeUse{e.left, e.right} {
		if child == nil {
			continue
		}
		e.maxEnd, e.latest = max(e.maxEnd, child.maxEnd), max(e.latest, child.latest)
		if child.only != e.user {
			e.only = nil
		}
	}
	return e
}
