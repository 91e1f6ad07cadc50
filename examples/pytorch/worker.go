package main

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/cubind/cubind/examples/internal/example"
)

//go:embed worker.py
var script string

// worker is a Python process, which the daemon talks to in lines.
type worker struct {
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Scanner
}

func startWorker(ctx context.Context) (*worker, error) {
	cmd := exec.CommandContext(ctx, *python, "-c", script)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return &worker{cmd, in, bufio.NewScanner(out)}, cmd.Start()
}

func (w *worker) send(line []byte) {
	fmt.Fprintf(w.in, "%s\n", line) // if the worker has ended, expect says why
}

func (w *worker) expect(want string) error {
	if w.out.Scan() {
		if got := w.out.Text(); got != want {
			return fmt.Errorf("worker %d answered %q, not %q", w.cmd.Process.Pid, got, want)
		}
		return nil
	}
	err := w.cmd.Wait()
	if w.cmd.ProcessState.ExitCode() == 77 {
		return fmt.Errorf("%w: %s lacks PyTorch with CUDA, or the package in python/", example.ErrWaived, *python)
	}
	return errors.Join(errors.New("a worker has ended"), err)
}

// kill ends the worker with no chance to clean up. It may have ended already.
func (w *worker) kill() {
	_ = w.cmd.Process.Kill()
	_ = w.cmd.Wait()
}
