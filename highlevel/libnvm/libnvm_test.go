package libnvm

import (
	"errors"
	"io/fs"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
	"github.com/cubind/cubind/internal/ccall"
)

// standIn answers the module's ioctls as the module does, traps included.
type standIn struct {
	t        *testing.T
	register uint64
	stride   uint64 // between pages on the bus, in pages
	short    bool   // pin one page too few, and succeed
	errno    syscall.Errno
	pinned   []pinned
	closed   bool
}

type pinned struct {
	thread  int
	address uint64
}

func (k *standIn) capabilities() (uint64, error) { return k.register, nil }
func (k *standIn) Close() error                  { k.closed = true; return nil } // this releases nothing

func (k *standIn) ioctl(request uint32, argument []uint64) error {
	assert.EqualValues(k.t, 1<<30|len(argument)*8<<16|0x80<<8, request&^0xff, "_IOW(0x80, nr, argument)")
	if request&0xff == 3 {
		i := slices.IndexFunc(k.pinned, func(p pinned) bool {
			return p.thread == ccall.Thread() && (p.address == argument[0]&^4095 || p.address == argument[0]&^0xffff)
		})
		if i < 0 {
			return syscall.EINVAL
		}
		info, err := highlevel.Classify(cudadrv.DevicePtr(argument[0]), 1)
		assert.True(k.t, err == nil && info.Kind != highlevel.KindPageable, "the memory was freed before it was unmapped")
		k.pinned = slices.Delete(k.pinned, i, i+1)
		return nil
	}
	if k.errno != 0 && k.errno != syscall.EFAULT {
		return k.errno
	}
	k.pinned = append(k.pinned, pinned{ccall.Thread(), argument[0]})
	if k.errno != 0 {
		return k.errno
	}
	page, pages := map[uint32]uint64{1: 4096, 2: 65536}[request&0xff], cubind.Ptr[uint64](argument[2]).Slice(int(argument[1]))
	if k.short {
		pages = pages[:len(pages)-1]
	}
	for i := range pages {
		pages[i] = 0x10000000 + uint64(i)*k.stride*page
	}
	return nil
}

func setUp(t *testing.T) (*standIn, *Controller, func(int, bool) *highlevel.Buffer[byte]) {
	t.Helper()
	cudatest.Simulate(t, cudatest.GPUs(1))
	dev, err := highlevel.Open(0)
	require.NoError(t, err)
	k := &standIn{t: t, register: 4 << 52, stride: 1}
	c, err := newController(k, 4096)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, errors.Join(c.Close(), c.Close(), dev.Close()))
		assert.Empty(t, k.pinned)
		assert.True(t, k.closed)
	})
	return k, c, func(size int, host bool) *highlevel.Buffer[byte] {
		buffer, err := highlevel.AllocAligned[byte](dev, size, highlevel.AlignOptions{DMA: true, Host: host})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, buffer.Close()) })
		return buffer
	}
}

func TestThereIsOneBusAddressForEachControllerPage(t *testing.T) {
	k, c, alloc := setUp(t)
	for _, want := range []struct {
		host                bool
		stride              uint64
		second, seventeenth uint64
	}{{false, 1, 0x1000, 0x10000}, {false, 3, 0x1000, 0x30000}, {true, 1, 0x1000, 0x10000}, {true, 2, 0x2000, 0x20000}} {
		k.stride = want.stride
		buffer := alloc(65537, want.host)
		m, err := highlevel.MapDMA(buffer, c)
		require.NoError(t, err)
		require.Len(t, m.BusAddresses, 32)
		assert.Equal(t, []uint64{want.second, want.seventeenth}, []uint64{m.BusAddresses[1] - 0x10000000, m.BusAddresses[16] - 0x10000000})
		assert.Equal(t, want.stride == 1, m.Contiguous)
		require.NoError(t, buffer.Close())
		assert.Empty(t, k.pinned)
	}
}

func TestAnyGoroutineMayMapAndUnmap(t *testing.T) {
	k, c, alloc := setUp(t)
	made := make(chan *Mapping, 32)
	var wg sync.WaitGroup
	for i := range cap(made) {
		buffer := alloc(1, i%2 == 0)
		wg.Go(func() {
			m, err := highlevel.MapDMA(buffer, c)
			if made <- m; assert.NoError(t, err) {
				assert.NoError(t, (<-made).Close())
			}
		})
	}
	wg.Wait()
	assert.Empty(t, k.pinned)
}

func TestFailuresLeaveNothingPinned(t *testing.T) {
	k, c, alloc := setUp(t)
	buffer := alloc(1<<17, false)
	fails := func(memory highlevel.Memory, text string) {
		t.Helper()
		before := len(k.pinned)
		_, err := highlevel.MapDMA(memory, c)
		require.ErrorContains(t, err, text)
		assert.Len(t, k.pinned, before)
	}
	fails(buffer.Slice(4096, 8192), "multiple of 65536")
	for k.errno = range map[syscall.Errno]bool{syscall.EFAULT: true, syscall.ENOMEM: true} {
		fails(buffer, k.errno.Error())
	}
	k.errno = syscall.EINVAL
	fails(buffer, "built with CUDA")
	k.errno, k.short = 0, true
	fails(buffer, "only a part")
	k.short = false
	_, err := highlevel.MapDMA(buffer, c)
	require.NoError(t, err)
	fails(buffer, "mapped already")
	require.NoError(t, c.Close())
	fails(buffer, "closed")
}

func TestOpenChecksTheNodeAndThePageSize(t *testing.T) {
	_, err := Open(t.TempDir() + "/libnvm0")
	require.ErrorIs(t, err, fs.ErrNotExist)
	k := &standIn{register: 1<<48 | 4<<52}
	_, err = newController(k, 4096)
	require.ErrorContains(t, err, "8192 to 65536")
	assert.True(t, k.closed)
}
