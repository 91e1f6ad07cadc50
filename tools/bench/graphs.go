//go:build cgo && linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel"
)

// graphBench has a stream, and buffers of one element for small kernels to copy between.
type graphBench struct {
	dev     *highlevel.Device
	stream  *highlevel.Stream
	kernels *Typed
	buffers []*highlevel.Buffer[int32]
}

func graphRows(ctx context.Context, t *table, dev *highlevel.Device, _ *python) (err error) {
	g := &graphBench{dev: dev, buffers: make([]*highlevel.Buffer[int32], 1000)}
	if g.kernels, err = LoadTyped(dev); err != nil {
		return err
	}
	defer g.kernels.Close()
	if g.stream, err = dev.NewStream(); err != nil {
		return err
	}
	defer g.stream.Close()
	for i := range g.buffers {
		if g.buffers[i], err = highlevel.Alloc[int32](dev, 1); err != nil {
			return err
		}
		defer g.buffers[i].Close()
	}
	return errors.Join(g.replayRow(ctx, t), g.buffersRow(ctx, t))
}

// chain queues kernels that pass a value along some of the buffers, round and round.
func (g *graphBench) chain(kernels, buffers int) func(*highlevel.Stream) error {
	return func(s *highlevel.Stream) error {
		for i := range kernels {
			if err := g.kernels.Copy(s, highlevel.Cover(1, 32), g.buffers[(i+1)%buffers].View, g.buffers[i%buffers].View, 1); err != nil {
				return err
			}
		}
		return nil
	}
}

// verifier checks that a replay passes a new value from the first buffer to another.
func (g *graphBench) verifier(ctx context.Context, graph *highlevel.Graph, last int) func() error {
	return func() error {
		want, got := []int32{int32(7 + last)}, []int32{0}
		err := errors.Join(g.buffers[0].Upload(ctx, want), graph.Launch(g.stream), g.buffers[last].Download(ctx, got))
		if err == nil && got[0] != want[0] {
			err = fmt.Errorf("the replay gave %d, and not %d", got[0], want[0])
		}
		return err
	}
}

func (g *graphBench) replayRow(ctx context.Context, t *table) error {
	const kernels = 200
	step := g.chain(kernels, kernels+1)
	graph, err := g.dev.Capture(step)
	if err != nil {
		return err
	}
	defer graph.Close()
	theirs, err := g.dev.NewStream()
	if err != nil {
		return err
	}
	defer theirs.Close()
	exec, err := rawGraph(g.dev, theirs, step)
	if err != nil {
		return err
	}
	thenWait := func(queue func(*highlevel.Stream) error) func(int) error {
		return repeat(func() error {
			if err := queue(g.stream); err != nil {
				return err
			}
			return g.stream.Wait(ctx)
		})
	}
	return errors.Join(t.add(row{
		name: "replay and wait, 200 small kernels", n: 20, maxCost: 1.05, noAllocs: true, rounds: 4 * t.rounds, verify: g.verifier(ctx, graph, kernels),
		cubind:   contender{run: thenWait(graph.Launch)},
		baseline: contender{name: "C", run: func(n int) error { return cReplay(exec, theirs.Handle(), n) }},
		others:   []contender{{name: "launched one by one", run: thenWait(step)}},
	}), cudadrv.GraphExecDestroy(exec))
}

// rawGraph makes a graph with the driver's own calls, for C to replay.
func rawGraph(dev *highlevel.Device, s *highlevel.Stream, step func(*highlevel.Stream) error) (exec cudadrv.GraphExec, err error) {
	err = dev.Do(func() error {
		if err := cudadrv.StreamBeginCapture(s.Handle(), cudadrv.StreamCaptureModeRelaxed); err != nil {
			return err
		}
		stepErr := step(s)
		graph, err := cudadrv.StreamEndCapture(s.Handle())
		if err != nil {
			return err
		}
		exec, err = cudadrv.GraphInstantiate(graph, 0)
		return errors.Join(stepErr, err, cudadrv.GraphDestroy(graph))
	})
	return exec, err
}

// buffersRow times only the launches, of two graphs with the same number of kernels.
func (g *graphBench) buffersRow(ctx context.Context, t *table) error {
	kernels := len(g.buffers) - 1
	many, err := g.dev.Capture(g.chain(kernels, len(g.buffers)))
	defer many.Close()
	few, err2 := g.dev.Capture(g.chain(kernels, 10))
	defer few.Close()
	if err := errors.Join(err, err2); err != nil {
		return err
	}
	other, err := g.dev.NewStream()
	if err != nil {
		return err
	}
	defer other.Close()
	settle := func() error { return errors.Join(g.stream.Wait(ctx), other.Wait(ctx)) }
	return errors.Join(t.add(row{
		name: "host time of a replay that uses 1,000 buffers", n: 10, maxCost: 1.2, rounds: 2 * t.rounds,
		settle: settle, verify: g.verifier(ctx, many, kernels),
		cubind:   contender{run: repeat(func() error { return many.Launch(g.stream) })},
		baseline: contender{name: "10 buffers", run: repeat(func() error { return few.Launch(g.stream) })},
	}), t.add(row{
		name: "host time of such a replay, while another stream uses the buffers too", n: 10, maxCost: 1.2, rounds: 2 * t.rounds,
		settle: settle, verify: g.verifier(ctx, many, kernels),
		cubind:   contender{self: g.amidOtherWork(many, other, len(g.buffers))},
		baseline: contender{name: "10 buffers", self: g.amidOtherWork(few, other, 10)},
	}))
}

// amidOtherWork times only the replays. Before each, another stream gets a kernel that reads all of the graph's buffers.
func (g *graphBench) amidOtherWork(graph *highlevel.Graph, other *highlevel.Stream, buffers int) func(int) (float64, error) {
	uses := make([]highlevel.Use, buffers)
	for i := range uses {
		uses[i] = highlevel.Reads(g.buffers[i])
	}
	return func(n int) (seconds float64, err error) {
		for i := 0; i < n && err == nil; i++ {
			err = g.kernels.Kernels.Copy.LaunchUsing(other, highlevel.Cover(1, 32), uses, nil, nil, int32(0))
			began := time.Now()
			err = errors.Join(err, graph.Launch(g.stream))
			seconds += time.Since(began).Seconds()
		}
		return seconds, err
	}
}
