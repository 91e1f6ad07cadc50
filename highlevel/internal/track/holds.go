package track

import (
	"context"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/poll"
)

// HoldCount counts the host calls that are using a resource on no stream, such as transfers.
// Whoever waits for them starts a new count, so that later calls neither block nor delay
// that wait. The resource's mu guards it.
type HoldCount struct {
	count   int
	ended   chan struct{} // set once the count is awaited
	earlier *HoldCount
}

// Hold keeps r open until Unhold is called with the result.
func (r *Resource) Hold() (*HoldCount, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed.Load() {
		return nil, errs.ErrClosed
	}
	if r.holds == nil || r.holds.ended != nil {
		r.holds = &HoldCount{earlier: r.holds}
	}
	r.holds.count++
	return r.holds, nil
}

// Unhold ends a Hold.
func (r *Resource) Unhold(h *HoldCount) {
	r.mu.Lock()
	defer r.mu.Unlock()
	h.count--
	if h.count == 0 && h.ended != nil {
		close(h.ended)
	}
}

// WhileHeld runs fn while r stays open.
func (r *Resource) WhileHeld(fn func() error) error {
	h, err := r.Hold()
	if err != nil {
		return err
	}
	defer r.Unhold(h)
	return fn()
}

// AwaitHolds returns once the calls that hold r now have ended.
func (r *Resource) AwaitHolds(ctx context.Context) error {
	var pending []chan struct{}
	r.mu.Lock()
	for link := &r.holds; *link != nil; {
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
	r.mu.Unlock()
	for _, ended := range pending {
		if err := poll.Await(ctx, ended); err != nil {
			return err
		}
	}
	return nil
}
