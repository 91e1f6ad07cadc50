// P2p doubles numbers that lie in a pool on one GPU with a kernel on another.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"

	"github.com/cubind/cubind/examples/internal/example"
	"github.com/cubind/cubind/examples/internal/kernels"
	"github.com/cubind/cubind/highlevel"
)

var sameDevice = flag.Bool("same-device", false, "run the same steps on two streams of GPU 0")

func main() { example.Main("Doubles numbers in a pool on one GPU with a kernel on another.", run) }

// side is one GPU of the pair.
type side struct {
	dev    *highlevel.Device
	pool   *highlevel.Pool
	stream *highlevel.Stream
}

func (s *side) open(ordinal int) (err error) {
	if s.dev, err = highlevel.Open(ordinal); err != nil {
		return err
	}
	if s.pool, err = s.dev.NewPool(highlevel.PoolOptions{}); err != nil {
		return err
	}
	s.stream, err = s.dev.NewStream()
	return err
}

func (s *side) Close() error { return errors.Join(s.stream.Close(), s.pool.Close(), s.dev.Close()) }

func run(n int) (err error) {
	var owner, peer int
	if !*sameDevice {
		if owner, peer, err = highlevel.ChoosePoolPair(); err != nil {
			return fmt.Errorf("%w (try -same-device)", err)
		}
	}
	fmt.Printf("the pool is on GPU %d, and the kernel runs on GPU %d\n", owner, peer)
	var a, b side
	defer a.Close()
	defer b.Close()
	if err := errors.Join(a.open(owner), b.open(peer)); err != nil {
		return err
	}
	host, err := highlevel.AllocPinned[int32](a.dev, n)
	if err != nil {
		return err
	}
	defer host.Close()
	copy(host.Host(), example.Numbers(n))
	if err := double(context.Background(), a, b, host); err != nil {
		return err
	}
	return example.CheckMultiples(host.Host(), 2)
}

func double(ctx context.Context, a, b side, host *highlevel.Buffer[int32]) error {
	n := host.Len()
	k, err := kernels.LoadKernels(b.dev)
	if err != nil {
		return err
	}
	defer k.Close()
	uploaded, err := a.dev.NewEvent(highlevel.EventOptions{})
	if err != nil {
		return err
	}
	defer uploaded.Close()
	src, err := highlevel.AllocAsync[int32](a.pool, a.stream, n)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := highlevel.AllocAsync[int32](b.pool, b.stream, n)
	if err != nil {
		return err
	}
	defer dst.Close()

	// Each step is safe even if an earlier one has failed, so their errors are gathered.
	return errors.Join(
		src.CopyFrom(a.stream, host),
		a.stream.Record(uploaded),
		a.pool.SetAccess(ctx, b.dev, highlevel.ReadWrite),
		dst.Fill(b.stream, -1),
		b.stream.After(uploaded),
		k.Twice(b.stream, highlevel.Cover(n, 256), src.View, dst.View, int32(n)),
		host.CopyFrom(b.stream, dst),
		src.Free(b.stream),
		dst.Free(b.stream),
		b.stream.Wait(ctx),
	)
}
