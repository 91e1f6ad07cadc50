package highlevel_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
)

// machineVariable makes the test binary a second process, for these tests and the Python package's. It holds a simulated
// machine as JSON, or null for the real GPU.
const machineVariable = "CUBIND_TEST_PROCESS"

func TestMain(m *testing.M) {
	text := os.Getenv(machineVariable)
	if text == "" {
		os.Exit(m.Run())
	}
	if err := serveRequests(text); err != nil {
		fmt.Fprintln(os.Stderr, "second process:", err)
		os.Exit(1)
	}
}

// request is what a test asks of a second process, which holds one buffer at a time.
type request struct {
	Op       string
	Kind     int // an index in kinds
	GPU      int
	Lo, Hi   int
	First    int32
	ReadOnly bool
	Bare     *highlevel.BareHandle `json:",omitempty"`
	Held     bool                  // a record waits for the operation "open"
	Key      *highlevel.Key        `json:",omitempty"`
}

type reply struct {
	Err    string
	Key    *highlevel.Key `json:",omitempty"`
	Bare   highlevel.BareHandle
	Ptr    cudadrv.DevicePtr
	Values []int32
	Count  int
	Note   string
	Keys   []highlevel.KeyStatus
}

// server is the second process.
type server struct {
	rigs              []*rig
	exporter, retired *highlevel.Exporter
	buffer            *highlevel.Buffer[int32]
	event, earlier    *highlevel.Event
	growable          *highlevel.Growable[int32]
	follower          *highlevel.ImportedGrowable[int32]
	revoked           <-chan struct{} // of the last import
	gate              *hostGate
	prober            *prober
}

func serveRequests(machineText string) (err error) {
	var machine *cudatest.Machine
	if err := json.Unmarshal([]byte(machineText), &machine); err != nil {
		return err
	}
	if machine != nil {
		sim, startErr := cudatest.Start(*machine)
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, sim.Close()) }()
	}
	var s server
	gpus, err := highlevel.OpenAll()
	for _, gpu := range gpus {
		stream, streamErr := gpu.NewStream()
		defer stream.Close()
		defer gpu.Close()
		s.rigs, err = append(s.rigs, &rig{Device: gpu, stream: stream}), errors.Join(err, streamErr)
	}
	if err != nil {
		return err
	}
	if s.exporter, err = highlevel.NewExporter(highlevel.ExporterOptions{Socket: os.Getenv("CUBIND_TEST_SOCKET")}); err != nil {
		return err
	}
	for in := json.NewDecoder(os.Stdin); in.More() && err == nil; {
		var q request
		var a reply
		if err := errors.Join(in.Decode(&q), s.do(q, &a)); err != nil {
			a.Err = err.Error()
		}
		err = json.NewEncoder(os.Stdout).Encode(a)
	}
	return errors.Join(err, s.finish())
}

// finish releases all that the server has, and waits for its keys' leases.
func (s *server) finish() error {
	return errors.Join(s.closeAll(), s.shutDown(), s.rigs[0].stream.Close())
}

func (s *server) shutDown() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if s.retired != nil {
		err = s.retired.Shutdown(ctx)
	}
	return errors.Join(err, s.exporter.Shutdown(ctx))
}

// peer is a server in another process, or in this one.
type peer interface {
	call(request) (reply, error)
}

func (s *server) call(q request) (a reply, err error) {
	err = s.do(q, &a)
	return a, err
}

func (r *rig) localPeer() *server {
	s := &server{rigs: []*rig{{Device: r.Device, stream: must(r.NewStream())(r.t)}}, exporter: must(highlevel.NewExporter(highlevel.ExporterOptions{}))(r.t)}
	r.t.Cleanup(func() { assert.NoError(r.t, s.finish()) })
	return s
}

func ask(t *testing.T, p peer, q request) reply {
	t.Helper()
	return must(p.call(q))(t)
}

func (s *server) do(q request, a *reply) (err error) {
	ctx, r := context.Background(), s.rigs[q.GPU]
	switch q.Op {
	case "alloc":
		if s.buffer, err = kinds[q.Kind].alloc(r, q.Hi); err != nil {
			return err
		}
		a.Ptr = s.buffer.Ptr()
		return s.buffer.Upload(ctx, numbers(q.First, q.Hi))
	case "export":
		if q.ReadOnly {
			return a.setKey(s.exporter.ExportReadOnly(ctx, s.view().Slice(q.Lo, q.Hi)))
		}
		return a.setKey(s.exporter.Export(ctx, s.view().Slice(q.Lo, q.Hi)))
	case "bare":
		a.Bare, err = s.buffer.Slice(q.Lo, q.Hi).BareHandle()
	case "open bare":
		s.buffer, err = highlevel.OpenBareHandle[int32](r.Device, *q.Bare, q.Hi)
	case "read":
		a.Values = make([]int32, q.Hi-q.Lo)
		return s.view().Slice(q.Lo, q.Hi).Download(ctx, a.Values)
	case "fill late":
		if s.event, err = r.NewEvent(highlevel.EventOptions{Shareable: true}); err != nil {
			return err
		}
		slow := func() error { time.Sleep(300 * time.Millisecond); return nil }
		return errors.Join(r.stream.Call(slow), s.buffer.Fill(r.stream, q.First), r.stream.Record(s.event), a.setKey(s.exporter.ExportEvent(s.event)))
	case "close":
		return s.buffer.Close()
	case "close all":
		return s.closeAll()
	case "keys":
		a.Keys = s.exporter.Keys()
	case "await revocation":
		<-s.revoked
	case "uncache":
		return r.SetImportCache(highlevel.ImportCache{})
	case "restrict":
		return s.growable.SetAccess(ctx, r.Device, highlevel.ReadOnly)
	case "probe":
		s.prober, err = startProber(r, *q.Key)
	case "progress":
		a.Note, err = s.prober.progress()
		select {
		case <-s.revoked:
			return errors.New("its lease has been revoked")
		default:
		}
	case "revoke":
		return s.exporter.Revoke(ctx, *q.Key)
	case "shut down": // and start again
		err = s.shutDown()
		fallthrough
	case "restart":
		err = errors.Join(err, s.exporter.Close())
		next, nextErr := highlevel.NewExporter(highlevel.ExporterOptions{Socket: os.Getenv("CUBIND_TEST_SOCKET")})
		s.retired, s.exporter = s.exporter, next
		return errors.Join(err, nextErr)
	case "recall":
		s.exporter.Recall()
	case "import":
		imported, err := highlevel.Import[int32](ctx, r.Device, *q.Key)
		if err == nil {
			s.buffer, s.revoked = &imported.Buffer, imported.Revoked()
		}
		return err
	case "touch":
		return using(highlevel.Import[int32](ctx, r.Device, *q.Key))(func(b *highlevel.Imported[int32]) error {
			a.Values = make([]int32, 1)
			return b.Slice(0, 1).Download(ctx, a.Values)
		})
	default:
		return errors.Join(s.doGrowable(ctx, r, q, a), s.doEvent(ctx, r, q, a))
	}
	return err
}

func (a *reply) setKey(key highlevel.Key, err error) error {
	if err == nil {
		a.Key = &key
	}
	return err
}

// view returns the memory that the process holds.
func (s *server) view() highlevel.View[int32] {
	switch {
	case s.growable != nil:
		return s.growable.View()
	case s.follower != nil:
		return s.follower.View()
	}
	return s.buffer.View
}

func (s *server) closeAll() error {
	if s.gate != nil {
		s.gate.open()
	}
	err := errors.Join(s.prober.stop(), s.buffer.Close(), s.growable.Close(), s.follower.Close(), s.event.Close(), s.earlier.Close())
	s.prober, s.buffer, s.growable, s.follower, s.event, s.gate = nil, nil, nil, nil, nil, nil
	return err
}

// stripe is the number of elements in one stripe of a shared growable buffer.
const stripe = 2 * mib / 4

func sharedGrowable(r *rig) (*highlevel.Growable[int32], error) {
	return highlevel.AllocGrowable[int32](200*stripe, highlevel.Striping{Resident: devices(r), Mapping: devices(r), Shareable: true})
}

func (s *server) doGrowable(ctx context.Context, r *rig, q request, a *reply) (err error) {
	switch q.Op {
	case "resize": // to Hi elements, and those from Lo on hold their index plus First
		if s.growable == nil {
			s.growable, err = sharedGrowable(r)
		}
		if err = errors.Join(err, s.growable.Resize(ctx, q.Hi)); err != nil || q.Lo >= q.Hi {
			return err
		}
		return s.view().Slice(q.Lo, q.Hi).Upload(ctx, numbers(q.First+int32(q.Lo), q.Hi-q.Lo))
	case "export growable":
		access := highlevel.ReadWrite
		if q.ReadOnly {
			access = highlevel.ReadOnly
		}
		return a.setKey(highlevel.ExportGrowable(ctx, s.exporter, s.growable, access))
	case "import growable":
		if s.follower, err = highlevel.ImportGrowable[int32](ctx, r.Device, *q.Key); err == nil {
			s.revoked = s.follower.Revoked()
		}
	case "refresh":
		<-s.follower.Changed()
		err = s.follower.Refresh(ctx)
		a.Count = s.follower.Len()
	}
	return err
}

func (s *server) doEvent(ctx context.Context, r *rig, q request, a *reply) (err error) {
	switch q.Op {
	case "export event":
		if s.event == nil {
			s.event, err = r.NewEvent(highlevel.EventOptions{Shareable: true})
		}
		return errors.Join(err, a.setKey(s.exporter.ExportEvent(s.event)))
	case "import event":
		if s.event, err = highlevel.ImportEvent(ctx, r.Device, *q.Key); err == nil {
			s.revoked = s.event.Revoked()
		}
	case "record": // after filling any buffer with First
		if q.Held {
			s.gate = newHostGate()
			err = r.stream.Call(s.gate.pass)
		}
		if s.buffer != nil {
			err = errors.Join(err, s.buffer.Fill(r.stream, q.First))
		}
		return errors.Join(err, r.stream.Record(s.event))
	case "pass on": // it waits for its event, and then records the key's in its place
		s.earlier = s.event
		if s.event, err = highlevel.ImportEvent(ctx, r.Device, *q.Key); err != nil {
			return err
		}
		return errors.Join(r.stream.After(s.earlier), r.stream.Record(s.event))
	case "open":
		s.gate.open()
	case "after":
		return r.stream.After(s.event)
	case "wait":
		return r.stream.Wait(ctx)
	}
	return err
}

// prober is a healthy importer. It imports a key over and over, with a short deadline and no cache.
type prober struct {
	imported, late atomic.Int64
	slowest        atomic.Int64 // a call, as a Duration
	cancel         func()
	ended          chan struct{}
	err            error // set before ended
}

func startProber(r *rig, key highlevel.Key) (*prober, error) {
	ctx, cancel := context.WithCancel(context.Background())
	p := &prober{cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(p.ended)
		for ; ctx.Err() == nil && p.err == nil; time.Sleep(2 * time.Millisecond) {
			brief, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
			began := time.Now()
			imported, err := highlevel.Import[int32](brief, r.Device, key)
			p.slowest.Store(max(p.slowest.Load(), int64(time.Since(began))))
			switch err := closing(imported, err); {
			case err == nil:
				p.imported.Add(1)
			case errors.Is(err, context.DeadlineExceeded): // the driver is busy while any process starts or ends
				p.late.Add(1)
			default:
				p.err = err
			}
			cancel()
		}
	}()
	return p, r.SetImportCache(highlevel.ImportCache{})
}

// progress waits for some more imports to succeed, and describes all so far.
func (p *prober) progress() (string, error) {
	for goal, limit := p.imported.Load()+2, time.After(patience); p.imported.Load() < goal; {
		select {
		case <-p.ended:
			return "", p.err
		case <-limit:
			return "", errors.New("no import gets through")
		case <-time.After(time.Millisecond):
		}
	}
	return fmt.Sprintf("%d imports succeeded and %d gave up; the slowest took %v", p.imported.Load(), p.late.Load(), time.Duration(p.slowest.Load())), nil
}

func (p *prober) stop() error {
	if p == nil {
		return nil
	}
	p.cancel()
	<-p.ended
	return p.err
}
