package highlevel

import (
	"context"

	"github.com/cubind/cubind/highlevel/internal/poll"
)

// pins counts the calls that use a resource on no stream, such as transfers. Whoever
// waits for them starts a new count, so that later calls neither block nor delay it.
// The ledger's mu guards it.
type pins struct {
	count   int
	ended   chan struct{} // set once the count is awaited
	earlier *pins
}

// pinned runs fn while r stays open.
func (r *resource) pinned(fn func() error) error {
	l := r.ledger()
	l.mu.Lock()
	if r.closed.Load() {
		l.mu.Unlock()
		return ErrClosed
	}
	if l.pins == nil || l.pins.ended != nil {
		l.pins = &pins{earlier: l.pins}
	}
	p := l.pins
	p.count++
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if p.count--; p.count == 0 && p.ended != nil {
			close(p.ended)
		}
	}()
	return fn()
}

// awaitUnpinned returns once the calls that have r pinned now have ended.
func (r *resource) awaitUnpinned(ctx context.Context) error {
	l := r.ledger()
	var pending []chan struct{}
	l.mu.Lock()
	for link := &l.pins; *link != nil; {
		p := *link
		if p.count == 0 {
			*link = p.earlier
			continue
		}
		if p.ended == nil {
			p.ended = make(chan struct{})
		}
		pending, link = append(pending, p.ended), &p.earlier
	}
	l.mu.Unlock()
	for _, ended := range pending {
		if err := poll.Await(ctx, ended); err != nil {
			return err
		}
	}
	return nil
}
