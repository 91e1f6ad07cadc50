package track

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/highlevel/internal/interval"
)

// The model runs each piece of work at once, when its call returns, and knows beforehand which will fail.
// The fake driver runs it whenever the waits allow. Every download and every Wait must agree with the model.

var seeds = flag.Uint64("seeds", 400, "how many random schedules to try")

const memorySize = 24

// spoilt says whether something must give an error.
type spoilt int

const (
	sound spoilt = iota
	// perhaps is for the rest of a kernel's buffer. Work there does not wait for the kernel, and so may see no failure yet.
	perhaps
	surely
)

func (s spoilt) check(t *testing.T, failure error) {
	t.Helper()
	if s != perhaps {
		require.Equal(t, s == surely, failure != nil, "the failure is %v", failure)
	}
}

type modelMemory struct {
	real, shadow [memorySize]uint32
	spoilt       [memorySize]spoilt
}

// modelName is a name for the offsets from lo up to hi.
type modelName struct {
	Resource
	*modelMemory
	lo, hi, shift uint64
}

type view struct {
	*modelName
	lo, hi uint64
}

func (v view) worst() spoilt { return slices.Max(append([]spoilt{sound}, v.spoilt[v.lo:v.hi]...)) }

func (v view) use(effect Effect) Use { return use(&v.Resource, effect, v.lo-v.shift, v.hi-v.shift) }

// modelDoubt is the model's state of a stream, or of an event.
type modelDoubt struct{ behind, read spoilt }

type modelStream struct {
	*stream
	modelDoubt
}

// action is one piece of work.
type action struct {
	dst, src  view
	effect    Effect // on dst
	unordered bool
	pieces    bool // it writes every second byte
	host      bool
	fails     bool
	value     uint32
}

func (a *action) compute(of func(*modelMemory) *[memorySize]uint32) {
	sum := a.value
	for _, value := range of(a.src.modelMemory)[a.src.lo:a.src.hi] {
		sum = sum*31 + value
	}
	for _, i := range a.written() {
		dst := &of(a.dst.modelMemory)[i]
		switch {
		case a.unordered: // so the order does not matter
			*dst += sum
		case a.effect == Replaces:
			*dst = sum
		default:
			*dst = *dst*7 + sum
		}
	}
}

func (a *action) written() (offsets []uint64) {
	for i := a.dst.lo; i < a.dst.hi; i++ {
		if !a.pieces || i%2 == 0 {
			offsets = append(offsets, i)
		}
	}
	return offsets
}

var errInjected = errors.New("it was meant to fail")

// queue hands the action to the tracker and the fake driver.
func (a *action) queue(s *stream) error {
	run := func() { a.compute(func(m *modelMemory) *[memorySize]uint32 { return &m.real }) }
	kind, dst := Entry, a.dst.use(a.effect)
	if a.host {
		kind = Delay
	}
	if dst.Unordered = a.unordered; a.pieces {
		dst.Pieces = interval.Set{}
		for _, i := range a.written() {
			dst.Pieces = append(dst.Pieces, interval.Range{Start: i, End: i + 1})
		}
	}
	var host *HostFunc
	return s.Run(kind, 1, func() error {
		if a.host {
			host = s.UseHostFunc(func() error {
				if a.fails {
					return errInjected
				}
				run()
				return nil
			})
		}
		return s.use(dst, a.src.use(Reads))
	}, func() error {
		if a.host {
			s.MarkSoon()
			return s.add(nil, host.Run)
		}
		return s.add(nil, run)
	})
}

// apply runs the action in the model.
func (a *action) apply(s *modelStream) {
	a.compute(func(m *modelMemory) *[memorySize]uint32 { return &m.shadow })
	input := a.src.worst()
	if a.effect != Replaces {
		input = max(input, a.dst.worst())
	}
	if a.fails { // unless it is skipped
		s.behind = max(s.behind, surely-input)
	}
	output := max(input, s.behind)
	s.read = max(s.read, input)
	for i := a.dst.modelName.lo; i < a.dst.modelName.hi && a.effect == Changes; i++ {
		a.dst.spoilt[i] = max(a.dst.spoilt[i], min(output, perhaps))
	}
	for _, i := range a.written() {
		a.dst.spoilt[i] = output
	}
}

type modelGraph struct {
	*Graph
	actions []*action
	ops     []op
	last    *bool // whether the latest replay has ended
}

type world struct {
	*fake
	pick     *rand.Rand
	names    []*modelName
	models   []*modelStream
	graphs   []*modelGraph
	outcome  map[string]int
	failures int // in how many of 20 chances risky work fails
}

func (w *world) fails() bool { return w.pick.IntN(20) < w.failures }

func newWorld(t *testing.T, seed uint64, outcome map[string]int) *world {
	w := &world{fake: newFake(t, seed), pick: rand.New(rand.NewPCG(seed, 1)), outcome: outcome, failures: int(seed % 4)}
	for range 3 {
		model, memory := new(modelMemory), new(Memory)
		memory.Start(&w.Machine, Point{})
		for _, n := range []*modelName{{hi: memorySize}, {lo: 8, hi: 16}, {lo: 4, hi: memorySize, shift: 1 << 63}} {
			n.modelMemory = model
			n.Name(Place{memory, n.shift}, interval.Range{Start: n.lo - n.shift, End: n.hi - n.shift})
			w.names = append(w.names, n)
		}
	}
	for i := range 4 {
		w.models = append(w.models, &modelStream{stream: w.newStream(i % 2)})
	}
	return w
}

// view has few different bounds, so that work often repeats a use exactly.
func (w *world) view() view {
	n := w.names[w.pick.IntN(len(w.names))]
	lo := n.lo + 4*w.pick.Uint64N((n.hi-n.lo)/4)
	return view{n, lo, min(n.hi, lo+4+4*w.pick.Uint64N(3))}
}

func (w *world) action() *action {
	a := &action{dst: w.view(), src: w.view(), effect: Replaces, value: w.pick.Uint32()}
	switch w.pick.IntN(8) {
	case 0, 1:
		a.effect = Changes
	case 2:
		a.effect, a.unordered = Changes, true
	case 3:
		a.effect, a.host, a.fails = Updates, true, w.fails()
	case 4:
		a.pieces = true
	case 5, 6:
		a.src.hi = a.src.lo // a fill
	}
	return a
}

// queued reports whether a call has succeeded. Only the fake driver may refuse one.
func (w *world) queued(err error) bool {
	if err != nil {
		require.ErrorIs(w.t, err, errFlaky)
		w.outcome["refused"]++
	}
	return err == nil
}

func (w *world) newGraph() {
	g := &modelGraph{last: new(true)}
	g.Graph = w.capture(func(s *stream) {
		for range 1 + w.pick.IntN(4) {
			a := w.action()
			require.NoError(w.t, a.queue(s))
			g.actions, g.ops = append(g.actions, a), s.ops
		}
	})
	w.graphs = append(w.graphs, g)
	if len(w.graphs) > 3 {
		old := w.graphs[0]
		_, err := old.Drain()
		require.NoError(w.t, err)
		old.Release(&w.Machine)
		w.graphs = w.graphs[1:]
	}
}

func (w *world) replay(s *modelStream, g *modelGraph) {
	err := s.Run(Delay, 2, func() error { return s.UseGraph(g.Graph) }, func() error {
		s.Replayed(g.Graph, 0)
		ended := new(false)
		for _, o := range g.ops {
			_ = s.add(g.last, o.run) // as in CUDA, the replays of a graph do not overlap
		}
		g.last = ended
		return s.add(nil, func() { *ended = true })
	})
	if w.queued(err) {
		for _, a := range g.actions {
			a.apply(s)
		}
	}
}

// follow is a record of an event on one stream, and a wait for it on another.
func (w *world) follow(s, earlier *modelStream) {
	reached, doubts := new(false), earlier.Doubts()
	_ = earlier.add(nil, func() { *reached = true })
	if w.queued(s.Run(Delay, 0, func() error { s.Inherit(doubts); return nil }, func() error { return s.add(reached, func() {}) })) {
		s.behind, s.read = max(s.behind, earlier.behind), max(s.read, earlier.read)
	}
}

// waitForProcess is a wait for another process, which may die.
func (w *world) waitForProcess(s *modelStream, dies bool) {
	var ended atomic.Bool
	probe := func() (bool, bool, error) {
		switch {
		case !ended.Load():
			return false, false, nil
		case dies:
			return true, false, errInjected
		}
		return true, true, nil
	}
	if w.queued(s.Run(Delay, 2, func() error { s.UseProbe(new(Resource), probe); return nil }, func() error { return s.add(nil, func() { ended.Store(true) }) })) && dies {
		s.behind = surely
	}
}

func (w *world) check(v view) {
	failure := w.download(v.use(Reads))
	v.worst().check(w.t, failure)
	if failure != nil {
		require.ErrorIs(w.t, failure, errInjected)
		w.outcome["spoilt"]++
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	require.Equal(w.t, v.shadow[v.lo:v.hi], v.real[v.lo:v.hi])
	w.outcome["sound"]++
}

func (w *world) upload(v view) {
	require.NoError(w.t, w.download(v.use(Replaces)))
	for i := v.lo; i < v.hi; i++ {
		v.real[i], v.shadow[i], v.spoilt[i] = 1, 1, sound
	}
	v.use(Replaces).Replaced()
}

func (w *world) report(s *modelStream) {
	failure := s.wait()
	max(s.behind, s.read).check(w.t, failure)
	if failure != nil {
		s.modelDoubt = modelDoubt{}
	}
}

func (w *world) act() {
	s := w.models[w.pick.IntN(len(w.models))]
	w.flaky = 3
	switch n := w.pick.IntN(100); {
	case n < 50:
		if a := w.action(); w.queued(a.queue(s.stream)) {
			a.apply(s)
		}
	case n < 53:
		refusal := errors.New("it is invalid")
		require.Error(w.t, s.Run(Entry, 1, func() error { return errors.Join(s.use(w.view().use(Replaces)), refusal) }, nil))
	case n < 62 && len(w.graphs) > 0:
		w.replay(s, w.graphs[w.pick.IntN(len(w.graphs))])
	case n < 64:
		w.flaky = 0
		w.newGraph()
	case n < 67:
		w.follow(s, w.models[w.pick.IntN(len(w.models))])
	case n < 69:
		w.waitForProcess(s, w.fails())
	case n < 80:
		w.check(w.view())
	case n < 88:
		w.upload(w.view())
	default:
		w.report(s)
	}
}

func TestRandomSchedulesAgreeWithAModel(t *testing.T) {
	outcome := map[string]int{}
	for seed := range *seeds {
		ok := t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed, outcome)
			for range 400 {
				w.act()
			}
			for _, n := range w.names {
				for i := n.lo; i < n.hi; i++ {
					w.check(view{n, i, i + 1})
				}
			}
		})
		require.True(t, ok)
	}
	t.Log(outcome)
	require.Len(t, outcome, 3, "some kind of outcome never happened")
}
