package highlevel_test

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
)

// relay stands between an importer and an exporter, and holds back one packet until the test has acted.
type relay struct {
	listener *ipcsock.Listener
	path     string
	target   atomic.Pointer[string]
	left     atomic.Int32 // packets to go before that one
	held     *hostGate
	packet   ipcwire.Type // the one that is held
}

var relayLimits = ipcsock.Limits{Bytes: ipcwire.MaxMessage, Files: ipcwire.MaxStripes}

func newRelay(t *testing.T, path string, step int) *relay {
	y := &relay{listener: must(ipcsock.Listen(path))(t), path: path, held: newHostGate()}
	y.left.Store(int32(step))
	go func() {
		for {
			importer, err := y.listener.Accept(relayLimits)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if exporter, err := ipcsock.Dial(*y.target.Load(), relayLimits); err != nil {
				importer.Close()
			} else {
				go y.forward(importer, exporter)
				go y.forward(exporter, importer)
			}
		}
	}()
	return y
}

func (y *relay) forward(from, to *ipcsock.Conn) {
	defer to.Close()
	for from.Wait() == nil {
		data, files, err := from.Receive()
		m, parseErr := ipcwire.ParseMessage(data)
		if err == nil && parseErr != nil {
			continue
		}
		// The end of the connection is the last step.
		if y.left.Add(-1) == -1 {
			y.packet = m.Type
			_ = y.held.pass()
		}
		if err != nil {
			return
		}
		m.Key.Socket = *y.target.Load()
		_ = to.SendFiles(m.Binary(), files) // its peer may be dead
	}
}

// divert returns a key that leads to the relay.
func (y *relay) divert(key *highlevel.Key) *highlevel.Key {
	if key == nil {
		return nil
	}
	data, _ := key.MarshalBinary()
	wire, _ := ipcwire.ParseKey(data)
	y.target.Store(new(wire.Socket))
	wire.Socket = y.path
	diverted, _ := highlevel.ParseKey(wire.Text())
	return &diverted
}

// move is one request in the life of a key.
type move struct {
	byExporter bool
	request
}

// lifeOf returns the life of a key of some sort. A key is handed to the moves that need it.
func lifeOf(sort string) (moves []move) {
	exporter := func(q request) { moves = append(moves, move{true, q}) }
	importer := func(q request) { moves = append(moves, move{false, q}) }
	importer(request{Op: "uncache"})
	switch sort {
	case "event":
		exporter(request{Op: "export event"})
		exporter(request{Op: "record", Held: true})
		importer(request{Op: "import event"})
		importer(request{Op: "after"})
		exporter(request{Op: "open"})
		importer(request{Op: "record", Held: true})
		exporter(request{Op: "after"})
		exporter(request{Op: "restart"}) // this revokes the key while both have work queued
		importer(request{Op: "await revocation"})
		importer(request{Op: "open"})
		exporter(request{Op: "wait"})
	case "growable":
		exporter(request{Op: "resize", Hi: 1})
		exporter(request{Op: "export growable"})
		importer(request{Op: "import growable"})
		exporter(request{Op: "resize", Lo: 2 * stripe, Hi: 2 * stripe})
		importer(request{Op: "refresh"})
	default:
		exporter(request{Op: "alloc", Hi: 1, Kind: map[string]int{"plain": 0, "pool": 1, "striped": 2}[sort]})
		exporter(request{Op: "export", Hi: 1})
		importer(request{Op: "import"})
	}
	exporter(request{Op: "close all"})
	importer(request{Op: "await revocation"})
	importer(request{Op: "close all"})
	exporter(request{Op: "shut down"})
	return moves
}

// play makes the moves until one fails.
func play(moves []move, exporter, importer peer, y *relay) error {
	var key *highlevel.Key
	for _, m := range moves {
		actor := importer
		if m.Key = y.divert(key); m.byExporter {
			actor = exporter
		}
		a, err := actor.call(m.request)
		if err != nil {
			return fmt.Errorf("%s: %w", m.Op, err)
		}
		if a.Key != nil {
			key = a.Key
		}
	}
	return nil
}

// This process plays one side of each key's life, and a second process the other. That one is stopped or killed
// while each packet in turn is on its way. A third keeps importing from this process, which imports from a fourth.
func TestEitherSideMayBeStoppedOrKilledAtAnyStep(t *testing.T) {
	run := func(t *testing.T, r *rig) {
		x, healthy, source := newExporter(t, highlevel.ExporterOptions{}), r.spawn(), r.spawn()
		buffer := own(kinds[2].alloc(r, 1))(t)
		healthy.do(request{Op: "import", Key: new(must(x.Export(t.Context(), own(kinds[1].alloc(r, 1))(t)))(t))})
		healthy.do(request{Op: "probe", Key: new(must(x.Export(t.Context(), buffer))(t))})
		defer healthy.do(request{Op: "close all"})
		sourceKey := source.offer(2, 1, 1)
		standing := own(r.importKey(source.export(0, 1)))(t)
		var progress string
		othersCarryOn := func() {
			progress = healthy.do(request{Op: "progress"}).Note
			getThrough(t, calls{"an import from a healthy exporter": importing(r.Device, sourceKey)})
			assert.False(t, isClosed(standing.Revoked()))
		}
		require.NoError(t, r.SetImportCache(highlevel.ImportCache{}))
		s := &stepper{r, filepath.Join(socketDir(t), "relay"), othersCarryOn, &victims{r: r}}
		defer s.victims.close()
		for _, sort := range []string{"plain", "pool", "striped", "growable", "event"} {
			for _, victimExports := range []bool{true, false} {
				s.try(lifeOf(sort), victimExports, 1000) // the driver opens some descriptors for good
				before, free := s.usage(), must(r.FreeMemory())(t)
				steps := 0
				for s.try(lifeOf(sort), victimExports, steps) {
					steps++
				}
				assert.GreaterOrEqual(t, steps, 4, sort)
				r.returnsTo(before)
				s.usage()
				r.lostAtMost(16*mib, free)
			}
		}
		t.Log("in the healthy importer,", progress)
	}
	t.Run("simulator", func(t *testing.T) { run(t, simulate(t, cudatest.GPUs(1))[0]) })
	t.Run("gpu", func(t *testing.T) {
		cudatest.RequireGPU(t)
		run(t, newRig(t, 0, nil))
	})
}

// victims starts processes ahead of their need, since that takes a second on a real GPU.
type victims struct {
	r     *rig
	ready []*process
}

func (v *victims) next() *process {
	for len(v.ready) < 4 {
		v.ready = append(v.ready, v.r.spawn())
	}
	p := v.ready[0]
	v.ready = append(v.ready[1:], v.r.spawn())
	return p
}

func (v *victims) close() {
	for _, p := range v.ready {
		p.kill()
	}
}

type stepper struct {
	r             *rig
	path          string
	othersCarryOn func()
	victims       *victims
}

// usage waits until the spare processes have their share of the GPU's memory.
func (s *stepper) usage() usage {
	for _, p := range s.victims.ready {
		p.do(request{})
	}
	return s.r.usage()
}

// try plays a key's life twice: the victim is stopped at a step, and then killed there. It reports whether there is such a step.
func (s *stepper) try(moves []move, victimExports bool, step int) (found bool) {
	t, victim := s.r.t, s.victims.next()
	for _, kill := range []bool{false, true} {
		survivor, y := s.r.localPeer(), newRelay(t, s.path, step)
		exporter, importer := peer(survivor), peer(victim)
		if victimExports {
			exporter, importer = importer, exporter
		}
		life := begin(t, func() error { return play(moves, exporter, importer, y) })
		select {
		case <-y.held.reached:
			found = true
		case <-life.done:
		case <-time.After(patience):
			require.FailNow(t, "the key's life hangs", stacks())
		}
		what := fmt.Sprintf("victim exports: %v, killed: %v, at step %d", victimExports, kill, step)
		held, thaw := isClosed(y.held.reached), func() {}
		if held {
			what += fmt.Sprint(", a packet of type ", y.packet)
		}
		if held && kill {
			victim.kill()
		} else if held {
			thaw = freeze(t, victim)
		}
		y.held.open()
		s.othersCarryOn()
		thaw()
		if err := life.ends(); !held || !kill {
			require.NoError(t, err, what)
		}
		// Whatever the survivor has queued ends, if only with the news of the loss.
		if err := returns(t, survivor.finish); !errors.Is(err, highlevel.ErrAbandoned) || !kill {
			require.NoError(t, err, what)
		}
		require.NoError(t, y.listener.Close())
	}
	if victim.cmd.ProcessState == nil {
		victim.kill()
	}
	return found
}
