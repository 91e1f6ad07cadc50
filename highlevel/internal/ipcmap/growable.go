package ipcmap

import (
	"context"
	"errors"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/highlevel/internal/lease"
	"github.com/cubind/cubind/highlevel/internal/poll"
	"github.com/cubind/cubind/highlevel/internal/undo"
	"github.com/cubind/cubind/highlevel/internal/vmm"
)

// Growable is another process's growable buffer. All imports of its key on one GPU share it.
type Growable struct {
	gpu      *GPU
	grant    cudadrv.MemAccessDesc
	exporter lease.Follower
	capacity int               // in bytes
	explain  func(error) error // adds to a driver's refusal

	lock    chan struct{} // it guards the rest, and is held across driver calls
	stripes *vmm.Range
	needs   map[*Growth]int // how many stripes each import must keep
}

func (m *Mapping) openGrowable(g *GPU, grant *lease.Grant, explain func(error) error, steps *undo.List) error {
	length := int(min(grant.Grant.StripeSize, ipcwire.MaxSize))
	stripes, err := m.reserve(length, m.Size/max(length, 1), steps)
	m.Growable = &Growable{
		gpu: g, grant: g.grant(grant.Key.ReadOnly), exporter: grant.Follower, capacity: int(grant.Key.Length), explain: explain,
		lock: make(chan struct{}, 1), stripes: stripes, needs: map[*Growth]int{},
	}
	return err
}

// NewGrowth starts one import's share.
func (r *Growable) NewGrowth() *Growth { return &Growth{r} }

// Growth is one import's share of a [Growable].
type Growth struct{ *Growable }

// locked runs fn, which may block in the driver, on a goroutine of its own. If ctx ends first, it leaves fn running.
func (r *Growable) locked(ctx context.Context, fn func() error) error {
	if err := poll.Lock(ctx, r.lock); err != nil {
		return err
	}
	result := make(chan error, 1)
	go func() {
		defer func() { <-r.lock }()
		result <- fn()
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Follow makes all of the exporter's present length usable. It returns that size in bytes,
// and a channel that is closed when the size may be out of date.
func (r *Growth) Follow(ctx context.Context) (int, <-chan struct{}, error) {
	var size int
	var changed <-chan struct{}
	err := r.locked(ctx, func() (err error) {
		changed = r.exporter.Changed()
		for complete := false; !complete; complete = r.stripes.Count >= r.stripes.CountFor(size) {
			if size, err = r.extend(ctx); err != nil {
				return err
			}
		}
		r.needs[r] = max(r.needs[r], r.stripes.CountFor(size))
		return nil
	})
	if err != nil { // the goroutine may still be writing size and changed
		return 0, nil, err
	}
	return size, changed, nil
}

// extend maps the next few stripes, if the exporter has any, and returns its length.
func (r *Growable) extend(ctx context.Context) (int, error) {
	s := r.stripes
	length, files, err := r.exporter.Extend(ctx, s.Count)
	if err != nil {
		return 0, err
	}
	defer ipcsock.CloseFiles(files)
	size := int(min(length, ipcwire.MaxSize+1))
	if missing := max(r.stripes.CountFor(size)-s.Count, 0); size > r.capacity || len(files) > missing || len(files) == 0 && missing > 0 {
		return 0, errs.Because(errs.ErrNoExporter, "it sent %d stripes after %d, for %d bytes of a capacity of %d", len(files), s.Count, length, r.capacity)
	}
	if len(files) == 0 {
		return size, nil
	}
	return size, r.explain(r.gpu.Context.Do(func() error { return s.MapFiles(files, r.grant) }))
}

// Keep lets go of the stripes beyond a size.
func (r *Growth) Keep(ctx context.Context, size int) error {
	err := r.locked(ctx, func() error {
		r.needs[r] = r.stripes.CountFor(size)
		return r.unmapUnneeded()
	})
	if errors.Is(err, ctx.Err()) {
		return nil // the length has changed already, and the next Refresh or Close lets go of the rest
	}
	return err
}

// Close ends the share.
func (r *Growth) Close() error {
	r.lock <- struct{}{}
	defer func() { <-r.lock }()
	delete(r.needs, r)
	return r.unmapUnneeded()
}

func (r *Growable) unmapUnneeded() error {
	s, needed := r.stripes, 0
	for _, n := range r.needs {
		needed = max(needed, n)
	}
	if needed >= s.Count {
		return nil
	}
	defer func() { r.exporter.Keep(s.Count) }()
	return r.gpu.Context.CleanUp(func() error { return s.UnmapFrom(needed) })
}
