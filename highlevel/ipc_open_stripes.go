package highlevel

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/highlevel/internal/lease"
)

// importedStripes is a range whose stripes are another process's memory.
type importedStripes struct {
	stripeRange
	gpu    *gpu
	access Access
}

// reserveStripes takes the addresses for n stripes of a length. It runs with the context current.
func (m *mapping) reserveStripes(key *ipcwire.Key, length, n int) (s *importedStripes, err error) {
	g := m.gpu
	if err := g.require(g.Can.ShareStriped, "striped memory that processes can share"); err != nil {
		return nil, err
	}
	if length <= 0 || n == 0 {
		return nil, because(ErrBadKey, "%d bytes cannot have %d stripes of %d", m.size, n, length)
	}
	m.kind, m.size = KindVirtual, length*n
	// The stripe's length suits every device, so its power of two is enough alignment.
	if m.base, err = reserveRange(&m.steps, m.size, min(length&-length, 1<<30), 0); err != nil {
		return nil, err
	}
	s = &importedStripes{stripeRange{base: m.base, length: length}, g, ReadWrite}
	if key.ReadOnly {
		s.access, m.rights = ReadOnly, rightsFor(g, ReadOnly)
	}
	m.steps.Add(func() error { return s.unmapFrom(0) })
	return s, nil
}

// mapFiles maps one more stripe for each file, or none. It runs with the context current.
func (s *importedStripes) mapFiles(files []*os.File) error {
	before := s.count
	for i, file := range files {
		handle, err := cudadrv.MemImportFromFD(int32(file.Fd()))
		if err == nil {
			err = s.mapNext(handle)
		}
		if err != nil {
			return joined(fmt.Errorf("stripe %d: %w", before+i, err), s.unmapFrom(before))
		}
	}
	if err := s.grantFrom(before, []cudadrv.MemAccessDesc{s.gpu.grant(s.access)}); err != nil {
		return joined(err, s.unmapFrom(before))
	}
	return nil
}

func (m *mapping) openStriped(grant *lease.Grant) error {
	s, err := m.reserveStripes(&grant.Key, m.size/len(grant.Files), len(grant.Files))
	if err != nil {
		return err
	}
	return s.mapFiles(grant.Files)
}

// remoteGrowable is another process's growable buffer. All imports of its key on one GPU share it.
type remoteGrowable struct {
	exporter lease.Follower
	capacity int               // in bytes
	explain  func(error) error // adds to a driver's refusal: see checkGPUs

	turn    chan struct{} // it guards the rest, and is held across driver calls
	stripes *importedStripes
	needs   map[*remoteGrowth]int // how many stripes each import must keep
}

func (m *mapping) openGrowable(grant *lease.Grant, explain func(error) error) error {
	length := int(min(grant.Grant.StripeSize, ipcwire.MaxSize))
	s, err := m.reserveStripes(&grant.Key, length, m.size/max(length, 1))
	m.growable = &remoteGrowable{grant.Follower, int(grant.Key.Length), explain, make(chan struct{}, 1), s, map[*remoteGrowth]int{}}
	return err
}

// remoteGrowth is one import's share of a [remoteGrowable]. It implements [growthSource].
type remoteGrowth struct{ *remoteGrowable }

// inTurn runs fn, which may block in the driver, on a goroutine of its own. If ctx ends first, it leaves fn running.
func (r *remoteGrowable) inTurn(ctx context.Context, fn func() error) error {
	if err := takeTurn(ctx, r.turn); err != nil {
		return err
	}
	result := make(chan error, 1)
	go func() {
		defer func() { <-r.turn }()
		result <- fn()
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *remoteGrowth) follow(ctx context.Context) (int, <-chan struct{}, error) {
	var size int
	var changed <-chan struct{}
	err := r.inTurn(ctx, func() (err error) {
		changed = r.exporter.Changed()
		for complete := false; !complete; complete = r.stripes.count >= r.stripes.countFor(size) {
			if size, err = r.extend(ctx); err != nil {
				return err
			}
		}
		r.needs[r] = max(r.needs[r], r.stripes.countFor(size))
		return nil
	})
	if err != nil { // the goroutine may still be writing size and changed
		return 0, nil, err
	}
	return size, changed, nil
}

// extend maps the next few stripes, if the exporter has any, and returns its length.
func (r *remoteGrowable) extend(ctx context.Context) (int, error) {
	s := r.stripes
	length, files, err := r.exporter.Extend(ctx, s.count)
	if err != nil {
		return 0, err
	}
	defer ipcsock.CloseFiles(files)
	size := int(min(length, ipcwire.MaxSize+1))
	if missing := max(r.stripes.countFor(size)-s.count, 0); size > r.capacity || len(files) > missing || len(files) == 0 && missing > 0 {
		return 0, because(ErrNoExporter, "it sent %d stripes after %d, for %d bytes of a capacity of %d", len(files), s.count, length, r.capacity)
	}
	if len(files) == 0 {
		return size, nil
	}
	return size, r.explain(s.gpu.ctx.Do(func() error { return s.mapFiles(files) }))
}

func (r *remoteGrowth) keep(ctx context.Context, size int) error {
	err := r.inTurn(ctx, func() error {
		r.needs[r] = r.stripes.countFor(size)
		return r.unmapUnneeded()
	})
	if errors.Is(err, ctx.Err()) {
		return nil // the length has changed already, and the next Refresh or Close lets go of the rest
	}
	return err
}

func (r *remoteGrowth) close() error {
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	delete(r.needs, r)
	return r.unmapUnneeded()
}

func (r *remoteGrowable) unmapUnneeded() error {
	s, needed := r.stripes, 0
	for _, n := range r.needs {
		needed = max(needed, n)
	}
	if needed >= s.count {
		return nil
	}
	defer func() { r.exporter.Keep(s.count) }()
	return s.gpu.ctx.CleanUp(func() error { return s.unmapFrom(needed) })
}
