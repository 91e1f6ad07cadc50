// Ipc shares GPU memory with a second process. The first fills half of a buffer,
// and the second puts twice those numbers in the other half, from another GPU if it can.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/cubind/cubind/examples/internal/example"
	"github.com/cubind/cubind/examples/internal/kernels"
	"github.com/cubind/cubind/highlevel"
)

var kind = flag.String("kind", "all", "the memory to share: plain, pool, striped or all")

// keysVariable carries the keys to the second process.
const keysVariable = "CUBIND_EXAMPLE_KEYS"

type keys struct{ In, Out, Filled highlevel.Key }

func main() { example.Main("Shares GPU memory with a second process, both ways.", run) }

func run(n int) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	text := os.Getenv(keysVariable)
	ordinal, err := chooseGPU(text != "")
	if err != nil {
		return err
	}
	dev, err := highlevel.Open(ordinal)
	if err != nil {
		return err
	}
	defer dev.Close()
	stream, err := dev.NewStream()
	if err != nil {
		return err
	}
	defer stream.Close()
	if text != "" {
		return consume(ctx, dev, stream, text)
	}

	other, err := chooseGPU(true)
	if err != nil {
		return err
	}
	fmt.Printf("the memory is on GPU %d, and the second process uses GPU %d\n", ordinal, other)
	kinds := []string{*kind}
	if *kind == "all" {
		kinds = []string{"plain", "pool", "striped"}
	}
	for _, kind := range kinds {
		buffer, err := allocate(dev, stream, kind, 2*n)
		if err == nil {
			err = errors.Join(produce(ctx, dev, stream, buffer.Slice(0, n), buffer.Slice(n, 2*n)), buffer.Close())
		}
		if err != nil {
			return fmt.Errorf("%s: %w", kind, err)
		}
		fmt.Printf("%s: %d numbers went there and back\n", kind, n)
	}
	return nil
}

// chooseGPU gives the first process GPU 0. The second gets a peer of it, if there is one.
func chooseGPU(second bool) (int, error) {
	peers, err := highlevel.PeerMatrix()
	for ordinal := 1; second && ordinal < len(peers); ordinal++ {
		if peers[ordinal][0] {
			return ordinal, nil
		}
	}
	return 0, err
}

func allocate(dev *highlevel.Device, stream *highlevel.Stream, kind string, n int) (*highlevel.Buffer[int32], error) {
	switch kind {
	case "plain":
		return highlevel.Alloc[int32](dev, n)
	case "pool":
		pool, err := dev.NewPool(highlevel.PoolOptions{Shareable: true})
		if err != nil {
			return nil, err
		}
		defer pool.Close() // it lasts as long as its buffer
		return highlevel.AllocAsync[int32](pool, stream, n)
	case "striped":
		three := []*highlevel.Device{dev, dev, dev}
		striped, err := highlevel.AllocStriped[int32](n, highlevel.Striping{Resident: three, Mapping: three[:1], Shareable: true})
		if err != nil {
			return nil, err
		}
		return &striped.Buffer, nil
	}
	return nil, errors.New("-kind must be plain, pool, striped or all")
}

func produce(ctx context.Context, dev *highlevel.Device, stream *highlevel.Stream, in, out highlevel.View[int32]) error {
	exporter, err := highlevel.NewExporter(highlevel.ExporterOptions{})
	if err != nil {
		return err
	}
	defer exporter.Close()
	filled, err := dev.NewEvent(highlevel.EventOptions{Shareable: true})
	if err != nil {
		return err
	}
	defer filled.Close()
	if err := errors.Join(in.Upload(ctx, example.Numbers(in.Len())), out.Fill(stream, -1), stream.Record(filled)); err != nil {
		return err
	}

	inKey, err1 := exporter.Export(ctx, in)
	outKey, err2 := exporter.Export(ctx, out)
	filledKey, err3 := exporter.ExportEvent(filled)
	text, err4 := json.Marshal(keys{inKey, outKey, filledKey})
	self, err5 := os.Executable()
	if err := errors.Join(err1, err2, err3, err4, err5); err != nil {
		return err
	}
	second := exec.CommandContext(ctx, self, os.Args[1:]...)
	second.Env = append(os.Environ(), keysVariable+"="+string(text))
	if output, err := second.CombinedOutput(); err != nil {
		return fmt.Errorf("the second process: %w: %s", err, bytes.TrimSpace(output))
	}

	got := make([]int32, out.Len())
	return errors.Join(exporter.Shutdown(ctx), out.Download(ctx, got), example.CheckMultiples(got, 2))
}

func consume(ctx context.Context, dev *highlevel.Device, stream *highlevel.Stream, text string) error {
	var k keys
	if err := json.Unmarshal([]byte(text), &k); err != nil {
		return err
	}
	in, err1 := highlevel.Import[int32](ctx, dev, k.In)
	out, err2 := highlevel.Import[int32](ctx, dev, k.Out)
	filled, err3 := highlevel.ImportEvent(ctx, dev, k.Filled)
	code, err4 := kernels.LoadKernels(dev)
	err := errors.Join(err1, err2, err3, err4)
	if err == nil {
		err = errors.Join(stream.After(filled), code.Twice(stream, highlevel.Cover(in.Len(), 256), in.View, out.View, int32(in.Len())))
	}
	// Each Close waits for the kernel.
	return errors.Join(err, in.Close(), out.Close(), filled.Close(), code.Close())
}
