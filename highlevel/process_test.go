package highlevel_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
)

// machineVariable makes the test binary a second process. It holds a simulated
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
	Op     string
	Kind   int // an index in kinds
	GPU    int
	Lo, Hi int
	First  int32
	Key    *highlevel.Key `json:",omitempty"`
}

type reply struct {
	Err    string
	Key    *highlevel.Key `json:",omitempty"`
	Bare   highlevel.BareHandle
	Ptr    cudadrv.DevicePtr
	Values []int32
}

// server is the second process.
type server struct {
	rigs              []*rig
	exporter, retired *highlevel.Exporter
	buffer            *highlevel.Buffer[int32]
	event             *highlevel.Event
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
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if s.retired != nil {
		err = errors.Join(err, s.retired.Shutdown(ctx))
	}
	return errors.Join(err, s.buffer.Close(), s.event.Close(), s.exporter.Shutdown(ctx))
}

func (s *server) do(q request, a *reply) (err error) {
	ctx, r := context.Background(), s.rigs[q.GPU]
	keyed := func(key highlevel.Key, err error) error {
		if err == nil {
			a.Key = &key
		}
		return err
	}
	switch q.Op {
	case "alloc":
		if s.buffer, err = kinds[q.Kind].alloc(r, q.Hi); err != nil {
			return err
		}
		a.Ptr = s.buffer.Ptr()
		return s.buffer.Upload(ctx, numbers(q.First, q.Hi))
	case "export":
		return keyed(s.exporter.Export(ctx, s.buffer.Slice(q.Lo, q.Hi)))
	case "bare":
		a.Bare, err = s.buffer.Slice(q.Lo, q.Hi).BareHandle()
	case "read":
		a.Values = make([]int32, q.Hi-q.Lo)
		return s.buffer.Slice(q.Lo, q.Hi).Download(ctx, a.Values)
	case "fill late":
		if s.event, err = r.NewEvent(highlevel.EventOptions{Shareable: true}); err != nil {
			return err
		}
		slow := func() error { time.Sleep(300 * time.Millisecond); return nil }
		return errors.Join(r.stream.Call(slow), s.buffer.Fill(r.stream, q.First), r.stream.Record(s.event), keyed(s.exporter.ExportEvent(s.event)))
	case "close":
		return s.buffer.Close()
	case "revoke":
		return s.exporter.Revoke(ctx, *q.Key)
	case "restart":
		err = s.exporter.Close()
		next, nextErr := highlevel.NewExporter(highlevel.ExporterOptions{Socket: os.Getenv("CUBIND_TEST_SOCKET")})
		s.retired, s.exporter = s.exporter, next
		return errors.Join(err, nextErr)
	case "recall":
		s.exporter.Recall()
	case "import":
		imported, err := highlevel.Import[int32](ctx, r.Device, *q.Key)
		if err == nil {
			s.buffer = &imported.Buffer
		}
		return err
	case "touch":
		return using(highlevel.Import[int32](ctx, r.Device, *q.Key))(func(b *highlevel.Imported[int32]) error {
			a.Values = make([]int32, 1)
			return b.Slice(0, 1).Download(ctx, a.Values)
		})
	}
	return err
}

// process is a second process, as a test sees it.
type process struct {
	t   *testing.T
	cmd *exec.Cmd
	in  io.WriteCloser
	out *json.Decoder
}

// spawn starts a process on the same kind of GPU as r.
func (r *rig) spawn(env ...string) *process {
	r.t.Helper()
	return spawn(r.t, r.machine(), env...)
}

func (r *rig) machine() *cudatest.Machine {
	if r.sim == nil {
		return nil
	}
	return new(cudatest.GPUs(1))
}

func spawn(t *testing.T, machine *cudatest.Machine, env ...string) *process {
	t.Helper()
	return start(t, exec.Command(must(os.Executable())(t)), machine, env...)
}

func start(t *testing.T, cmd *exec.Cmd, machine *cudatest.Machine, env ...string) *process {
	t.Helper()
	cmd.Env, cmd.Stderr = append(append(os.Environ(), env...), machineVariable+"="+string(must(json.Marshal(machine))(t))), os.Stderr
	p := &process{t, cmd, must(cmd.StdinPipe())(t), json.NewDecoder(must(cmd.StdoutPipe())(t))}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		if cmd.ProcessState == nil {
			assert.NoError(t, errors.Join(p.in.Close(), cmd.Wait()), "the second process")
		}
	})
	return p
}

func (p *process) send(q request) {
	p.t.Helper()
	require.NoError(p.t, json.NewEncoder(p.in).Encode(q))
}

func (p *process) receive() (a reply) {
	p.t.Helper()
	require.NoError(p.t, p.out.Decode(&a))
	return a
}

func (p *process) try(q request) reply {
	p.t.Helper()
	p.send(q)
	return p.receive()
}

func (p *process) do(q request) reply {
	p.t.Helper()
	a := p.try(q)
	require.Empty(p.t, a.Err, q.Op)
	return a
}

// export returns a key to a slice of the process's buffer.
func (p *process) export(lo, hi int) highlevel.Key {
	p.t.Helper()
	return *p.do(request{Op: "export", Lo: lo, Hi: hi}).Key
}

// offer makes a buffer of n numbers from first on, and returns a key to all of it.
func (p *process) offer(kind, n int, first int32) highlevel.Key {
	p.t.Helper()
	p.do(request{Op: "alloc", Kind: kind, Hi: n, First: first})
	return p.export(0, n)
}

func (p *process) kill() {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Kill())
	require.Error(p.t, p.cmd.Wait())
}

// usage is what a process must not leak.
type usage struct{ descriptors, goroutines, live int }

func (r *rig) usage() usage {
	u := usage{len(must(os.ReadDir("/proc/self/fd"))(r.t)), runtime.NumGoroutine(), 0}
	if r.sim != nil {
		u.live = len(r.sim.Live())
	}
	return u
}

// returnsTo waits until this process uses no more than it did.
func (r *rig) returnsTo(before usage) {
	r.t.Helper()
	within := func(u usage) bool {
		return u.descriptors <= before.descriptors && u.goroutines <= before.goroutines && u.live <= before.live
	}
	for deadline := time.Now().Add(10 * time.Second); !within(r.usage()) && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	assert.True(r.t, within(r.usage()), "%+v, from %+v", r.usage(), before)
}
