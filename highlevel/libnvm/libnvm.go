// Package libnvm is a client of the libnvm kernel module, which pins host or GPU
// memory for an NVMe controller that a program drives itself, and gives its bus addresses.
//
// It has been tested only against a stand-in for the module's ioctls, never with
// the module or a controller. It imports highlevel, whose Mapper it implements.
package libnvm

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"sync"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/highlevel"
)

// The module's requests.
const (
	mapHost   = 0x40188001
	mapDevice = 0x40188002
	unmap     = 0x40088003
)

const (
	// gpuPage is the unit in which GPU memory is pinned. The module also finds a
	// mapping by an address rounded down to it, so host memory needs it too.
	gpuPage = 64 << 10
	// maxPages bounds one mapping, at 1 TiB of the smallest pages.
	maxPages = 1 << 28
	// unwritten marks the addresses that a short pin leaves out, yet reports as a success.
	unwritten = math.MaxUint64
)

// kernel is the boundary to the module.
type kernel interface {
	ioctl(request uint32, argument []uint64) error
	// capabilities reads the controller's CAP register.
	capabilities() (uint64, error)
	Close() error
}

// Controller is an open NVMe controller. It is safe for concurrent use.
type Controller struct {
	kernel   kernel
	pageSize int
	// A mapping belongs to the thread that made it, so one thread makes every request.
	requests chan func()

	mu       sync.Mutex
	mappings map[uint64]*Mapping // by address
	closed   bool
}

// Mapping is memory that the controller can reach.
type Mapping struct {
	// BusAddresses has one address for each controller page, in order.
	BusAddresses []uint64
	PageSize     int
	// Contiguous is true if each page follows the one before on the bus.
	Contiguous bool

	controller *Controller
	address    uint64
}

// Open opens a device node such as /dev/libnvm0, which usually needs root.
func Open(path string) (*Controller, error) {
	k, err := openKernel(path)
	if err != nil {
		return nil, fmt.Errorf("libnvm: %w", err)
	}
	return newController(k, os.Getpagesize())
}

func newController(k kernel, pageSize int) (*Controller, error) {
	register, err := k.capabilities()
	least, most := 4096<<(register>>48&0xf), 4096<<(register>>52&0xf)
	if err == nil && (pageSize < least || pageSize > min(most, gpuPage)) {
		err = fmt.Errorf("%w: the controller takes pages of %d to %d bytes, and the host's have %d", errors.ErrUnsupported, least, most, pageSize)
	}
	if err != nil {
		return nil, fmt.Errorf("libnvm: %w", errors.Join(err, k.Close()))
	}
	c := &Controller{kernel: k, pageSize: pageSize, requests: make(chan func()), mappings: map[uint64]*Mapping{}}
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		for request := range c.requests {
			request()
		}
	}()
	return c, nil
}

// ioctl makes a request on the controller's thread. The caller holds mu.
func (c *Controller) ioctl(request uint32, argument ...uint64) error {
	result := make(chan error)
	c.requests <- func() { result <- c.kernel.ioctl(request, argument) }
	return <-result
}

// Map pins a window that starts at a multiple of 64 KiB and is whole pages, as
// those of highlevel.AllocAligned with DMA are. Call it through highlevel.MapDMA.
//
// For GPU memory the module gives the bus addresses of its first controller,
// which hold for the others only without an IOMMU.
func (c *Controller) Map(window highlevel.Window) (*Mapping, error) {
	m, err := c.pin(window)
	if err != nil {
		return nil, fmt.Errorf("libnvm: map %d bytes at %#x: %w", window.Size, window.Address, err)
	}
	return m, nil
}

func (c *Controller) pin(window highlevel.Window) (*Mapping, error) {
	request, page := uint32(mapDevice), gpuPage
	if window.Kind == highlevel.KindPinned {
		request, page = mapHost, c.pageSize
	} else if window.Kind != highlevel.KindDevice {
		return nil, fmt.Errorf("%w: the module pins pinned and plain device memory, not %v", errors.ErrUnsupported, window.Kind)
	}
	if window.Address%gpuPage != 0 || window.Size <= 0 || window.Size%page != 0 || window.Size/c.pageSize > maxPages {
		return nil, fmt.Errorf("%w: it must start at a multiple of %d, and be up to %d whole pages of %d bytes", highlevel.ErrInvalid, gpuPage, maxPages, page)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, highlevel.ErrClosed
	} else if c.mappings[window.Address] != nil {
		return nil, fmt.Errorf("%w: the address is mapped already, and the module could not tell the two apart", highlevel.ErrInvalid)
	}
	pages := make([]uint64, window.Size/page)
	for i := range pages {
		pages[i] = unwritten
	}
	var pin runtime.Pinner
	defer pin.Unpin()
	err := c.ioctl(request, window.Address, uint64(len(pages)), uint64(cubind.Pin(&pin, pages)))
	if err == nil && pages[len(pages)-1] == unwritten {
		err = errors.New("the module pinned only a part; the limit on locked memory may be too low")
	} else if err != nil && !leavesMapping(err) {
		return nil, explain(err, request)
	}
	if err != nil {
		_ = c.ioctl(unmap, window.Address) // there may be no mapping, and err is what matters
		return nil, err
	}
	m := &Mapping{PageSize: c.pageSize, controller: c, address: window.Address}
	m.BusAddresses, m.Contiguous = expand(pages, page, c.pageSize)
	c.mappings[m.address] = m
	return m, nil
}

// expand splits pages of one size into the controller's smaller ones.
func expand(pages []uint64, size, controllerSize int) (addresses []uint64, contiguous bool) {
	addresses, contiguous = make([]uint64, 0, len(pages)*(size/controllerSize)), true
	for i, page := range pages {
		contiguous = contiguous && (i == 0 || page == pages[i-1]+uint64(size))
		for offset := 0; offset < size; offset += controllerSize {
			addresses = append(addresses, page+uint64(offset))
		}
	}
	return addresses, contiguous
}

// Close unpins the memory. The controller must have finished with it. It may be called more than once.
func (m *Mapping) Close() error {
	if m == nil || m.controller == nil {
		return nil
	}
	m.controller.mu.Lock()
	defer m.controller.mu.Unlock()
	return m.unpin()
}

// Closed reports whether the mapping, or its controller, has been closed.
func (m *Mapping) Closed() bool {
	m.controller.mu.Lock()
	defer m.controller.mu.Unlock()
	return m.controller.mappings[m.address] != m
}

func (m *Mapping) unpin() error {
	c := m.controller
	if c.mappings[m.address] != m {
		return nil
	}
	delete(c.mappings, m.address)
	if err := c.ioctl(unmap, m.address); err != nil {
		return fmt.Errorf("libnvm: unmap %#x: %w", m.address, err)
	}
	return nil
}

// Close ends the mappings that are left, and closes the device. Do not skip it:
// the module keeps pages pinned even after the process exits.
func (c *Controller) Close() (err error) {
	if c == nil || c.requests == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil
	}
	c.closed = true
	for _, m := range c.mappings {
		err = errors.Join(err, m.unpin())
	}
	close(c.requests)
	return errors.Join(err, c.kernel.Close())
}
