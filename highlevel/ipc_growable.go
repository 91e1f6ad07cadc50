package highlevel

import (
	"context"
	"math"
	"sync/atomic"

	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/highlevel/internal/lease"
	"github.com/cubind/cubind/highlevel/internal/poll"
	"github.com/cubind/cubind/highlevel/internal/reap"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// ExportGrowable makes a key with which importers follow a buffer as it grows and shrinks:
// see [ImportGrowable]. The buffer must have been made with Striping.Shareable. The access
// is [ReadWrite], or [ReadOnly] as for [Exporter.ExportReadOnly].
func ExportGrowable[T any](ctx context.Context, x *Exporter, g *Growable[T], access Access) (Key, error) {
	if access != ReadOnly && access != ReadWrite {
		return Key{}, wrap("export", nil, 0, invalid("a key cannot give %v", access))
	}
	if g == nil {
		return Key{}, wrap("export", nil, 0, errNoMemory)
	}
	return x.export(ctx, g.View().r.sub(0, 0), access, region.shareGrowable)
}

// ImportedGrowable is another process's [Growable]. Its address never changes. Its length
// changes only in [ImportedGrowable.Refresh], so the exporter's Resize never invalidates a view.
type ImportedGrowable[T any] struct {
	all     Buffer[T] // of the whole capacity
	source  growthSource
	revoked <-chan struct{}
	changed atomic.Pointer[<-chan struct{}]
	turn    chan struct{}   // held during a Refresh
	open    context.Context // it ends when the import is closed
}

// growthSource is one import's share of a growable buffer, of this process or another.
type growthSource interface {
	// Follow makes all of the exporter's present length usable. It returns that size in
	// bytes, and a channel that is closed when the size may be out of date.
	Follow(ctx context.Context) (size int, changed <-chan struct{}, err error)
	// Keep lets go of the stripes beyond a size.
	Keep(ctx context.Context, size int) error
	Close() error
}

// ImportGrowable is [Import] for a key from [ExportGrowable]. The result has the length that the
// buffer has now. It is not cached after Close.
func ImportGrowable[T any](ctx context.Context, dev *Device, key Key) (*ImportedGrowable[T], error) {
	const op = "import a growable buffer"
	a := new(allocation)
	wire, err := key.open()
	if err == nil {
		err = checkElements[T](0, int(wire.Length))
	}
	if err != nil {
		return nil, wrap(op, nil, 0, joined(ctx.Err(), err))
	}
	got, err := a.attachMemory(ctx, dev, key, &wire, ipcwire.Growable)
	if err != nil {
		return nil, wrap(op, a.gpu, 0, err)
	}
	g := &ImportedGrowable[T]{source: got.follow(), revoked: got.revoked, turn: make(chan struct{}, 1)}
	g.all.r, g.all.owned = region{a: a, ptr: got.ptr, size: a.whole.size}, a
	a.Steps.Add(g.source.Close)
	var stop func()
	g.open, stop = context.WithCancel(context.Background())
	a.OnClose(&track.Hook{Run: func() error { // it ends a Refresh that is under way, and later ones see that it is closed
		stop()
		g.turn <- struct{}{}
		<-g.turn
		return nil
	}})
	if err := g.refresh(ctx); err != nil {
		return nil, wrap(op, a.gpu, 0, joined(err, reap.Within(ctx, g.all.Close)))
	}
	return g, nil
}

// View returns the elements that the import has now. The view stays valid while the import is at least that long.
func (g *ImportedGrowable[T]) View() View[T] {
	return View[T]{g.all.r.present(sizeOf[T]())}
}

// Len returns the number of elements that the import has now.
func (g *ImportedGrowable[T]) Len() int { return g.View().Len() }

// Cap returns the most elements that the buffer can have.
func (g *ImportedGrowable[T]) Cap() int {
	return g.all.Len()
}

// Changed returns a channel that is closed when Refresh has something new to say: the exporter has
// resized the buffer since the last Refresh, or has revoked the key or ended. Ask again after each Refresh.
func (g *ImportedGrowable[T]) Changed() <-chan struct{} {
	return *g.changed.Load()
}

// Revoked is [Imported.Revoked].
func (g *ImportedGrowable[T]) Revoked() <-chan struct{} {
	return g.revoked
}

// Refresh takes on the exporter's present length. If the buffer has grown, it maps only the new
// part. If it has shrunk, Refresh waits for the queued work that uses the import, and then lets
// go of the rest, which the exporter can only then free.
//
// If ctx ends, or growing fails, the length has not changed. After a revocation it fails with [ErrRevoked].
func (g *ImportedGrowable[T]) Refresh(ctx context.Context) error {
	const op = "refresh a growable buffer"
	return wrap(op, g.all.r.a.gpu, 0, g.refresh(ctx))
}

func (g *ImportedGrowable[T]) refresh(ctx context.Context) error {
	if err := poll.Lock(ctx, g.turn); err != nil {
		return err
	}
	defer func() { <-g.turn }()
	r := g.all.r
	if r.a.Closed() {
		return ErrClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(g.open, cancel)()
	size, changed, err := g.source.Follow(ctx)
	if err == nil {
		err = r.setPresent(ctx, size)
	}
	if err != nil && g.open.Err() != nil {
		return ErrClosed
	} else if err != nil {
		return err
	}
	g.changed.Store(&changed)
	return g.source.Keep(ctx, size)
}

// Close waits for the queued work that uses the import, unmaps it, and ends its lease.
func (g *ImportedGrowable[T]) Close() error {
	if g == nil {
		return nil
	}
	return g.all.Close()
}

// localGrowth is the [growthSource] of a buffer of this same process. It needs no mapping.
type localGrowth struct {
	loan  *stripeLoan
	lease lease.Local
}

func (l localGrowth) Follow(context.Context) (int, <-chan struct{}, error) {
	changed := l.lease.Changed.Next()
	if err := l.lease.Err(); err != nil {
		return 0, nil, err
	}
	_, _, size := l.loan.change(math.MaxInt32, maxGrowableStripes)
	return size, changed, nil
}

func (l localGrowth) Keep(ctx context.Context, size int) error {
	s := l.loan.s
	if l.loan.Held() <= s.CountFor(size)*s.Length {
		return nil
	}
	l.loan.change(s.CountFor(size), 0)
	s.a.Ref() // the lease has a reference, so this cannot fail
	return reap.Within(ctx, func() error { return joined(s.trim(), s.a.Unref()) })
}

func (l localGrowth) Close() error {
	l.loan.end()
	return l.loan.s.trim()
}
