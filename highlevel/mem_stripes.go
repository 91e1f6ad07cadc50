package highlevel

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/layout"
	"github.com/cubind/cubind/highlevel/internal/poll"
	"github.com/cubind/cubind/highlevel/internal/track"
	"github.com/cubind/cubind/highlevel/internal/vmm"
)

// Striping says where one address range lives, and who may use it.
type Striping struct {
	// Resident lists the GPUs that hold a stripe each, in order. One may repeat.
	Resident []*Device
	// HostNodes lists NUMA nodes that hold a stripe each in host memory, after the
	// GPUs' stripes. See Properties.HostNode.
	HostNodes []int
	// Mapping and ReadOnly list the GPUs that may use the range. A resident GPU
	// that is in neither may not.
	Mapping, ReadOnly []*Device
	// Align is the range's alignment in bytes: a power of two, or 0 for the driver's.
	Align int
	// Shareable lets the memory be exported.
	Shareable bool
}

// maxPlaces bounds Resident and HostNodes together. One message carries that many descriptors.
const maxPlaces = 128

// Stripe is one part of a striped or growable buffer.
type Stripe struct {
	Offset, Size int // in bytes
	Device       int // the GPU's ordinal, or -1 on the host
	HostNode     int // the NUMA node, or -1 on a GPU
}

// place is where a stripe can live.
type place struct {
	prop cudadrv.MemAllocationProp
	uuid UUID // zero on the host
}

// stripes is the range of a striped or growable buffer. Its stripes take turns over the places.
type stripes struct {
	a *allocation
	vmm.Range
	reserved  int
	places    []place
	shareable bool
	growable  bool

	listed  atomic.Int64 // count, for readers
	imports atomic.Int64 // in this process
	lent    stripeLoans  // of a growable buffer

	turn   chan struct{}   // held during a change; it guards the range's count, and what follows
	grants map[*gpu]Access // each holds a reference
	// The mapped bytes from dirty up to zeroed have been zeroed, and never been part of the buffer. Those after them have not.
	dirty, zeroed int
	zeroing       track.Point // the latest
}

// first returns the device whose context builds the range.
func (s Striping) first() (*Device, error) {
	switch users, places := slices.Concat(s.Mapping, s.ReadOnly), len(s.Resident)+len(s.HostNodes); {
	case places == 0 || places > maxPlaces:
		return nil, invalid("Resident and HostNodes list %d places, and must list from 1 to %d", places, maxPlaces)
	case len(users) == 0:
		return nil, invalid("Mapping and ReadOnly list no device")
	default:
		return users[0], nil
	}
}

// newStripes checks every capability and pair, and returns the granule that suits them all.
func newStripes(a *allocation, striping Striping) (s *stripes, granule int, err error) {
	s = &stripes{a: a, shareable: striping.Shareable, turn: make(chan struct{}, 1), grants: map[*gpu]Access{}}
	a.stripes, a.rights = s, new(rights)
	a.Steps.Add(s.releaseDevices)
	a.OnClose(&track.Hook{Run: s.awaitChange})
	if striping.Align != 0 {
		if err := layout.CheckAlign(striping.Align); err != nil {
			return nil, 0, asInvalid(err)
		}
	}
	if err := s.findPlaces(striping); err != nil {
		return nil, 0, err
	}
	props := make([]cudadrv.MemAllocationProp, len(s.places))
	for i, p := range s.places {
		props[i] = p.prop
	}
	for i, dev := range slices.Concat(striping.ReadOnly, striping.Mapping) {
		access := ReadWrite
		if i < len(striping.ReadOnly) {
			access = ReadOnly
		}
		g, err := s.admit(dev, access)
		if err != nil {
			return nil, 0, err
		}
		s.grants[g] = access
		a.rights.set(g, access)
		props = append(props, s.propAt(g.location()))
	}
	granule, err = vmm.Granule(props)
	return s, granule, err
}

func (s *stripes) propAt(location cudadrv.MemLocation) cudadrv.MemAllocationProp {
	prop := cudadrv.MemAllocationProp{Type: cudadrv.MemAllocationTypePinned, Location: location}
	if s.shareable {
		prop.RequestedHandleTypes = cudadrv.MemHandleTypePOSIXFileDescriptor
	}
	return prop
}

func (s *stripes) findPlaces(striping Striping) error {
	for _, dev := range striping.Resident {
		g, err := dev.retain()
		if err != nil {
			return err
		}
		s.a.Steps.Add(g.release)
		if err := errors.Join(g.require(g.Can.Stripe, "virtual memory management"),
			g.require(!s.shareable || g.Can.ShareStriped, "striped memory that processes can share")); err != nil {
			return err
		}
		s.places = append(s.places, place{s.propAt(g.location()), g.UUID})
	}
	for _, node := range striping.HostNodes {
		if node < 0 || node > math.MaxInt32 {
			return invalid("%d is not a NUMA node", node)
		}
		s.places = append(s.places, place{prop: s.propAt(cudadrv.MemLocation{Type: cudadrv.MemLocationTypeHostNUMA, ID: int32(node)})})
	}
	return nil
}

// admit checks that a device can be given some access, and holds it from now on.
func (s *stripes) admit(dev *Device, access Access) (*gpu, error) {
	g, err := dev.retain()
	if err != nil {
		return nil, err
	}
	if _, known := s.grants[g]; known {
		err = g.release()
	} else {
		s.grants[g] = NoAccess
	}
	if access == NoAccess {
		return g, err
	}
	err = joined(err, g.require(g.Can.Stripe, "virtual memory management"))
	for _, p := range s.places {
		if err != nil {
			break
		}
		if p.prop.Location.Type == cudadrv.MemLocationTypeDevice {
			err = checkAccess(g.Ordinal, int(p.prop.Location.ID))
		} else {
			err = g.require(g.Can.StripeHost, "stripes in host memory")
		}
	}
	return g, err
}

func (s *stripes) releaseDevices() (err error) {
	for g := range s.grants {
		err = joined(err, g.release())
	}
	return err
}

// reserve takes the address range for up to n stripes of a length.
func (s *stripes) reserve(length, n, granule, align int) (err error) {
	s.Length, s.reserved = length, length*n
	if s.Base, err = vmm.Reserve(&s.a.Steps, s.reserved, granule, align); err == nil {
		s.a.onRelease(func() error {
			s.turn <- struct{}{} // a trim may still be at work
			defer func() { <-s.turn }()
			return s.unmapFrom(0)
		})
	}
	return err
}

// mapTo maps stripes until there are n. A failure leaves those that were there before.
func (s *stripes) mapTo(ctx context.Context, n int) error {
	var grants []cudadrv.MemAccessDesc
	for g, access := range s.grants {
		if access != NoAccess {
			grants = append(grants, g.grant(access))
		}
	}
	defer func() { s.listed.Store(int64(s.Count)) }()
	return s.Grow(n, func(stripe int) (handle cudadrv.MemGenericAllocationHandle, err error) {
		prop := &s.places[stripe%len(s.places)].prop
		if err = ctx.Err(); err == nil {
			err = s.a.gpu.allocating(ctx, func() (err error) {
				handle, err = cudadrv.MemCreate(uint64(s.Length), prop, 0)
				return err
			})
		}
		if err != nil {
			err = fmt.Errorf("a stripe of %d bytes on %s: %w", s.Length, vmm.PlaceName(prop.Location), err)
		}
		return handle, err
	}, grants)
}

// unmapFrom is [vmm.Range.UnmapFrom], and keeps the count for readers right.
func (s *stripes) unmapFrom(n int) error {
	_, err := s.zeroing.Drain()
	err = joined(err, s.UnmapFrom(n))
	s.dirty, s.zeroed = min(s.dirty, s.Count*s.Length), min(s.zeroed, s.Count*s.Length)
	s.listed.Store(int64(s.Count))
	return err
}

// zero queues the zeroing of the mapped bytes from lo up to hi. The caller has the turn.
func (s *stripes) zero(lo, hi int) error {
	if lo >= hi {
		return nil
	}
	g := s.a.gpu
	for other, access := range s.grants {
		if access == ReadWrite && s.grants[g] != ReadWrite {
			g = other
		}
	}
	if s.zeroing.Queue() != &g.zeroer.q { // one point cannot stand for two GPUs' work
		if _, err := s.zeroing.Drain(); err != nil {
			return err
		}
	}
	return g.ctx.Do(func() (err error) {
		if s.grants[g] != ReadWrite { // no GPU may write, so one is allowed to for the moment
			if err := s.GrantFrom(lo/s.Length, []cudadrv.MemAccessDesc{g.grant(ReadWrite)}); err != nil {
				return err
			}
			defer func() {
				_, drainErr := s.zeroing.Drain()
				err = errors.Join(err, drainErr, s.GrantFrom(lo/s.Length, []cudadrv.MemAccessDesc{g.grant(s.grants[g])}))
			}()
		}
		done, err := g.zero(extent{s.Base + cudadrv.DevicePtr(lo), hi - lo})
		if err == nil {
			s.zeroing = done
		}
		return err
	})
}

// change runs fn, which alters the range, while the buffer is open and no other change runs.
func (s *stripes) change(ctx context.Context, op string, fn func() error) (err error) {
	defer func() { err = wrap(op, s.a.gpu, 0, err) }()
	if err := poll.Lock(ctx, s.turn); err != nil {
		return err
	}
	defer func() {
		<-s.turn
		err = joined(err, s.trimIfDue())
	}()
	if s.a.Closed() {
		return ErrClosed
	}
	return fn()
}

// awaitChange makes Close wait for a change that is under way. Later ones see that the buffer is closed.
func (s *stripes) awaitChange() error {
	s.turn <- struct{}{}
	<-s.turn
	return s.trimIfDue()
}

// awaitUnused waits for every use that began before now.
func (s *stripes) awaitUnused(ctx context.Context) error {
	if s.imports.Load() > 0 { // an import stays valid until it is closed
		return invalid("this process has imported the buffer: close those imports first")
	}
	return joined(s.zeroing.Await(ctx), s.a.AwaitUnused(ctx, extent{s.Base, s.reserved}.addresses()))
}

func (s *stripes) setAccess(ctx context.Context, dev *Device, access Access) error {
	return s.change(ctx, "set a buffer's access", func() error {
		if err := access.check(); err != nil {
			return err
		}
		g, err := s.admit(dev, access)
		if err != nil || s.grants[g] == access {
			return err
		}
		return s.a.rights.change(g, access, func() error { return s.awaitUnused(ctx) }, func() error {
			err := s.a.gpu.ctx.Do(func() error { return s.GrantFrom(0, []cudadrv.MemAccessDesc{g.grant(access)}) })
			if err == nil {
				s.grants[g] = access
			}
			return err
		})
	})
}

func (s *stripes) list() []Stripe {
	if s.a.Closed() {
		return nil
	}
	list := make([]Stripe, s.listed.Load())
	for i := range list {
		list[i] = Stripe{Offset: i * s.Length, Size: s.Length, Device: -1, HostNode: -1}
		if location := s.places[i%len(s.places)].prop.Location; location.Type == cudadrv.MemLocationTypeDevice {
			list[i].Device = int(location.ID)
		} else {
			list[i].HostNode = int(location.ID)
		}
	}
	return list
}
