// Oldpeer is the other process in highlevel's tests of compatibility. scripts/oldpeer.sh builds it
// against the release that has only version 1 of keys and messages, so it may use only that release's API.
//
// It answers requests in lines of JSON, as the second process in highlevel/peer_test.go does.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
)

type request struct {
	Op     string
	Kind   int // plain, pool or striped
	Lo, Hi int
	First  int32
	Held   bool
	Key    string
}

type reply struct {
	Err    string
	Key    *highlevel.Key `json:",omitempty"`
	Values []int32
}

type server struct {
	dev      *highlevel.Device
	stream   *highlevel.Stream
	exporter *highlevel.Exporter
	buffer   *highlevel.Buffer[int32]
	event    *highlevel.Event
	gate     chan struct{}
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "oldpeer:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	var machine *cudatest.Machine // nil for the real GPU
	if err := json.Unmarshal([]byte(os.Getenv("CUBIND_TEST_PROCESS")), &machine); err != nil {
		return err
	}
	if machine != nil {
		if _, err := cudatest.Start(*machine); err != nil {
			return err
		}
	}
	s := server{gate: make(chan struct{})}
	if s.dev, err = highlevel.Open(0); err != nil {
		return err
	}
	if s.stream, err = s.dev.NewStream(); err != nil {
		return err
	}
	if s.exporter, err = highlevel.NewExporter(highlevel.ExporterOptions{}); err != nil {
		return err
	}
	for in := json.NewDecoder(os.Stdin); in.More() && err == nil; {
		var q request
		var a reply
		if err := errors.Join(in.Decode(&q), s.do(context.Background(), q, &a)); err != nil {
			a.Err, a.Key = err.Error(), nil
		}
		err = json.NewEncoder(os.Stdout).Encode(a)
	}
	return err
}

func (s *server) alloc(kind, n int) (*highlevel.Buffer[int32], error) {
	switch kind {
	case 0:
		return highlevel.Alloc[int32](s.dev, n)
	case 1:
		pool, err := s.dev.NewPool(highlevel.PoolOptions{Shareable: true})
		if err != nil {
			return nil, err
		}
		return highlevel.AllocAsync[int32](pool, s.stream, n)
	}
	two := []*highlevel.Device{s.dev, s.dev}
	striped, err := highlevel.AllocStriped[int32](n, highlevel.Striping{Resident: two, Mapping: two, Shareable: true})
	if err != nil {
		return nil, err
	}
	return &striped.Buffer, nil
}

func (s *server) do(ctx context.Context, q request, a *reply) (err error) {
	var key highlevel.Key
	if q.Key != "" {
		if key, err = highlevel.ParseKey(q.Key); err != nil {
			return err
		}
	}
	switch q.Op {
	case "alloc":
		if s.buffer, err = s.alloc(q.Kind, q.Hi); err != nil {
			return err
		}
		values := make([]int32, q.Hi)
		for i := range values {
			values[i] = q.First + int32(i)
		}
		return s.buffer.Upload(ctx, values)
	case "export":
		key, err = s.exporter.Export(ctx, s.buffer.Slice(q.Lo, q.Hi))
		a.Key = &key
	case "import":
		imported, err := highlevel.Import[int32](ctx, s.dev, key)
		if err == nil {
			s.buffer = &imported.Buffer
		}
		return err
	case "read":
		a.Values = make([]int32, q.Hi-q.Lo)
		return s.buffer.Slice(q.Lo, q.Hi).Download(ctx, a.Values)
	case "revoke":
		return s.exporter.Revoke(ctx, key)
	case "close all":
		err = errors.Join(s.buffer.Close(), s.event.Close(), s.dev.SetImportCache(highlevel.ImportCache{}))
		s.buffer, s.event = nil, nil
	case "export event":
		if s.event, err = s.dev.NewEvent(highlevel.EventOptions{Shareable: true}); err == nil {
			key, err = s.exporter.ExportEvent(s.event)
			a.Key = &key
		}
	case "import event":
		s.event, err = highlevel.ImportEvent(ctx, s.dev, key)
	case "record":
		if q.Held {
			err = s.stream.Call(func() error { <-s.gate; return nil })
		}
		return errors.Join(err, s.stream.Record(s.event))
	case "open":
		s.gate <- struct{}{}
	case "after":
		return s.stream.After(s.event)
	case "wait":
		return s.stream.Wait(ctx)
	default:
		return fmt.Errorf("%q is no operation", q.Op)
	}
	return err
}
