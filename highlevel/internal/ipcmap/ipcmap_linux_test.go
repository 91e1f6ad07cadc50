package ipcmap_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/ipcmap"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/highlevel/internal/lease"
	"github.com/cubind/cubind/highlevel/internal/undo"
	"github.com/cubind/cubind/highlevel/internal/vmm"
)

const stripe = 2 << 20

func grantOf(kind ipcwire.Kind, answer ipcwire.Type, files ...*os.File) *lease.Grant {
	grant := &lease.Grant{Key: ipcwire.Key{Fixed: ipcwire.Fixed{Kind: kind, Size: 2 * stripe}}, Files: files}
	grant.Type, grant.Grant.Stripes = answer, make([]ipcwire.ID, 2)
	return grant
}

func TestAnAnswerMustSuitItsKey(t *testing.T) {
	assert.NoError(t, ipcmap.CheckGrant(grantOf(ipcwire.Plain, ipcwire.Granted)))
	assert.NoError(t, ipcmap.CheckGrant(grantOf(ipcwire.Striped, ipcwire.Granted, os.Stdin, os.Stdin)))
	assert.ErrorIs(t, ipcmap.CheckGrant(grantOf(ipcwire.Growable, ipcwire.Granted)), errs.ErrNoExporter)
	assert.Error(t, ipcmap.CheckGrant(grantOf(ipcwire.Pool, ipcwire.Granted)))
	assert.Error(t, ipcmap.CheckGrant(grantOf(ipcwire.Striped, ipcwire.Granted, os.Stdin)))
}

// withStripes runs a test with a simulated GPU's context current, and two exported stripes that hold the byte 7.
// The simulator fails the test if anything is left at its end.
func withStripes(t *testing.T, test func(g *ipcmap.GPU, files []*os.File)) {
	cudatest.Simulate(t, cudatest.GPUs(1))
	require.NoError(t, cudadrv.Init(0))
	handle, err := cudadrv.DevicePrimaryCtxRetain(0)
	require.NoError(t, err)
	g := &ipcmap.GPU{Context: &driver.Context{Handle: handle}}
	require.NoError(t, g.Context.Do(func() error {
		var steps undo.List
		owner, place := vmm.Range{Length: stripe}, cudadrv.MemLocation{Type: cudadrv.MemLocationTypeDevice}
		owner.Base, err = vmm.Reserve(&steps, 2*stripe, stripe, 0)
		require.NoError(t, err)
		require.NoError(t, owner.Grow(2, func(int) (cudadrv.MemGenericAllocationHandle, error) {
			return cudadrv.MemCreate(stripe, &cudadrv.MemAllocationProp{
				Type: cudadrv.MemAllocationTypePinned, Location: place, RequestedHandleTypes: cudadrv.MemHandleTypePOSIXFileDescriptor,
			}, 0)
		}, []cudadrv.MemAccessDesc{{Location: place, Flags: cudadrv.MemAccessFlagsProtReadWrite}}))
		require.NoError(t, cudadrv.MemsetD8(owner.Base, 7, 2*stripe))
		files, err := owner.Export(0, 2)
		require.NoError(t, err)
		defer ipcsock.CloseFiles(files)
		test(g, files)
		return steps.Fail(owner.UnmapFrom(0))
	}))
	require.NoError(t, cudadrv.DevicePrimaryCtxRelease(0))
}

func TestStripesAreMappedWithTheKeysAccess(t *testing.T) {
	withStripes(t, func(g *ipcmap.GPU, files []*os.File) {
		for readOnly, want := range map[bool]cudadrv.MemAccessFlags{false: cudadrv.MemAccessFlagsProtReadWrite, true: cudadrv.MemAccessFlagsProtRead} {
			var m ipcmap.Mapping
			var steps undo.List
			grant, last := grantOf(ipcwire.Striped, ipcwire.Granted, files...), make([]byte, 1)
			grant.Key.ReadOnly = readOnly
			require.NoError(t, m.Open(g, grant, nil, &steps))
			require.NoError(t, cudadrv.MemcpyDtoH(last, m.Base+cudadrv.DevicePtr(m.Size)-1))
			assert.Equal(t, []byte{7}, last)
			got, err := cudadrv.MemGetAccess(&cudadrv.MemLocation{Type: cudadrv.MemLocationTypeDevice}, m.Base)
			require.NoError(t, err)
			assert.Equal(t, want, got)
			require.NoError(t, steps.Run())
		}
	})
}

func TestAFailedMappingIsUndoneByItsSteps(t *testing.T) {
	withStripes(t, func(g *ipcmap.GPU, files []*os.File) {
		var steps undo.List
		err := new(ipcmap.Mapping).Open(g, grantOf(ipcwire.Striped, ipcwire.Granted, files[0], os.Stdin), nil, &steps)
		assert.ErrorContains(t, err, "stripe 1")
		assert.ErrorIs(t, new(ipcmap.Mapping).Open(g, grantOf(ipcwire.Growable, ipcwire.GrantedGrowable), nil, &steps), errs.ErrBadKey)
		require.NoError(t, steps.Run())
	})
}
