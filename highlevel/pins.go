package highlevel

import "context"

// pins counts the calls that use a resource on no stream, such as transfers. Whoever
// waits for them starts a new count, so that later calls neither block nor delay it.
// The resource's mu guards it.
type pins struct {
	count   int
	ended   chan struct{} // set once the count is awaited
	earlier *pins
}

// pinned runs fn while r stays open.
func (r *resource) pinned(fn func() error) error {
	if !r.wasPinned.Load() {
		r.wasPinned.Store(true)
	}
	r.mu.Lock()
	if r.closed.Load() {
		r.mu.Unlock()
		return ErrClosed
	}
	if r.needLedger(); r.pins == nil || r.pins.ended != nil {
		r.pins = &pins{earlier: r.pins}
	}
	p := r.pins
	p.count++
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if p.count--; p.count == 0 && p.ended != nil {
			close(p.ended)
		}
	}()
	return fn()
}

// awaitUnpinned returns once the calls that have r pinned now have ended.
func (r *resource) awaitUnpinned(ctx context.Context) error {
	if !r.wasPinned.Load() {
		return nil
	}
	var pending []chan struct{}
	r.mu.Lock()
	r.needLedger()
	for link := &r.pins; *link != nil; {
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
	r.mu.Unlock()
	for _, ended := range pending {
		if err := await(ctx, ended); err != nil {
			return err
		}
	}
	return nil
}
