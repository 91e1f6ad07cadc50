//go:build linux && (amd64 || arm64)

package sim

import (
	"fmt"
	"syscall"

	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/ccall"
)

const hostGranularity = 2 << 20

// reservation is a range of real addresses, so that the host can be granted access.
type reservation struct {
	base, size uint64
	view       view
}

// physical is memory from cuMemCreate. Its handle lasts while it is referred to or
// mapped, and holds the block once for all that.
type physical struct {
	handle     uint64
	prop       cu.MemAllocationProp
	dev        *device // nil on the host
	block      *block
	refs, maps int
}

func (p *physical) describe() string {
	if p.refs == 0 {
		return ""
	}
	place := "the host"
	if p.dev != nil {
		place = fmt.Sprintf("GPU %d", p.dev.ordinal)
	}
	return fmt.Sprintf("VMM handle %#x of %d bytes on %s (reference count %d)", p.handle, p.block.size, place, p.refs)
}

func (d *driver) dropPhysical(p *physical) {
	if p.refs+p.maps == 0 {
		delete(d.objects, p.handle)
		p.block.release()
	}
}

func (c *call) physical(i int) *physical { return resolve[*physical](c, c.a[i], cu.ErrInvalidValue) }

func granularity(dev *device) uint64 {
	if dev == nil {
		return hostGranularity
	}
	return dev.Granularity
}

// all refuses the call unless every device has a capability.
func (d *driver) all(capability Capability) {
	for _, dev := range d.devices {
		dev.require(capability)
	}
}

// locate returns the device at a location, or nil for the host's only NUMA node.
func (d *driver) locate(location cu.MemLocation) *device {
	if location.Type == cu.MemLocationTypeDevice {
		return d.device(int(location.ID))
	}
	valid(location.Type == cu.MemLocationTypeHostNUMA && location.ID == 0)
	d.all(HostNUMA)
	return nil
}

func (d *driver) reservation(address uint64) *reservation {
	if r := d.reservations[address]; r != nil {
		return r
	}
	for _, r := range d.reservations {
		if address-r.base < r.size {
			return r
		}
	}
	return nil
}

func (c *call) memGetAllocationGranularity() {
	prop := get[cu.MemAllocationProp](c.a[1])
	valid(c.uint(2) <= 1)
	put(c.a[0], granularity(c.locate(prop.Location)))
}

func (c *call) memAddressReserve() {
	size, alignment := c.a[1], c.a[2]
	finest, coarsest := c.devices[0].Granularity, uint64(hostGranularity)
	for _, dev := range c.devices {
		finest, coarsest = min(finest, dev.Granularity), max(coarsest, dev.Granularity)
	}
	valid(size > 0 && size%finest == 0 && alignment&(alignment-1) == 0 && c.a[3]%pageSize == 0 && c.a[4] == 0)
	alignment = max(alignment, coarsest)
	need(size < deviceBase && alignment < deviceBase, cu.ErrOutOfMemory)
	v := view{address: mmap(0, size+alignment, syscall.PROT_NONE, anonymous, -1, 0), size: size + alignment, refs: 1}
	need(v.address != 0, cu.ErrOutOfMemory)
	r := &reservation{roundUp(v.address, alignment), size, v}
	c.reservations[r.base] = r
	put(c.a[0], r.base)
}

func (c *call) memAddressFree() {
	r := c.reservations[c.a[0]]
	valid(r != nil && r.size == c.a[1] && c.overlapping(r.base, r.size) == nil)
	delete(c.reservations, r.base)
	r.view.release()
}

func (c *call) memCreate() {
	size, prop := c.a[1], get[cu.MemAllocationProp](c.a[2])
	valid(c.a[3] == 0 && prop.Type == cu.MemAllocationTypePinned)
	dev := c.locate(prop.Location)
	valid(size > 0 && size%granularity(dev) == 0)
	need(prop.RequestedHandleTypes&^cu.MemHandleTypePOSIXFileDescriptor == 0, cu.ErrNotSupported)
	needs, l := VMM, label{kind: physicalStore, size: size, gpu: -1}
	if prop.RequestedHandleTypes != 0 {
		needs |= FDSharing
	}
	if dev == nil {
		c.all(needs)
		need(size < maxHostMemory, cu.ErrOutOfMemory)
	} else {
		dev.require(needs)
		dev.needRoom(size)
		l.gpu = int32(dev.index)
	}
	s := c.heap
	if prop.RequestedHandleTypes != 0 {
		var err error
		s, err = newStore(l)
		need(err == nil, cu.ErrOutOfMemory)
		defer s.release()
	}
	p := &physical{prop: prop, dev: dev, block: s.allocate(size), refs: 1}
	if dev != nil {
		dev.used += size
		p.block.gone = func() { dev.used -= size }
	}
	p.handle = c.adopt(p)
	put(c.a[0], p.handle)
}

func (c *call) memRelease() {
	p := c.physical(0)
	if p.refs == 0 {
		c.fault("use after free: %s was given the handle %#x, which was released already", c.name, p.handle)
		refuse(cu.ErrInvalidValue)
	}
	p.refs--
	c.dropPhysical(p)
}

func (c *call) memMap() {
	address, size, p := c.a[0], c.a[1], c.physical(3)
	within := c.reservation(address)
	valid(c.a[4] == 0 && within != nil && size > 0 && (address|size)%granularity(p.dev) == 0)
	if size > within.base+within.size-address {
		// The real driver lets this pass.
		c.fault("illegal address: %s runs past the end of the reservation of %d bytes at %#x", c.name, within.size, within.base)
		refuse(cu.ErrInvalidValue)
	}
	need(c.a[2] == 0 && size == p.block.size, cu.ErrNotSupported)
	valid(c.overlapping(address, size) == nil)
	p.maps++
	p.block.hold()
	c.place(&region{
		kind: mappedMemory, base: address, size: size, block: p.block, dev: p.dev,
		physical: p, reservation: within, grants: grants{},
	})
}

// mappings returns the whole mappings that make up a range.
func (d *driver) mappings(address, size uint64) []piece {
	pieces, missing := d.span(d.starting(address, mappedMemory), address, size, serials.Load())
	last := pieces[len(pieces)-1]
	valid(missing == 0 && last.n == last.size)
	return pieces
}

func (c *call) memUnmap() {
	for _, p := range c.mappings(c.a[0], c.a[1]) {
		c.synchronize(p.implicit)
	}
	for _, p := range c.mappings(c.a[0], c.a[1]) {
		if p.hostCanReach() {
			mmap(p.base, p.size, syscall.PROT_NONE, anonymous|syscall.MAP_FIXED, -1, 0)
		}
		c.free(p.region, "unmapped")
		p.physical.maps--
		c.dropPhysical(p.physical)
	}
}

// mappingsAround is mappings for a range that may have holes between its ends. The
// real driver accepts those when it sets access, though they are not allowed.
func (c *call) mappingsAround(address, size uint64) (pieces []piece) {
	first, last := c.starting(address, mappedMemory), c.find(address+size-1)
	valid(last != nil && last.base >= address && last.base+last.size == address+size)
	var covered uint64
	for _, r := range c.regions[c.index(first.base) : c.index(last.base)+1] {
		valid(r.kind == mappedMemory)
		pieces, covered = append(pieces, piece{r, 0, r.size}), covered+r.size
	}
	if covered < size {
		c.fault("illegal address: %s was given %d bytes at %#x, of which %d are not mapped", c.name, size, address, size-covered)
	}
	return pieces
}

func (c *call) memSetAccess() {
	pieces, descriptions := c.mappingsAround(c.a[0], c.a[1]), ccall.Slice[cu.MemAccessDesc](c.a[2], c.a[3])
	valid(len(descriptions) > 0)
	for _, description := range descriptions {
		validAccess(description.Flags)
		dev := c.locate(description.Location)
		for _, p := range pieces {
			if dev == nil {
				need(p.dev == nil, cu.ErrNotSupported)
				continue
			}
			dev.require(VMM)
			need(p.dev == nil || dev.reaches(p.dev) || description.Flags == cu.MemAccessFlagsProtNone, cu.ErrInvalidDevice)
		}
	}
	for _, description := range descriptions {
		dev := c.locate(description.Location)
		for _, p := range pieces {
			if dev == nil {
				p.bytes()
				p.block.dirty = true
				// The access flags have the values of mmap's protections.
				need(p.block.mapAt(p.base, p.size, int(description.Flags)), cu.ErrOutOfMemory)
			}
			p.grants.set(dev, description.Flags)
		}
	}
}

func (c *call) mapping(i int) *region {
	r := c.find(c.a[i])
	valid(r != nil && r.kind == mappedMemory)
	return r
}

func (c *call) memGetAccess() {
	dev := c.locate(get[cu.MemLocation](c.a[1]))
	put(c.a[0], uint64(c.mapping(2).grants.at(dev, serials.Load())))
}

func (c *call) memRetainAllocationHandle() {
	p := c.mapping(1).physical
	p.refs++
	put(c.a[0], p.handle)
}

func (c *call) memGetAllocationProperties() { put(c.a[0], c.physical(1).prop) }

// isDescriptor reads the handle type, which every export and import takes third.
func (c *call) isDescriptor() bool {
	return cu.MemAllocationHandleType(c.uint(2)) == cu.MemHandleTypePOSIXFileDescriptor
}

func (c *call) memExport() {
	p := c.physical(1)
	valid(c.a[0] != 0 && c.isDescriptor() && c.a[3] == 0 && p.block.store.kind == physicalStore && !p.block.borrowed)
	put(c.a[0], int32(duplicate(p.block.store.fd)))
}

func (c *call) memImport() {
	need(c.isDescriptor(), cu.ErrNotSupported)
	l := labelOf(c.int(1), physicalStore)
	p := &physical{refs: 1, prop: cu.MemAllocationProp{
		Type: cu.MemAllocationTypePinned, RequestedHandleTypes: cu.MemHandleTypePOSIXFileDescriptor,
		Location: cu.MemLocation{Type: cu.MemLocationTypeHostNUMA},
	}}
	if l.gpu >= 0 {
		p.dev = c.byIndex(l.gpu)
		p.dev.require(VMM | FDSharing)
		p.prop.Location = cu.MemLocation{Type: cu.MemLocationTypeDevice, ID: int32(p.dev.ordinal)}
	}
	s := &store{label: l, fd: duplicate(c.int(1)), refs: 1}
	defer s.release()
	p.block = s.attach(pageSize, l.size)
	p.handle = c.adopt(p)
	put(c.a[0], p.handle)
}
