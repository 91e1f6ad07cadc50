package lease

import (
	"context"
	"io"
	"os"
	"runtime/debug"
	"sync/atomic"
	"testing"
	"time"
	"unique"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
)

// fake is both ends of a lease. Each of its steps waits for its gate, if it has one.
type fake struct {
	releaseGate, openGate, closeGate chan struct{}
	released, opened, closed         atomic.Int32
}

func pass(gate chan struct{}, count *atomic.Int32) {
	if gate != nil {
		<-gate
	}
	count.Add(1)
}

func (f *fake) Lend(func()) (Loan, error) { return Loan{Type: ipcwire.Granted}, nil }
func (f *fake) Sizes() (int, int)         { return 64, 64 }
func (f *fake) ReleasesSlowly() bool      { return false }
func (f *fake) ExporterEnded()            {}
func (f *fake) ClosesSlowly() bool        { return true }
func (f *fake) Release() error            { pass(f.releaseGate, &f.released); return nil }
func (f *fake) Size() int                 { return 64 }
func (f *fake) IsEvent() bool             { return false }
func (f *fake) Close() error              { pass(f.closeGate, &f.closed); return nil }

func (f *fake) Open(Grant) (Mapping, error) {
	pass(f.openGate, &f.opened)
	return f, nil
}

func listen(t *testing.T) *Exporter {
	x, err := Listen("", nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, x.Shutdown(within(t, 10*time.Second))) })
	return x
}

func add(t *testing.T, x *Exporter, source Source) (*Export, Key) {
	e, err := x.Add(ipcwire.Key{Fixed: ipcwire.Fixed{Kind: ipcwire.Plain, Object: NewSerial(), Size: 64, Length: 64}}, source)
	require.NoError(t, err)
	return e, unique.Make(e.Key())
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), d)
	time.AfterFunc(d+time.Second, cancel)
	return ctx
}

func TestAKeyIsFoundWithoutLookingAtOthers(t *testing.T) {
	x := listen(t)
	e, _ := add(t, x, new(fake))
	// A search would trip over the nil entries, or find the export under a wrong number.
	misfiled := &Exporter{exports: map[uint64]*Export{e.key.Serial + 1: e}}
	assert.Nil(t, misfiled.find(e.key))
	crowded := &Exporter{exports: map[uint64]*Export{e.key.Serial: e}}
	for i := range uint64(1000) {
		crowded.exports[e.key.Serial+1+i] = nil
	}
	assert.Same(t, e, crowded.find(e.key))
}

func TestATakeLeavesWhileTheOpenerIsBlocked(t *testing.T) {
	f := &fake{openGate: make(chan struct{})}
	_, key := add(t, listen(t), f)
	im := NewImporter(f)
	_, err := im.Take(within(t, 50*time.Millisecond), key)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	close(f.openGate)
	use, err := im.Take(within(t, 10*time.Second), key)
	require.NoError(t, err)
	require.NoError(t, use.Release())
	require.NoError(t, im.Close())
	assert.Equal(t, []int32{1, 1}, []int32{f.opened.Load(), f.closed.Load()})
}

func TestOneKeysEndHoldsUpNoOther(t *testing.T) {
	x, slow, opener := listen(t), &fake{releaseGate: make(chan struct{})}, &fake{closeGate: make(chan struct{})}
	ending, endingKey := add(t, x, slow)
	_, cachedKey := add(t, x, new(fake))
	_, newKey := add(t, x, new(fake))
	im := NewImporter(opener)
	touch := func(key Key) error {
		use, err := im.Take(within(t, 10*time.Second), key)
		if err != nil {
			return err
		}
		return use.Release()
	}
	require.NoError(t, errs.Join(touch(endingKey), touch(cachedKey)))

	require.NoError(t, ending.Revoke())
	time.Sleep(20 * time.Millisecond)
	require.NoError(t, touch(cachedKey), "while the importer is closing a mapping")
	close(opener.closeGate)
	require.ErrorIs(t, x.Revoke(within(t, 50*time.Millisecond), ending.key), context.DeadlineExceeded)
	require.NoError(t, touch(newKey), "while the exporter is releasing a source")
	close(slow.releaseGate)
	require.NoError(t, errs.Join(x.Revoke(within(t, 10*time.Second), ending.key), im.Close()))
	assert.EqualValues(t, 1, slow.released.Load())
}

// growing is a growable source. It says that its length is the count of stripes that the importer has, and sends a pipe's end.
type growing struct {
	fake
	gate     chan struct{}
	pipes    chan *os.File // the other ends
	follower Follower
}

func (g *growing) Lend(func()) (Loan, error) {
	return Loan{Type: ipcwire.GrantedGrowable, Stripes: g}, nil
}
func (g *growing) Trim() error { return nil }
func (g *growing) Held() int   { return 0 }

func (g *growing) Extend(have, _ int) (int, []*os.File, bool, error) {
	<-g.gate
	kept, sent, err := os.Pipe()
	g.pipes <- kept
	return have, []*os.File{sent}, false, err
}

func (g *growing) Open(grant Grant) (Mapping, error) {
	g.follower = grant.Follower
	return g, nil
}

func TestTheAnswerToAnAbandonedRequestIsDropped(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // the collector would close a leaked file
	g := &growing{gate: make(chan struct{}), pipes: make(chan *os.File, 2)}
	_, key := add(t, listen(t), g)
	im := NewImporter(g)
	use, err := im.Take(within(t, 10*time.Second), key)
	require.NoError(t, err)
	defer func() { assert.NoError(t, errs.Join(use.Release(), im.Close())) }()

	_, _, err = g.follower.Extend(within(t, time.Millisecond), 1)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	time.AfterFunc(20*time.Millisecond, func() { close(g.gate) })
	length, files, err := g.follower.Extend(within(t, 10*time.Second), 2)
	require.NoError(t, err)
	assert.EqualValues(t, 2, length)
	ipcsock.CloseFiles(files)
	for range 2 {
		pipe := <-g.pipes
		require.NoError(t, pipe.SetDeadline(time.Now().Add(10*time.Second)))
		_, err := pipe.Read(make([]byte, 1))
		assert.ErrorIs(t, errs.Join(err, pipe.Close()), io.EOF)
	}
}
