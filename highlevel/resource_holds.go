package highlevel

import (
	"context"

	"github.com/cubind/cubind/highlevel/internal/poll"
)

// holdCount counts the host calls that are using a resource on no stream, such as transfers.
// Whoever waits for them starts a new count, so that later calls neither block nor delay
// that wait. The mu of the resource's extra guards it.
type holdCount struct {
	count   int
	ended   chan struct{} // set once the count is awaited
	earlier *holdCount
}

// hold keeps r open until unhold is called with the result.
func (r *resource) hold() (*holdCount, error) {
	x := r.extra()
	x.mu.Lock()
	defer x.mu.Unlock()
	if r.closed.Load() {
		return nil, ErrClosed
	}
	if x.holds == nil || x.holds.ended != nil {
		x.holds = &holdCount{earlier: x.holds}
	}
	x.holds.count++
	return x.holds, nil
}

func (r *resource) unhold(h *holdCount) {
	x := r.extra()
	x.mu.Lock()
	defer x.mu.Unlock()
	h.count--
	if h.count == 0 && h.ended != nil {
		close(h.ended)
	}
}

// whileHeld runs fn while r stays open.
func (r *resource) whileHeld(fn func() error) error {
	h, err := r.hold()
	if err != nil {
		return err
	}
	defer r.unhold(h)
	return fn()
}

// awaitHolds returns once the calls that hold r now have ended.
func (r *resource) awaitHolds(ctx context.Context) error {
	x := r.extra()
	var pending []chan struct{}
	x.mu.Lock()
	for link := &x.holds; *link != nil; {
		h := *link
		if h.count == 0 {
			*link = h.earlier
			continue
		}
		if h.ended == nil {
			h.ended = make(chan struct{})
		}
		pending, link = append(pending, h.ended), &h.earlier
	}
	x.mu.Unlock()
	for _, ended := range pending {
		if err := poll.Await(ctx, ended); err != nil {
			return err
		}
	}
	return nil
}
