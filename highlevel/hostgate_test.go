package highlevel_test

import (
	"io"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel"
)

// hostGate holds up whoever passes it, until it is opened.
type hostGate struct {
	reached, opened chan struct{}
	reach, open     func()
}

func newHostGate() *hostGate {
	g := &hostGate{reached: make(chan struct{}), opened: make(chan struct{})}
	g.reach, g.open = sync.OnceFunc(func() { close(g.reached) }), sync.OnceFunc(func() { close(g.opened) })
	return g
}

func (g *hostGate) pass() error {
	g.reach()
	<-g.opened
	return nil
}

// As a source of bytes, as a mapper and as a mapping, the gate holds up reading and unmapping.
func (g *hostGate) Read(p []byte) (int, error)              { return len(p), g.pass() }
func (g *hostGate) ReadAt(p []byte, _ int64) (int, error)   { return len(p), g.pass() }
func (g *hostGate) Map(highlevel.Window) (io.Closer, error) { return g, nil }
func (g *hostGate) Close() error                            { return g.pass() }

// blockStream holds up a stream's later work until open is called.
func blockStream(t *testing.T, stream *highlevel.Stream) (open func()) {
	t.Helper()
	gate := newHostGate()
	require.NoError(t, stream.Call(gate.pass))
	return gate.open
}

// freeByOtherCode has other code free memory, which holds up the simulated driver until r's
// blocked stream goes on.
func freeByOtherCode(t *testing.T, r *rig) *running {
	t.Helper()
	before := r.sim.Calls("cuMemFree")
	free := begin(t, func() error {
		return r.Do(func() error {
			ptr, err := cudadrv.MemAlloc(1)
			if err != nil {
				return err
			}
			return cudadrv.MemFree(ptr)
		})
	})
	until(t, "the free began", func() bool { return r.sim.Calls("cuMemFree") > before })
	return free
}

// failsWith asserts that err is an *Error of a kind.
func failsWith(t *testing.T, err, kind error, what string) {
	t.Helper()
	var failure *highlevel.Error
	if assert.ErrorIs(t, err, kind, what) && assert.ErrorAs(t, err, &failure, what) {
		assert.NotEmpty(t, failure.Op, what)
	}
}

// isAllocated reports whether CUDA still knows memory at an address.
func isAllocated(ptr cudadrv.DevicePtr) bool {
	info, err := highlevel.Classify(ptr, 1)
	return err == nil && info.Kind != highlevel.KindPageable
}

func onOneGPU(r *rig) highlevel.Striping {
	return highlevel.Striping{Resident: devices(r), Mapping: devices(r)}
}

// newGrowable returns a growable buffer of n elements, which has room for many more.
func newGrowable(t *testing.T, r *rig, n int) *highlevel.Growable[int32] {
	t.Helper()
	g := own(highlevel.AllocGrowable[int32](4*mib, onOneGPU(r)))(t)
	require.NoError(t, g.Resize(t.Context(), n))
	return g
}

// leaseLocally exports memory, and imports it in this process.
func leaseLocally(t *testing.T, r *rig, x *highlevel.Exporter, memory highlevel.Memory) (highlevel.Key, *highlevel.Imported[int32]) {
	t.Helper()
	key := must(x.Export(t.Context(), memory))(t)
	return key, own(r.importKey(key))(t)
}
