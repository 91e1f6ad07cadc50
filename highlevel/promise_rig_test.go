package highlevel_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel"
)

const (
	// promiseLimit turns a hang into a failure.
	promiseLimit = 5 * time.Second
	// promisePause gives a call that should be waiting the chance to return. No correct call depends on it.
	promisePause = 3 * time.Millisecond
)

// promiseCall is a call that runs on a goroutine of its own.
type promiseCall struct {
	done chan struct{}
	err  error
}

// promiseStart starts a call. The test does not end before it has returned, so open its gates with defer.
func promiseStart(t *testing.T, fn func() error) *promiseCall {
	c := &promiseCall{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.err = fn()
	}()
	t.Cleanup(func() { _ = c.result() })
	return c
}

// result waits for the call, and returns its error.
func (c *promiseCall) result() error {
	select {
	case <-c.done:
		return c.err
	case <-time.After(promiseLimit):
		return errors.New("the call has not returned")
	}
}

// promiseReturns runs a call that must return while the test's gates are shut.
func promiseReturns(t *testing.T, fn func() error) error { return promiseStart(t, fn).result() }

// promiseWaiting asserts that none of the calls has returned.
func promiseWaiting(t *testing.T, calls ...*promiseCall) {
	t.Helper()
	time.Sleep(promisePause)
	for i, c := range calls {
		select {
		case <-c.done:
			t.Errorf("call %d returned too early, with the error %v", i, c.err)
		default:
		}
	}
}

// promiseSucceed asserts that each of the calls returns nil.
func promiseSucceed(t *testing.T, calls ...*promiseCall) {
	t.Helper()
	for i, c := range calls {
		assert.NoError(t, c.result(), "call %d", i)
	}
}

func promiseUntil(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for limit := time.Now().Add(promiseLimit); !condition(); time.Sleep(100 * time.Microsecond) {
		require.True(t, time.Now().Before(limit), "it never happened that %s", what)
	}
}

// promiseGate holds up whoever passes it, until it is opened.
type promiseGate struct {
	reached, opened chan struct{}
	reach, open     func()
}

func promiseNewGate() *promiseGate {
	g := &promiseGate{reached: make(chan struct{}), opened: make(chan struct{})}
	g.reach, g.open = sync.OnceFunc(func() { close(g.reached) }), sync.OnceFunc(func() { close(g.opened) })
	return g
}

func (g *promiseGate) pass() error {
	g.reach()
	<-g.opened
	return nil
}

// As a source of bytes, as a mapper and as a mapping, the gate holds up reading and unmapping.
func (g *promiseGate) Read(p []byte) (int, error)              { return len(p), g.pass() }
func (g *promiseGate) ReadAt(p []byte, _ int64) (int, error)   { return len(p), g.pass() }
func (g *promiseGate) Map(highlevel.Window) (io.Closer, error) { return g, nil }
func (g *promiseGate) Close() error                            { return g.pass() }

// promiseBlock holds up a stream's later work until open is called.
func promiseBlock(t *testing.T, stream *highlevel.Stream) (open func()) {
	t.Helper()
	gate := promiseNewGate()
	require.NoError(t, stream.Call(gate.pass))
	return gate.open
}

// promiseStallDriver has other code free memory, which holds up the simulated driver until r's
// blocked stream goes on.
func promiseStallDriver(t *testing.T, r *rig) *promiseCall {
	t.Helper()
	before := r.sim.Calls("cuMemFree")
	free := promiseStart(t, func() error {
		return r.Do(func() error {
			ptr, err := cudadrv.MemAlloc(1)
			if err != nil {
				return err
			}
			return cudadrv.MemFree(ptr)
		})
	})
	promiseUntil(t, "the free began", func() bool { return r.sim.Calls("cuMemFree") > before })
	return free
}

// promiseEndings are the two ways in which a context ends while a call waits.
var promiseEndings = []struct {
	name  string
	err   error
	start func(context.Context) (context.Context, context.CancelFunc)
}{
	{"deadline", context.DeadlineExceeded, func(ctx context.Context) (context.Context, context.CancelFunc) {
		return context.WithTimeout(ctx, promisePause)
	}},
	{"cancel", context.Canceled, func(ctx context.Context) (context.Context, context.CancelFunc) {
		ctx, cancel := context.WithCancel(ctx)
		time.AfterFunc(promisePause, cancel)
		return ctx, cancel
	}},
}

// promiseFails asserts that err is an *Error of a kind.
func promiseFails(t *testing.T, err, kind error, what string) {
	t.Helper()
	var failure *highlevel.Error
	if assert.ErrorIs(t, err, kind, what) && assert.ErrorAs(t, err, &failure, what) {
		assert.NotEmpty(t, failure.Op, what)
	}
}

// promiseAllocated reports whether CUDA still knows memory at an address.
func promiseAllocated(ptr cudadrv.DevicePtr) bool {
	info, err := highlevel.Classify(ptr, 1)
	return err == nil && info.Kind != highlevel.KindPageable
}

func promiseAlone(r *rig) highlevel.Striping {
	return highlevel.Striping{Resident: devices(r), Mapping: devices(r)}
}

// promiseGrowable returns a growable buffer of n elements, which has room for many more.
func promiseGrowable(t *testing.T, r *rig, n int) *highlevel.Growable[int32] {
	t.Helper()
	g := own(highlevel.AllocGrowable[int32](4*mib, promiseAlone(r)))(t)
	require.NoError(t, g.Resize(t.Context(), n))
	return g
}

// promiseLease exports memory, and imports it in this process.
func promiseLease(t *testing.T, r *rig, x *highlevel.Exporter, memory highlevel.Memory) (highlevel.Key, *highlevel.Imported[int32]) {
	t.Helper()
	key := must(x.Export(t.Context(), memory))(t)
	return key, own(r.importKey(key))(t)
}
