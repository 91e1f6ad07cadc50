package highlevel

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cubind/cubind/highlevel/internal/lease"
	"github.com/cubind/cubind/highlevel/internal/undo"
)

// resource is the lifetime of something that queued work may use. It is closed
// when its last owner lets go, and released when that work and its exports have ended too.
//
// Using and closing need no common lock. A user records its stream and then reads
// closed; a closer sets closed and then reads the streams, taking each one's lock.
// So either the user sees the close, or the closer waits for the user's work.
type resource struct {
	gpu    *gpu
	closed atomic.Bool
	first  use
	// born is the number of the work on first's stream that allocates it, or 0.
	born uint64
	kept atomic.Pointer[ledger] // nil until it is needed
}

// ledger is the part of a resource that most pool buffers never need. Their size
// in the Go heap is most of their cost, so they get it on demand.
//
// Whoever is to write in it makes it before reading closed. So a closer that finds
// none has nothing in it to wait for.
type ledger struct {
	others  atomic.Pointer[map[*Stream]*use] // replaced, never changed
	owners  atomic.Int64                     // beyond the first
	holds   atomic.Int64                     // beyond the owners'
	tracked bool                             // it is in the profile

	mu      sync.Mutex // guards the rest, and changes to others
	pins    *pins
	steps   undo.List
	exports map[*source]*lease.Export // nil if there never was one
	id      uint64                    // the resource's identity in keys
}

func (r *resource) ledger() *ledger {
	if r.kept.Load() == nil {
		r.kept.CompareAndSwap(nil, new(ledger))
	}
	return r.kept.Load()
}

// quiet reports that the resource has no pins to wait for, and no exports.
func (l *ledger) quiet() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pins == nil && len(l.exports) == 0
}

// steps returns what releases r.
func (r *resource) steps() *undo.List { return &r.ledger().steps }

// others returns the uses of r other than the first.
func (r *resource) others() map[*Stream]*use {
	if l := r.kept.Load(); l != nil {
		if others := l.others.Load(); others != nil {
			return *others
		}
	}
	return nil
}

// use is a stream's latest use of a resource.
type use struct {
	// stream is a *Stream, set once. Unlike an atomic.Pointer, it can be filled in
	// by a plain store before anything else can see it.
	stream unsafe.Pointer
	number uint64 // guarded by the stream's mu
}

func useBy(s *Stream, number uint64) use { return use{unsafe.Pointer(s), number} }

func (u *use) by() *Stream { return (*Stream)(atomic.LoadPointer(&u.stream)) }

// open makes a resource on a device. It runs build with the context current, and
// undoes the steps that build added if it fails.
func (r *resource) open(dev *Device, build func() error) (err error) {
	if r.gpu, err = dev.retain(); err != nil {
		return err
	}
	r.steps().Add(r.gpu.release)
	if err := r.gpu.ctx.Do(build); err != nil {
		return r.steps().Fail(err)
	}
	return nil
}

// onRelease adds a step that needs the context.
func (r *resource) onRelease(step func() error) {
	r.steps().Add(func() error { return r.gpu.ctx.CleanUp(step) })
}

// use records that the work being queued uses r. The caller has begun s.
func (s *Stream) use(r *resource) error {
	u := &r.first
	if u.by() != s {
		var err error
		if u, err = r.useOn(s); err != nil {
			return err
		}
	}
	if r.closed.Load() {
		return ErrClosed
	}
	u.number = s.queued.Load() + 1
	return nil
}

func (r *resource) useOn(s *Stream) (*use, error) {
	if u := r.others()[s]; u != nil {
		return u, nil
	}
	if atomic.CompareAndSwapPointer(&r.first.stream, nil, unsafe.Pointer(s)) {
		return &r.first, nil
	}
	if r.born != 0 {
		if err := s.follow(r.first.by(), r.born); err != nil {
			return nil, err
		}
	}
	u, l := new(useBy(s, 0)), r.ledger()
	l.mu.Lock()
	defer l.mu.Unlock()
	next := map[*Stream]*use{s: u}
	for other, otherUse := range r.others() {
		if other.finished.Load() != math.MaxUint64 {
			next[other] = otherUse
		}
	}
	l.others.Store(&next)
	return u, nil
}

// eachPending visits the streams whose latest use of r may not be complete, but for skip.
func (r *resource) eachPending(skip *Stream, visit func(s *Stream, number uint64) error) error {
	one := func(u *use) error {
		s := u.by()
		if s == nil || s == skip {
			return nil
		}
		s.mu.Lock()
		number := u.number
		s.mu.Unlock()
		if s.finished.Load() >= number {
			return nil
		}
		return visit(s, number)
	}
	err := one(&r.first)
	if others := r.others(); others != nil { // ranging over nil is not free
		for _, u := range others {
			if next := one(u); err == nil {
				err = next
			}
		}
	}
	return err
}

// settle waits for the queued work that uses r.
func (r *resource) settle(ctx context.Context) error {
	return r.eachPending(nil, func(s *Stream, _ uint64) error { return s.wait(ctx) })
}

// drain is settle before a release.
func (r *resource) drain() error {
	return r.eachPending(nil, func(s *Stream, _ uint64) error { return s.drain() })
}

// shut refuses new uses and revokes r's keys. It reports whether r was open.
func (r *resource) shut() (wasOpen bool, err error) {
	if r.closed.Swap(true) {
		return false, nil
	}
	if l := r.kept.Load(); l == nil || l.quiet() {
		return true, nil
	}
	_ = r.awaitUnpinned(context.Background()) // only a context can fail it
	for _, e := range r.liveExports() {
		err = joined(err, e.Revoke())
	}
	return true, err
}

func (r *resource) liveExports() []*lease.Export {
	l := r.ledger()
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.exports))
}

// close shuts r, waits for its work and drops the owners' hold.
func (r *resource) close() error {
	wasOpen, err := r.shut()
	if !wasOpen {
		return nil
	}
	return joined(joined(err, r.drain()), r.drop())
}

// drop ends one hold. The last releases the resource.
func (r *resource) drop() error {
	if r.ledger().holds.Add(-1) >= 0 {
		return nil
	}
	return joined(r.drain(), r.steps().Run())
}
