// Pytorch shares GPU memory with a Python process, both ways, by CUDA's bare handles.
package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/cubind/cubind/examples/internal/example"
	"github.com/cubind/cubind/highlevel"
)

//go:embed peer.py
var script string

var python = flag.String("python", "python3", "the Python that has PyTorch")

type message struct {
	highlevel.BareHandle
	N int
}

func main() { example.Main("Shares GPU memory with PyTorch, both ways, without a copy.", run) }

func run(n int) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	if _, err := exec.LookPath(*python); err != nil || example.Simulated() {
		return fmt.Errorf("%w: it needs a real GPU, and %s with PyTorch", example.ErrWaived, *python)
	}
	dev, err := highlevel.Open(0)
	if err != nil {
		return err
	}
	defer dev.Close()
	buffer, err := highlevel.Alloc[int32](dev, n+16)
	if err != nil {
		return err
	}
	defer buffer.Close()

	peer := exec.CommandContext(ctx, *python, "-c", script)
	peer.Stderr = os.Stderr
	in, err1 := peer.StdinPipe()
	out, err2 := peer.StdoutPipe()
	if err := errors.Join(err1, err2, peer.Start()); err != nil {
		return err
	}
	err = exchange(ctx, dev, buffer.Slice(16, n+16), in, out)
	if err = errors.Join(err, in.Close(), peer.Wait()); peer.ProcessState.ExitCode() == 77 {
		return fmt.Errorf("%w: %s has no PyTorch with CUDA", example.ErrWaived, *python)
	}
	return err
}

func exchange(ctx context.Context, dev *highlevel.Device, ours highlevel.View[int32], in io.Writer, out io.Reader) error {
	numbers := example.Numbers(ours.Len())
	bare, err := ours.BareHandle()
	if err := errors.Join(err, ours.Upload(ctx, numbers)); err != nil {
		return err
	}
	var reply message
	if err := errors.Join(json.NewEncoder(in).Encode(message{bare, ours.Len()}), json.NewDecoder(out).Decode(&reply)); err != nil {
		return err
	}
	if err := errors.Join(ours.Download(ctx, numbers), example.CheckMultiples(numbers, 3)); err != nil {
		return err
	}
	fmt.Println("PyTorch tripled Go's buffer in place")

	theirs, err := highlevel.OpenBareHandle[int32](dev, reply.BareHandle, reply.N)
	if err != nil {
		return err
	}
	defer theirs.Close()
	if err := errors.Join(theirs.Download(ctx, numbers), example.CheckMultiples(numbers, 5)); err != nil {
		return err
	}
	fmt.Println("Go read a slice of PyTorch's tensor")
	return nil
}
