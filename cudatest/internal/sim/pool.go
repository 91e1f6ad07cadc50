//go:build linux && (amd64 || arm64)

package sim

import (
	"fmt"
	"maps"
	"slices"

	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/ccall"
)

type pool struct {
	handle   uint64
	dev      *device
	store    *store // nil unless it can be shared
	imported bool
	exported bool // until then, none of its pointers can be
	grants   grants

	limit, threshold       uint64
	used, usedHigh         uint64
	reserved, reservedHigh uint64
	noReuse                [cu.MemPoolAttrReuseAllowInternalDependencies + 1]bool
	// unseen holds what each stream has freed, until a synchronize has waited for that.
	// A query does not count. Until then, nothing takes the memory from the pool.
	unseen map[*stream]unseenFree
	// stranded is what cuMemFree freed, which the driver goes on counting as used.
	stranded  uint64
	destroyed bool
}

// unseenFree is memory that was freed in stream order, by the op at a tick.
type unseenFree struct {
	tick
	size uint64
}

// reclaim takes back the memory of the frees that a synchronize has waited for.
func (d *driver) reclaim(waitedFor func(tick) bool) {
	for p := range d.pools {
		maps.DeleteFunc(p.unseen, func(_ *stream, f unseenFree) bool { return waitedFor(f.tick) })
		p.trim(p.threshold)
	}
	for _, dev := range d.devices {
		dev.unseen = slices.DeleteFunc(dev.unseen, func(f unseenFree) bool {
			seen := waitedFor(f.tick)
			if seen {
				dev.used -= f.size
			}
			return seen
		})
	}
}

// poolPointer is what the data of an exported pointer holds.
type poolPointer struct{ nonce, offset, size uint64 }

func (d *driver) newPool(dev *device) *pool {
	p := &pool{dev: dev, grants: grants{}, unseen: map[*stream]unseenFree{}}
	maps.Copy(p.grants, dev.leftGrants)
	dev.leftGrants = nil
	p.grants.set(dev, cu.MemAccessFlagsProtReadWrite)
	p.handle = d.adopt(p)
	d.pools[p], dev.pools[p] = true, true
	return p
}

func (p *pool) describe() string {
	if p == p.dev.defaultPool {
		return ""
	}
	return fmt.Sprintf("memory pool %#x on GPU %d", p.handle, p.dev.ordinal)
}

func (p *pool) reserve(size uint64) {
	p.dev.used += size - p.reserved
	p.reserved, p.reservedHigh = size, max(p.reservedHigh, size)
}

func (p *pool) trim(keep uint64) {
	for _, f := range p.unseen {
		if !p.destroyed {
			keep = max(keep, p.used+f.size)
		}
	}
	p.reserve(min(p.reserved, roundUp(max(p.used, min(keep, p.reserved)), p.dev.Granularity)))
}

func (p *pool) giveBack(r *region) {
	if !p.imported {
		p.used -= r.size
	}
	if p.destroyed {
		p.trim(0)
	}
}

func (c *call) pool(i int) *pool { return resolve[*pool](c, c.a[i], cu.ErrInvalidValue) }

func (c *call) poolDevice(i int) *device {
	dev := c.device(c.int(i))
	dev.require(Pools)
	return dev
}

func (c *call) poolCreate() {
	props := get[cu.MemPoolProps](c.a[1])
	valid(props.AllocType == cu.MemAllocationTypePinned && props.Location.Type != cu.MemLocationTypeInvalid)
	need(props.Location.Type == cu.MemLocationTypeDevice, cu.ErrNotSupported)
	valid(props.Location.ID >= 0 && int(props.Location.ID) < len(c.devices))
	dev := c.devices[props.Location.ID]
	dev.require(Pools)
	need(props.HandleTypes&^cu.MemHandleTypePOSIXFileDescriptor == 0, cu.ErrNotSupported)
	var s *store
	if props.HandleTypes != 0 {
		dev.require(PoolSharing)
		var err error
		s, err = newStore(label{kind: poolStore, gpu: int32(dev.index)})
		need(err == nil, cu.ErrOutOfMemory)
	}
	p := c.newPool(dev)
	p.store, p.limit = s, props.MaxSize
	put(c.a[0], p.handle)
}

func (c *call) poolDestroy() {
	p := c.pool(0)
	valid(p != p.dev.defaultPool)
	delete(c.objects, p.handle)
	delete(c.pools, p)
	delete(p.dev.pools, p)
	if p.imported {
		delete(c.importedPools, p.store.nonce)
	}
	p.destroyed, p.dev.leftGrants = true, p.grants
	p.trim(0)
	if p.dev.currentPool == p {
		p.dev.currentPool = p.dev.defaultPool
	}
	if p.store != nil {
		p.store.release()
	}
}

func (c *call) poolSetAttribute() {
	switch p, attribute := c.pool(0), cu.MemPoolAttribute(c.uint(1)); attribute {
	case cu.MemPoolAttrReuseFollowEventDependencies, cu.MemPoolAttrReuseAllowOpportunistic, cu.MemPoolAttrReuseAllowInternalDependencies:
		p.noReuse[attribute] = get[int32](c.a[2]) == 0
	case cu.MemPoolAttrReleaseThreshold:
		p.threshold = get[uint64](c.a[2])
	case cu.MemPoolAttrReservedMemHigh:
		valid(get[uint64](c.a[2]) == 0)
		p.reservedHigh = p.reserved
	case cu.MemPoolAttrUsedMemHigh:
		valid(get[uint64](c.a[2]) == 0)
		p.usedHigh = p.used
	default:
		refuse(cu.ErrInvalidValue)
	}
}

func (c *call) poolGetAttribute() {
	switch p, attribute := c.pool(0), cu.MemPoolAttribute(c.uint(1)); attribute {
	case cu.MemPoolAttrReuseFollowEventDependencies, cu.MemPoolAttrReuseAllowOpportunistic, cu.MemPoolAttrReuseAllowInternalDependencies:
		put(c.a[2], flag(!p.noReuse[attribute]))
	case cu.MemPoolAttrReleaseThreshold:
		put(c.a[2], p.threshold)
	case cu.MemPoolAttrReservedMemCurrent:
		put(c.a[2], p.reserved)
	case cu.MemPoolAttrReservedMemHigh:
		put(c.a[2], p.reservedHigh)
	case cu.MemPoolAttrUsedMemCurrent:
		put(c.a[2], p.used+p.stranded)
	case cu.MemPoolAttrUsedMemHigh:
		put(c.a[2], p.usedHigh)
	default:
		refuse(cu.ErrInvalidValue)
	}
}

func (c *call) poolSetAccess() {
	p, descriptions := c.pool(0), ccall.Slice[cu.MemAccessDesc](c.a[1], c.a[2])
	for _, description := range descriptions {
		valid(description.Location.Type == cu.MemLocationTypeDevice)
		validAccess(description.Flags)
		dev := c.locate(description.Location)
		need(!p.imported || description.Flags != cu.MemAccessFlagsProtRead, cu.ErrNotSupported)
		need(dev != p.dev || description.Flags == cu.MemAccessFlagsProtReadWrite, cu.ErrInvalidDevice)
		need(dev.reaches(p.dev) || description.Flags == cu.MemAccessFlagsProtNone, cu.ErrInvalidDevice)
	}
	for _, description := range descriptions {
		p.grants.set(c.locate(description.Location), description.Flags)
	}
}

func (c *call) poolGetAccess() {
	put(c.a[0], c.pool(1).grants.at(c.locate(get[cu.MemLocation](c.a[2])), serials.Load()))
}

func (c *call) poolTrimTo()              { c.pool(0).trim(c.a[1]) }
func (c *call) deviceGetDefaultMemPool() { put(c.a[0], c.poolDevice(1).defaultPool.handle) }
func (c *call) deviceGetMemPool()        { put(c.a[0], c.poolDevice(1).currentPool.handle) }

func (c *call) deviceSetMemPool() {
	dev, p := c.poolDevice(0), c.pool(1)
	valid(p.dev == dev && !p.imported)
	dev.currentPool = p
}

func (c *call) memAllocAsync() {
	s := c.stream(2)
	s.ctx.dev.require(Pools)
	c.allocFrom(s.ctx.dev.currentPool, s)
}

func (c *call) memAllocFromPoolAsync() { c.allocFrom(c.pool(2), c.stream(3)) }

func (c *call) allocFrom(p *pool, s *stream) {
	size := c.a[1]
	valid(!p.imported)
	if size == 0 {
		put(c.a[0], uint64(0))
		return
	}
	need(size <= p.dev.Memory, cu.ErrOutOfMemory)
	reserved := max(p.reserved, roundUp(p.used+size, p.dev.Granularity))
	need(p.limit == 0 || reserved <= roundUp(p.limit, p.dev.Granularity), cu.ErrOutOfMemory)
	if reserved-p.reserved > p.dev.Memory-p.dev.used {
		p.dev.trimPools()
		reserved = max(p.reserved, roundUp(p.used+size, p.dev.Granularity))
	}
	need(reserved-p.reserved <= p.dev.Memory-p.dev.used, cu.ErrOutOfMemory)
	from := c.heap
	if p.store != nil {
		from = p.store
	}
	r := c.place(&region{kind: poolMemory, size: size, block: from.allocate(size), dev: p.dev, pool: p, grants: p.grants})
	p.reserve(reserved)
	p.used += size
	p.usedHigh = max(p.usedHigh, p.used)
	r.ready = c.enqueue(s, c.name, nil)
	put(c.a[0], r.base)
}

func (c *call) memFreeAsync() {
	s, d := c.stream(1), c.driver
	if c.a[0] == 0 {
		return
	}
	r := d.starting(c.a[0], poolMemory, deviceMemory)
	d.vacate(r)
	o := d.enqueue(s, c.name, nil)
	if r.pool != nil {
		r.pool.unseen[s] = unseenFree{o.tick, max(r.pool.unseen[s].size, r.size)}
	} else {
		r.dev.used += r.size
		r.dev.unseen = append(r.dev.unseen, unseenFree{o.tick, r.size})
	}
	o.cleanup = func() {
		if r.ready != nil && !o.follows(r.ready.tick) {
			d.fault("missing wait: %v frees %s with no wait for %v, which allocates it", o, r.describe(), r.ready)
		}
		d.end(r, "freed in stream order", o.follows)
	}
}

func (c *call) poolExport() {
	p := c.pool(1)
	valid(c.a[0] != 0 && c.isDescriptor() && c.a[3] == 0 && p.store != nil && !p.imported)
	p.exported = true
	put(c.a[0], int32(duplicate(p.store.fd)))
}

// poolImport does not count: a second import gives the same handle, and the first destroy ends both.
func (c *call) poolImport() {
	valid(c.isDescriptor() && c.a[3] == 0)
	l := labelOf(c.int(1), poolStore)
	dev := c.byIndex(l.gpu)
	dev.require(Pools | PoolSharing)
	if c.importedPools[l.nonce] == nil {
		s := &store{label: l, fd: duplicate(c.int(1)), refs: 1}
		p := c.newPool(dev)
		p.store, p.imported, c.importedPools[l.nonce] = s, true, p
	}
	put(c.a[0], c.importedPools[l.nonce].handle)
}

func (c *call) poolExportPointer() {
	r := c.find(c.a[1])
	valid(r != nil && r.kind == poolMemory && r.pool.exported)
	r.block.share()
	put(c.a[0], encode(poolPointer{r.pool.store.nonce, r.block.offset, r.size}))
}

// poolImportPointer does not count: a second import gives the same address, and
// the first free ends both.
func (c *call) poolImportPointer() {
	p, data := c.pool(1), decode[poolPointer](get[opaque](c.a[2]))
	valid(p.imported && data.nonce == p.store.nonce)
	key := importKey{p, data.nonce, data.offset}
	if c.imports[key] == nil {
		b := p.store.join(data.offset, data.size)
		c.imports[key] = c.place(&region{kind: poolMemory, size: b.size, block: b, dev: p.dev, pool: p, grants: p.grants, source: key})
	}
	put(c.a[0], c.imports[key].base)
}
