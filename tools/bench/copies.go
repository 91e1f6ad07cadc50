//go:build cgo && linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/cubind/cubind/highlevel"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
)

// copies holds random bytes on the host, room to read them back, and room on the GPU.
type copies struct {
	ctx        context.Context
	data, back []byte
	gpu        *highlevel.Buffer[byte]
}

func sizeText(size int) string {
	for _, unit := range []string{"KiB", "MiB"} {
		if size >>= 10; size < kib {
			return fmt.Sprint(size, " ", unit)
		}
	}
	return fmt.Sprint(size>>10, " GiB")
}

func direction(up bool) string { return map[bool]string{true: "upload", false: "download"}[up] }

// inParallel visits data in pieces.
func inParallel(size int, visit func(lo, hi int) error) error {
	var group errgroup.Group
	for lo := 0; lo < size; lo += 64 * mib {
		group.Go(func() error { return visit(lo, min(lo+64*mib, size)) })
	}
	return group.Wait()
}

func newCopies(ctx context.Context, dev *highlevel.Device, size int) (*copies, error) {
	c := &copies{ctx: ctx, data: make([]byte, size), back: make([]byte, size)}
	err := inParallel(size, func(lo, hi int) error {
		clear(c.back[lo:hi]) // takes the page faults now
		_, err := rand.NewChaCha8([32]byte{byte(lo >> 26), byte(lo >> 34)}).Read(c.data[lo:hi])
		return err
	})
	if err == nil {
		c.gpu, err = highlevel.Alloc[byte](dev, size)
	}
	return c, err
}

func (c *copies) host(size int, up bool) []byte {
	if up {
		return c.data[:size]
	}
	return c.back[:size]
}

func (c *copies) ours(size int, up bool) contender {
	move := c.gpu.Slice(0, size).Download
	if up {
		move = c.gpu.Slice(0, size).Upload
	}
	return contender{run: repeat(func() error { return move(c.ctx, c.host(size, up)) })}
}

func (c *copies) driver(name string, host []byte, up, wait bool) contender {
	return contender{name: name, run: func(n int) error { return cCopy(c.gpu.Ptr(), host, up, wait, n) }}
}

// row verifies by clearing both destinations, and then going there and back.
func (c *copies) row(suffix string, size int, up bool, load func() error) row {
	r := row{name: copyName(up, size, suffix), n: min(max(32*mib/size, 1), 200), bytes: size, cubind: c.ours(size, up)}
	if size >= 128*mib {
		r.rounds = 7
	}
	if load == nil {
		load = func() error { return c.ours(size, true).run(1) }
	}
	r.verify = func() error {
		view := c.gpu.Slice(0, size)
		wipe := inParallel(size, func(lo, hi int) error { clear(c.back[lo:hi]); return nil })
		if err := errors.Join(wipe, view.Upload(c.ctx, c.back[:size]), load(), view.Download(c.ctx, c.back[:size])); err != nil {
			return err
		}
		return inParallel(size, func(lo, hi int) error {
			if !bytes.Equal(c.data[lo:hi], c.back[lo:hi]) {
				return fmt.Errorf("the bytes from %d to %d differ", lo, hi)
			}
			return nil
		})
	}
	return r
}

const (
	againstPinned = ", against pinned"
	onTwoCores    = ", GOMAXPROCS=2"
	fileRowName   = "load a cached file of 1 GiB"
)

var copySizes = []int{4 * kib, 64 * kib, 256 * kib, mib, 4 * mib, 16 * mib, 128 * mib}

func copyName(up bool, size int, suffix string) string {
	return direction(up) + " " + sizeText(size) + suffix
}

func wantsCopies(t *table) bool {
	names := []string{fileRowName}
	for _, up := range []bool{true, false} {
		names = append(names, copyName(up, gib, againstPinned))
		for _, size := range copySizes {
			names = append(names, copyName(up, size, ""), copyName(up, size, onTwoCores))
		}
	}
	return slices.ContainsFunc(names, t.only.MatchString)
}

func copyRows(ctx context.Context, t *table, dev *highlevel.Device, py *python) error {
	if !wantsCopies(t) { // making their data would take seconds, and fill a profile
		return largeRows(ctx, t, dev)
	}
	c, err := newCopies(ctx, dev, gib)
	if err != nil {
		return err
	}
	defer c.gpu.Close()
	pinned, err := highlevel.AllocPinned[byte](dev, gib)
	if err != nil {
		return err
	}
	defer pinned.Close()
	copy(pinned.Host(), c.data)
	for _, up := range []bool{true, false} {
		r := c.row(againstPinned, gib, up, nil)
		r.baseline, r.minSpeed, r.rounds = c.driver("pinned", pinned.Host(), up, false), map[bool]float64{true: 0.92, false: 0.8}[up], 0
		r.others = py.contenders(direction(up), gib)
		err = errors.Join(err, t.add(r))
	}
	err = errors.Join(err, c.sizeRows(t, ""))
	before := runtime.GOMAXPROCS(2)
	err = errors.Join(err, c.sizeRows(t, onTwoCores))
	runtime.GOMAXPROCS(before)
	return errors.Join(err, c.fileRow(t), largeRows(ctx, t, dev))
}

func (c *copies) sizeRows(t *table, suffix string) (err error) {
	for _, up := range []bool{true, false} {
		for _, size := range copySizes {
			r := c.row(suffix, size, up, nil)
			r.baseline, r.minSpeed = c.driver("driver", c.host(size, up), up, false), 0.95
			if size >= 16*mib && suffix == "" {
				r.minSpeed = 2
			}
			if up && size <= mib {
				// The driver's upload returns before the bytes have arrived, and cubind's after.
				r.baseline, r.others = c.driver("driver and a wait", c.host(size, up), up, true), []contender{r.baseline}
			}
			err = errors.Join(err, t.add(r))
		}
	}
	return err
}

func (c *copies) fileRow(t *table) error {
	if !t.only.MatchString(fileRowName) {
		return nil
	}
	file, err := os.CreateTemp("", "cubind-bench-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if _, err := file.Write(c.data); err != nil {
		return err
	}
	load := func() error { return c.gpu.Load(c.ctx, file, highlevel.LoadOptions{}) }
	r := c.row("", gib, true, load)
	r.name, r.minSpeed, r.cubind, r.rounds = fileRowName, 15, contender{run: repeat(load)}, 5
	r.baseline = contender{name: "os.ReadFile and driver", run: repeat(func() error {
		data, err := os.ReadFile(file.Name())
		if err != nil {
			return err
		}
		return cCopy(c.gpu.Ptr(), data, true, false, 1)
	})}
	r.settle = func() error { runtime.GC(); return nil }
	return t.add(r)
}

func largeRows(ctx context.Context, t *table, dev *highlevel.Device) error {
	const size = 10 * gib
	if !slices.ContainsFunc([]string{"upload 10 GiB", "download 10 GiB"}, t.only.MatchString) {
		return nil
	}
	var available int
	meminfo, _ := os.ReadFile("/proc/meminfo") // unknown counts as none
	_, after, _ := bytes.Cut(meminfo, []byte("MemAvailable:"))
	_, _ = fmt.Sscan(string(after), &available)
	if free, err := dev.FreeMemory(); err != nil || free < size+gib || available*kib < 3*size {
		fmt.Fprintln(os.Stderr, "bench: no rows for 10 GiB, which need 11 GiB free on the GPU and 30 GiB on the host")
		return err
	}
	c, err := newCopies(ctx, dev, size)
	if err != nil {
		return err
	}
	defer c.gpu.Close()
	for _, up := range []bool{true, false} {
		r := c.row("", size, up, nil)
		r.baseline, r.minSpeed, r.rounds = c.ours(gib, up), 0.9, 5
		r.baseline.name, r.baseline.bytes = "cubind at 1 GiB", gib
		err = errors.Join(err, t.add(r))
	}
	return err
}
