// Package ipcmap maps the memory that a lease describes: plain, pool, striped or growable memory of another process.
//
// It imports lease and vmm. Its caller checks that the GPU is capable of the mapping, and makes the context current.
package ipcmap

import (
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/highlevel/internal/lease"
	"github.com/cubind/cubind/highlevel/internal/undo"
	"github.com/cubind/cubind/highlevel/internal/vmm"
)

// GPU is the one that memory is mapped for.
type GPU struct {
	Context *driver.Context
	Ordinal int
	UUID    ipcwire.ID
	Pools   *Pools
	// WhenIdle runs a call that waits for the whole GPU.
	WhenIdle func(call func() error) error
}

func (g *GPU) location() cudadrv.MemLocation {
	return cudadrv.MemLocation{Type: cudadrv.MemLocationTypeDevice, ID: int32(g.Ordinal)}
}

func (g *GPU) grant(readOnly bool) cudadrv.MemAccessDesc {
	if readOnly {
		return cudadrv.MemAccessDesc{Location: g.location(), Flags: cudadrv.MemAccessFlagsProtRead}
	}
	return cudadrv.MemAccessDesc{Location: g.location(), Flags: cudadrv.MemAccessFlagsProtReadWrite}
}

// Mapping is where another process's allocation lies here.
type Mapping struct {
	Base     cudadrv.DevicePtr
	Size     int
	Growable *Growable // nil for any other kind
}

// CheckGrant fails unless an exporter's answer suits the key, and has the descriptors that it should.
func CheckGrant(grant *lease.Grant) error {
	kind, files, want := grant.Key.Kind, 0, ipcwire.Granted
	switch kind {
	case ipcwire.Pool:
		files = 1
	case ipcwire.Striped:
		files = max(len(grant.Grant.Stripes), 1)
	case ipcwire.Growable:
		want = ipcwire.GrantedGrowable
	case ipcwire.Event:
		files, want = 1, ipcwire.GrantedEvent
	}
	if grant.Type != want {
		return errs.Because(errs.ErrNoExporter, "it answered with a message of type %d, not %d", grant.Type, want)
	}
	return lease.CheckFiles(grant.Files, files)
}

// Open maps the memory of a grant that has been checked. It adds the steps that unmap it, which need the
// context too, and which the caller runs after a failure. explain adds to the driver's later refusals, as a buffer grows.
func (m *Mapping) Open(g *GPU, grant *lease.Grant, explain func(error) error, steps *undo.List) (err error) {
	m.Size = int(grant.Key.Size)
	switch grant.Key.Kind {
	case ipcwire.Plain:
		m.Base, m.Size, err = OpenPlain(g, grant.Grant.Handle, steps)
		return err
	case ipcwire.Pool:
		return m.openPooled(g, grant, steps)
	case ipcwire.Growable:
		return m.openGrowable(g, grant, explain, steps)
	}
	stripes, err := m.reserve(m.Size/len(grant.Files), len(grant.Files), steps)
	if err != nil {
		return err
	}
	return stripes.MapFiles(grant.Files, g.grant(grant.Key.ReadOnly))
}

// OpenPlain opens CUDA's handle of plain memory. It returns the size that the driver really mapped.
func OpenPlain(g *GPU, handle [64]byte, steps *undo.List) (cudadrv.DevicePtr, int, error) {
	ptr, err := cudadrv.IPCOpenMemHandle(cudadrv.IPCMemHandle{Reserved: handle}, cudadrv.IPCMemLazyEnablePeerAccess)
	if err != nil {
		return 0, 0, err
	}
	steps.Add(func() error { return g.WhenIdle(func() error { return cudadrv.IPCCloseMemHandle(ptr) }) })
	base, size, err := cudadrv.MemGetAddressRange(ptr)
	return ptr, int(base + cudadrv.DevicePtr(size) - ptr), err
}

// reserve takes the addresses for n stripes of a length.
func (m *Mapping) reserve(length, n int, steps *undo.List) (stripes *vmm.Range, err error) {
	if length <= 0 || n == 0 {
		return nil, errs.Because(errs.ErrBadKey, "%d bytes cannot have %d stripes of %d", m.Size, n, length)
	}
	m.Size = length * n
	// The stripe's length suits every device, so its power of two is enough alignment.
	if m.Base, err = vmm.Reserve(steps, m.Size, min(length&-length, 1<<30), 0); err != nil {
		return nil, err
	}
	stripes = &vmm.Range{Base: m.Base, Length: length}
	steps.Add(func() error { return stripes.UnmapFrom(0) })
	return stripes, nil
}
