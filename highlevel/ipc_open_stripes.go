package highlevel

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/highlevel/internal/layout"
	"github.com/cubind/cubind/highlevel/internal/lease"
)

// importedStripes is an address range whose first count stripes are another process's memory.
type importedStripes struct {
	gpu    *gpu
	base   cudadrv.DevicePtr
	length int // of one
	access Access
	count  int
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
	s = &importedStripes{gpu: g, base: m.base, length: length, access: ReadWrite}
	if key.ReadOnly {
		s.access, m.rights = ReadOnly, rightsFor(g, ReadOnly)
	}
	m.steps.Add(func() error { return s.unmapFrom(0) })
	return s, nil
}

func (s *importedStripes) at(i int) cudadrv.DevicePtr { return s.base + cudadrv.DevicePtr(i*s.length) }

// mapNext maps one more stripe for each file, or none. It runs with the context current.
func (s *importedStripes) mapNext(files []*os.File) error {
	before := s.count
	for _, file := range files {
		i := s.count
		handle, err := cudadrv.MemImportFromFD(int32(file.Fd()))
		if err == nil {
			var mapped bool
			if mapped, err = mapHandle(s.at(i), s.length, handle); mapped {
				s.count++
			}
		}
		if err != nil {
			return joined(fmt.Errorf("stripe %d: %w", i, err), s.unmapFrom(before))
		}
	}
	if err := cudadrv.MemSetAccess(s.at(before), uint64(len(files)*s.length), []cudadrv.MemAccessDesc{s.gpu.grant(s.access)}); err != nil {
		return joined(err, s.unmapFrom(before))
	}
	return nil
}

func (s *importedStripes) unmapFrom(n int) (err error) {
	for ; s.count > n; s.count-- {
		err = joined(err, cudadrv.MemUnmap(s.at(s.count-1), uint64(s.length)))
	}
	return err
}

func (m *mapping) openStriped(grant *lease.Grant) error {
	s, err := m.reserveStripes(&grant.Key, m.size/len(grant.Files), len(grant.Files))
	if err != nil {
		return err
	}
	return s.mapNext(grant.Files)
}

// remoteGrowable is another process's growable buffer. All imports of its key on one GPU share it.
type remoteGrowable struct {
	exporter lease.Follower
	capacity int // in bytes
	explain  func(error) error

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

func (r *remoteGrowable) countFor(size int) int {
	return layout.RoundUp(size, r.stripes.length) / r.stripes.length
}

func (r *remoteGrowth) follow(ctx context.Context) (int, <-chan struct{}, error) {
	var size int
	var changed <-chan struct{}
	err := r.inTurn(ctx, func() (err error) {
		changed = r.exporter.Changed()
		for complete := false; !complete; complete = r.stripes.count >= r.countFor(size) {
			if size, err = r.extend(ctx); err != nil {
				return err
			}
		}
		r.needs[r] = max(r.needs[r], r.countFor(size))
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
	if missing := max(r.countFor(size)-s.count, 0); size > r.capacity || len(files) > missing || len(files) == 0 && missing > 0 {
		return 0, because(ErrNoExporter, "it sent %d stripes after %d, for %d bytes of a capacity of %d", len(files), s.count, length, r.capacity)
	}
	if len(files) == 0 {
		return size, nil
	}
	return size, r.explain(s.gpu.ctx.Do(func() error { return s.mapNext(files) }))
}

func (r *remoteGrowth) keep(ctx context.Context, size int) error {
	err := r.inTurn(ctx, func() error {
		r.needs[r] = r.countFor(size)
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
