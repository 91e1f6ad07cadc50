package vmm_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/undo"
	"github.com/cubind/cubind/highlevel/internal/vmm"
)

var (
	prop = cudadrv.MemAllocationProp{
		Type: cudadrv.MemAllocationTypePinned, RequestedHandleTypes: cudadrv.MemHandleTypePOSIXFileDescriptor,
		Location: cudadrv.MemLocation{Type: cudadrv.MemLocationTypeDevice},
	}
	grants = []cudadrv.MemAccessDesc{{Location: prop.Location, Flags: cudadrv.MemAccessFlagsProtReadWrite}}
)

// start makes a simulated GPU's context current. The simulator fails the test if anything is left at its end.
func start(t *testing.T) (granule int) {
	cudatest.Simulate(t, cudatest.GPUs(1))
	runtime.LockOSThread()
	require.NoError(t, cudadrv.Init(0))
	ctx, err := cudadrv.DevicePrimaryCtxRetain(0)
	require.NoError(t, err)
	require.NoError(t, cudadrv.CtxSetCurrent(ctx))
	t.Cleanup(func() { assert.NoError(t, cudadrv.DevicePrimaryCtxRelease(0)) })
	granule, err = vmm.Granule([]cudadrv.MemAllocationProp{prop})
	require.NoError(t, err)
	return granule
}

func reserve(t *testing.T, length, n int) *vmm.Range {
	var steps undo.List
	base, err := vmm.Reserve(&steps, length*n, length, 0)
	require.NoError(t, err)
	r := &vmm.Range{Base: base, Length: length}
	t.Cleanup(func() { assert.NoError(t, steps.Fail(r.UnmapFrom(0))) })
	return r
}

func creating(length, failAt int) func(int) (cudadrv.MemGenericAllocationHandle, error) {
	return func(stripe int) (cudadrv.MemGenericAllocationHandle, error) {
		if stripe == failAt {
			return 0, cudadrv.ErrOutOfMemory
		}
		return cudadrv.MemCreate(uint64(length), &prop, 0)
	}
}

func TestARangeStartsAtAMultipleOfAnyGranule(t *testing.T) {
	granule := start(t)
	for _, length := range []int{granule, 3 * granule, 5 * granule, 8 * granule} {
		assert.Zero(t, uint64(reserve(t, length, 2).Base)%uint64(length))
	}
}

func TestGrowthThatFailsLeavesTheEarlierStripes(t *testing.T) {
	r := reserve(t, start(t), 8)
	require.NoError(t, r.Grow(2, creating(r.Length, -1), grants))
	require.ErrorIs(t, r.Grow(6, creating(r.Length, 4), grants), cudadrv.ErrOutOfMemory)
	assert.Equal(t, 2, r.Count)
	assert.NoError(t, cudadrv.MemsetD8(r.Base, 1, uint64(2*r.Length)))
	assert.NoError(t, r.Grow(3, creating(r.Length, -1), grants), "the failed growth has left its addresses free")
}

func TestExportedStripesAreTheSameMemory(t *testing.T) {
	owner := reserve(t, start(t), 3)
	require.NoError(t, owner.Grow(3, creating(owner.Length, -1), grants))
	require.NoError(t, cudadrv.MemcpyHtoD(owner.At(2), []byte{7, 8}))
	files, err := owner.Export(1, 3)
	require.NoError(t, err)
	defer ipcsock.CloseFiles(files)

	other, got := reserve(t, owner.Length, 2), make([]byte, 2)
	require.NoError(t, other.MapFiles(files, grants[0]))
	require.NoError(t, cudadrv.MemcpyDtoH(got, other.At(1)))
	assert.Equal(t, []byte{7, 8}, got)
}
