package track

import (
	"math"

	"github.com/cubind/cubind/highlevel/internal/errs"
)

// capture is what a [Queue] has in the place of its progress, if its work is recorded and not run.
// Such a queue has no marks, and no resource names it as a user, so nothing ever queries it.
type capture struct {
	graph *Graph
	event Event // marks where a branch starts or ends
	// parent is the queue that this one is a branch of, or nil. siblings has the uses
	// of that Fork's branches so far. The graph's capturing lock guards it.
	parent   *Queue
	siblings map[*Memory]*rangeUses
	followed map[*Queue]bool // the earlier branches that it has waited for
	// holds keeps what the present piece of work uses open, while the driver looks at it. The queue's mu guards it.
	holds []heldResource
}

type heldResource struct {
	*Resource
	count *HoldCount
}

// StartCapture prepares a queue whose work goes into a graph. The event is the queue's until [Queue.EndCapture].
func (q *Queue) StartCapture(gpu *GPU, driver Driver, graph *Graph, event Event) {
	q.attach(gpu, driver)
	q.capture, q.checkAt = &capture{graph: graph, event: event, followed: map[*Queue]bool{}}, math.MaxUint64
	q.queued.Store(1) // so no work lists it as active
}

// EndCapture makes later use of the queue fail.
func (q *Queue) EndCapture() {
	q.lock()
	defer q.mu.Unlock()
	q.closed = true
	q.finished.Store(math.MaxUint64)
}

func (c *capture) hold(r *Resource) error {
	count, err := r.Hold()
	if err == nil {
		c.holds = append(c.holds, heldResource{r, count})
	}
	return err
}

// eachFork calls fn for each use of memory by the work being queued, and each Fork that the work is inside.
// The key's user is that Fork's branch. The caller holds the graph's capturing lock.
func (q *Queue) eachFork(fn func(siblings *rangeUses, key rangeKey)) {
	for branch := q; branch.capture.parent != nil; branch = branch.capture.parent {
		siblings := branch.capture.siblings
		for _, u := range q.work.uses {
			if m := u.Resource.place.Memory; m != nil && u.Addresses.Start < u.Addresses.End {
				if siblings[m] == nil {
					siblings[m] = new(rangeUses)
				}
				fn(siblings[m], rangeKey{u.offsets(), &branch.user, u.mode()})
			}
		}
	}
}

// followSiblings makes the work being queued come after the earlier branches that it conflicts with. Those have ended.
func (c *capture) followSiblings(q *Queue) (err error) {
	var earlier []*Queue
	c.graph.capturing.Lock()
	q.eachFork(func(siblings *rangeUses, key rangeKey) {
		skip := func(u *user, _ uint64) bool { return u == key.user || c.followed[u.queue] }
		siblings.conflicts(key.Range, key.mode, skip, func(e *rangeUse, _ mode) {
			c.followed[e.user.queue], earlier = true, append(earlier, e.user.queue)
		})
	})
	c.graph.capturing.Unlock()
	for _, sibling := range earlier {
		if err == nil {
			err = q.comeAfter(sibling)
		}
		c.followed[sibling] = err == nil
	}
	return err
}

// end is the captured queue's part of [Queue.End].
func (c *capture) end(q *Queue) {
	if w := &q.work; w.ordered {
		if w.kind == Foreign || len(w.exchanges) > 0 {
			c.graph.foreign.Store(true)
		}
		c.graph.capturing.Lock()
		c.graph.addStep(w.step, w.risky)
		q.eachFork(func(siblings *rangeUses, key rangeKey) { siblings.note(key, 0) })
		c.graph.capturing.Unlock()
	}
	for _, h := range c.holds {
		h.Unhold(h.count)
	}
	c.holds = c.holds[:0]
}

// Fork starts n branches of a captured queue, which newBranch makes. They come after the work so far.
// The queue takes no more until Join is called with the result, which must happen after a failure too.
func (q *Queue) Fork(n int, newBranch func(i int) (*Queue, error)) (branches []*Queue, err error) {
	if err := q.Begin(Delay, 0); err != nil {
		return nil, err
	}
	defer q.End(true)
	siblings := map[*Memory]*rangeUses{}
	for i := range n {
		branch, err := newBranch(i)
		if err == nil {
			branch.capture.parent, branch.capture.siblings = q, siblings
			err = branch.comeAfter(q)
		}
		if err != nil {
			return branches, err
		}
		branches, q.closed = append(branches, branch), true
	}
	return branches, nil
}

// Join ends a Fork's branches, and opens their queue for work again.
func (q *Queue) Join(branches []*Queue) (err error) {
	for _, branch := range branches {
		branch.EndCapture()
	}
	q.lock()
	defer q.mu.Unlock()
	for i := 0; i < len(branches) && !q.IsGone(); i++ {
		q.closed = false
		err = errs.Join(err, q.comeAfter(branches[i]))
	}
	return err
}

// comeAfter makes later work on a captured queue come after all that another has so far.
func (q *Queue) comeAfter(earlier *Queue) error {
	if err := earlier.driver.Record(earlier.capture.event); err != nil {
		return err
	}
	return q.driver.WaitEvent(earlier.capture.event)
}

// whyClosed says why a queue takes no work.
func (q *Queue) whyClosed() error {
	if q.capture != nil && !q.IsGone() {
		return errs.Because(errs.ErrInvalid, "the stream is in a Fork: use the stream that the branch was given")
	}
	return errQueueClosed
}
