package reap_test

import (
	"context"
	"errors"
	"io/fs"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/highlevel/internal/reap"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// gpu has one stream, which is busy for as long as the test says.
type gpu struct {
	track.GPU
	track.Driver
	queue track.Queue
	busy  atomic.Bool
}

func (g *gpu) Stall(call func() error) error       { return call() }
func (g *gpu) NewEvent() (track.Event, error)      { return 1, nil }
func (g *gpu) Record(track.Event) error            { return nil }
func (g *gpu) EventDone(track.Event) (bool, error) { return g.Idle() }
func (g *gpu) Idle() (bool, error)                 { return !g.busy.Load(), nil }
func (g *gpu) CheckNotCapturing() error            { return nil }
func (g *gpu) Stopped(error) bool                  { return false }
func (g *gpu) all() []reap.GPU                     { return []reap.GPU{g} }

func newGPU(t *testing.T) *gpu {
	g := &gpu{GPU: track.GPU{Machine: new(track.Machine)}}
	require.NoError(t, g.queue.Start(&g.GPU, g))
	return g
}

func (g *gpu) launch() error {
	nothing := func() error { return nil }
	return g.queue.Run(track.Entry, 1, nothing, nothing)
}

func (g *gpu) occupy(t *testing.T) {
	g.busy.Store(true)
	require.NoError(t, g.launch())
}

// The driver can be slow to begin its wait, and a kernel that starts meanwhile would stall everybody.
func TestNoWorkStartsDuringACallThatFoundTheGPUIdle(t *testing.T) {
	g, launched := newGPU(t), make(chan error, 1)
	require.NoError(t, reap.WhenIdle(g.all(), time.Hour, func() error {
		go func() { launched <- g.launch() }()
		time.Sleep(20 * time.Millisecond)
		assert.Empty(t, launched)
		return nil
	}))
	require.NoError(t, <-launched)

	// A pause has its limit, however long the call takes.
	require.NoError(t, reap.WhenIdle(g.all(), time.Millisecond, g.launch))
}

func TestAFreeWaitsForAnIdleGPUAndItsCallerDoesNot(t *testing.T) {
	g, freed := newGPU(t), make(chan bool, 2)
	frees := reap.Frees{GPUs: g.all}
	free := func() error {
		freed <- g.busy.Load()
		return fs.ErrExist
	}
	g.occupy(t)
	require.NoError(t, errors.Join(frees.Add(reap.Free{Size: 1, Run: free}), frees.Add(reap.Free{Size: 2, Run: free})))
	_, found := frees.Take(func(f reap.Free) bool { return f.Size == 2 })
	assert.True(t, found)

	g.busy.Store(false)
	assert.False(t, <-freed, "it was freed on a busy GPU")
	assert.ErrorIs(t, frees.Close(), fs.ErrExist)
	assert.Empty(t, freed, "what was taken back was freed")
}

func TestAReleaseFollowsItsWorkAndIsReportedOnce(t *testing.T) {
	g := newGPU(t)
	g.occupy(t)
	var waiting reap.Waiting
	work := g.Unfinished()
	waiting.Add(work, func() error { return fs.ErrExist })
	require.NoError(t, waiting.Await(t.Context()))

	g.busy.Store(false)
	require.NoError(t, track.WaitAll(t.Context(), work))
	assert.ErrorIs(t, waiting.Await(t.Context()), fs.ErrExist)
	assert.NoError(t, waiting.Await(t.Context()))
}

func TestASlowReleaseOutlastsItsCaller(t *testing.T) {
	assert.ErrorIs(t, reap.Within(t.Context(), func() error { return fs.ErrExist }), fs.ErrExist)
	ctx, cancel := context.WithCancel(t.Context())
	ran := make(chan bool)
	assert.NoError(t, reap.Within(ctx, func() error {
		cancel()
		ran <- true
		return fs.ErrExist
	}))
	assert.True(t, <-ran)
}
