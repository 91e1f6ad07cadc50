package highlevel_test

import (
	"context"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/highlevel"
)

// Tests of who waits for whom never time anything. They hold a stream at a gate, and check
// what returns while the gate is shut. The only limit is one that turns a hang into a failure.
const patience = 10 * time.Second

// gate is a kernel that runs until the test lets it end.
type gate struct {
	r    *rig
	flag *highlevel.Buffer[int32]
	word *int32
	made time.Time
}

// newGate returns a gate that opens, at the latest, when the test ends. Make it after the
// things whose Close would wait for it.
func (r *rig) newGate() *gate {
	r.t.Helper()
	g := &gate{r: r, flag: own(highlevel.AllocPinned[int32](r.Device, 1))(r.t)}
	g.made = time.Now()
	g.word = &g.flag.Host()[0]
	atomic.StoreInt32(g.word, 0)
	r.t.Cleanup(g.open)
	return g
}

// shut returns a new gate that holds up some streams.
func (r *rig) shut(streams ...*highlevel.Stream) *gate {
	r.t.Helper()
	g := r.newGate()
	for _, stream := range streams {
		g.hold(stream)
	}
	return g
}

func (g *gate) hold(stream *highlevel.Stream) {
	g.r.t.Helper()
	require.NoError(g.r.t, g.r.kernel("gate").Launch(stream, one, highlevel.Reads(g.flag)))
}

func (g *gate) open() {
	if atomic.SwapInt32(g.word, 1) == 0 {
		assert.Less(g.r.t, time.Since(g.made), 2*patience, "the kernel has ended by itself, so the test proves nothing")
	}
}

// running is a call on a goroutine of its own.
type running struct {
	t    *testing.T
	done chan struct{}
	err  error
}

// begin starts a call. The test's clean-up gives it time to return.
func begin(t *testing.T, call func() error) *running {
	c := &running{t: t, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.err = call()
	}()
	t.Cleanup(func() {
		if !t.Failed() {
			c.returnsWithin(patience)
		}
	})
	return c
}

func (c *running) returned() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

func (c *running) returnsWithin(d time.Duration) bool {
	select {
	case <-c.done:
		return true
	case <-time.After(d):
		return false
	}
}

// ends returns the call's error, and fails the test if it hangs.
func (c *running) ends() error {
	c.t.Helper()
	if !c.returnsWithin(patience) {
		require.FailNow(c.t, "the call hangs", stacks())
	}
	return c.err
}

// pause gives a call that should be waiting the chance to return. No correct call depends on it.
const pause = 10 * time.Millisecond

// stillWaiting asserts that none of the calls has returned a little later.
func stillWaiting(t *testing.T, calls ...*running) {
	t.Helper()
	time.Sleep(pause)
	for i, c := range calls {
		if c.returned() {
			t.Errorf("call %d returned too early, with the error %v", i, c.err)
		}
	}
}

// blocked starts a call, and asserts that it waits.
func blocked(t *testing.T, call func() error) *running {
	t.Helper()
	c := begin(t, call)
	stillWaiting(t, c)
	return c
}

// returns runs a call that must not hang.
func returns(t *testing.T, call func() error) error { return begin(t, call).ends() }

// allSucceed asserts that each of the calls returns nil.
func allSucceed(t *testing.T, calls ...*running) {
	t.Helper()
	for i, c := range calls {
		assert.NoError(t, c.ends(), "call %d", i)
	}
}

// until waits for something to happen.
func until(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for limit := time.Now().Add(patience); !condition(); time.Sleep(100 * time.Microsecond) {
		require.True(t, time.Now().Before(limit), "it never happened that %s", what)
	}
}

func stacks() string {
	var text strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&text, 2) // a Builder cannot fail
	return text.String()
}

// succeeds asserts that a call returns nil without hanging.
func succeeds(t *testing.T, call func() error) {
	t.Helper()
	require.NoError(t, returns(t, call))
}

// contexts returns the two ways in which a context ends, which take different paths: a
// deadline, and a cancellation with no deadline. Both end after d.
func contexts(t *testing.T, d time.Duration) []context.Context {
	timed, stop := context.WithTimeout(t.Context(), d)
	cancelled, cancel := context.WithCancel(t.Context())
	timer := time.AfterFunc(d, cancel)
	t.Cleanup(func() { stop(); timer.Stop() })
	return []context.Context{timed, cancelled}
}

// eachWay makes calls all at once, under both kinds of context, and hands check each result.
func eachWay(t *testing.T, d time.Duration, all calls, check func(name string, ctxErr, err error)) {
	t.Helper()
	var checks []func()
	for _, ctx := range contexts(t, d) {
		for name, call := range all {
			c := begin(t, func() error { return call(ctx) })
			checks = append(checks, func() {
				err := c.ends()
				check(name, ctx.Err(), err)
			})
		}
	}
	for _, check := range checks {
		check()
	}
}

// calls holds calls that take a context, by name.
type calls map[string]func(context.Context) error

// giveUp asserts that calls return their context's error once it has ended.
func giveUp(t *testing.T, all calls) {
	t.Helper()
	eachWay(t, pause, all, func(name string, ctxErr, err error) {
		if assert.Error(t, ctxErr, "%s returned early: %v", name, err) {
			failsWith(t, err, ctxErr, name)
		}
	})
}

// getThrough asserts that calls succeed.
func getThrough(t *testing.T, all calls) {
	t.Helper()
	eachWay(t, patience/2, all, func(name string, _, err error) { assert.NoError(t, err, name) })
}

// reading returns a call that downloads v, and checks that it holds the numbers from first on.
func reading(t *testing.T, v highlevel.View[int32], first int32) func(context.Context) error {
	return func(ctx context.Context) error {
		got := make([]int32, v.Len())
		err := v.Download(ctx, got)
		if err == nil {
			assert.True(t, assert.ObjectsAreEqual(numbers(first, len(got)), got), "%d elements from %d", len(got), first)
		}
		return err
	}
}

func writing(v highlevel.View[int32], first int32) func(context.Context) error {
	return func(ctx context.Context) error { return v.Upload(ctx, numbers(first, v.Len())) }
}

// numbered returns a new plain buffer that holds the numbers from first on.
func (r *rig) numbered(n int, first int32) *highlevel.Buffer[int32] {
	r.t.Helper()
	buffer := own(highlevel.Alloc[int32](r.Device, n))(r.t)
	upload(r.t, buffer.View, first)
	return buffer
}

func (r *rig) newStreams(n int) []*highlevel.Stream {
	r.t.Helper()
	streams := make([]*highlevel.Stream, n)
	for i := range streams {
		streams[i] = own(r.NewStream())(r.t)
	}
	return streams
}
