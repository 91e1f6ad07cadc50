//go:build cgo && linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel"
)

// pagedBytes is how much a row moves. It takes half of the pages of each end, at random.
const pagedBytes = 256 * mib

// pageCase is one row. way is "up", "down" or "within".
type pageCase struct {
	way      string
	page     int
	minSpeed float64
}

var pageCases = []pageCase{
	{"up", 4 * kib, 0.7}, {"down", 4 * kib, 0.7}, {"up", 32 * kib, 0.85}, {"down", 32 * kib, 0.85},
	{"up", 2 * mib, 0.95}, {"down", 2 * mib, 0.95}, {"within", 32 * kib, 50},
}

func (c pageCase) name() string {
	return fmt.Sprintf("scattered %s pages, %s", sizeText(c.page), map[string]string{"up": "pinned to GPU", "down": "GPU to pinned", "within": "within the GPU"}[c.way])
}

type pageBench struct {
	*copies
	dev    *highlevel.Device
	stream *highlevel.Stream
	py     *python
}

func pageRows(ctx context.Context, t *table, dev *highlevel.Device, py *python) error {
	if !slices.ContainsFunc(pageCases, func(c pageCase) bool { return t.only.MatchString(c.name()) }) {
		return nil
	}
	c, err := newCopies(ctx, dev, 2*pagedBytes)
	if err != nil {
		return err
	}
	defer c.gpu.Close()
	pinned, err := highlevel.AllocPinned[byte](dev, 2*pagedBytes)
	defer pinned.Close()
	other, err2 := highlevel.Alloc[byte](dev, 2*pagedBytes)
	defer other.Close()
	stream, err3 := dev.NewStream()
	defer stream.Close()
	if err := errors.Join(err, err2, err3); err != nil {
		return err
	}
	b := &pageBench{c, dev, stream, py}
	for _, c := range pageCases {
		ends := map[string][2]*highlevel.Buffer[byte]{"up": {b.gpu, pinned}, "down": {pinned, b.gpu}, "within": {other, b.gpu}}[c.way]
		if err := t.add(b.row(c, ends[0].View, ends[1].View)); err != nil {
			return err
		}
	}
	return nil
}

func (b *pageBench) thenWait(queue func() error) func(int) error {
	return repeat(func() error {
		if err := queue(); err != nil {
			return err
		}
		return b.stream.Wait(b.ctx)
	})
}

func (b *pageBench) row(c pageCase, dst, src highlevel.View[byte]) row {
	random, n := rand.New(rand.NewPCG(uint64(c.page), 0)), pagedBytes/c.page
	to, from := random.Perm(2 * n)[:n], random.Perm(2 * n)[:n]
	r := row{name: c.name(), n: 1, bytes: pagedBytes, minSpeed: c.minSpeed, rounds: 11}
	r.cubind.run = b.thenWait(func() error { return dst.CopyScattered(b.stream, src, highlevel.Pages(c.page, to, from)) })
	whole := contender{name: "one copy", run: b.thenWait(func() error { return dst.Slice(0, pagedBytes).CopyFrom(b.stream, src.Slice(0, pagedBytes)) })}
	batch := b.batchCall(dst, src, c.page, to, from)
	if r.baseline, r.others = whole, []contender{batch}; c.way == "within" {
		r.baseline, r.others = batch, []contender{whole}
	} else {
		slice := func() error { return dst.UploadScattered(b.ctx, b.data, highlevel.Pages(c.page, to, from)) }
		if c.way == "down" {
			slice = func() error { return src.DownloadScattered(b.ctx, b.back, highlevel.Pages(c.page, to, from)) }
		}
		r.others = append(r.others, contender{name: "a Go slice in the place of pinned memory", run: repeat(slice)})
	}
	r.others = append(r.others, b.py.contenders("pages "+c.way, c.page)...)
	r.verify = func() error {
		if err := errors.Join(src.Upload(b.ctx, b.data), dst.Fill(b.stream, 0), r.cubind.run(1), dst.Download(b.ctx, b.back)); err != nil {
			return err
		}
		for i := range to {
			page := b.back[to[i]*c.page:][:c.page]
			if !bytes.Equal(page, b.data[from[i]*c.page:][:c.page]) {
				return fmt.Errorf("page %d differs", to[i])
			}
			clear(page)
		}
		if bytes.Count(b.back, []byte{0}) != len(b.back) {
			return errors.New("a page that is not in the list has changed")
		}
		return nil
	}
	return r
}

// batchCall is cuMemcpyBatchAsync, with its lists made beforehand.
func (b *pageBench) batchCall(dst, src highlevel.View[byte], page int, to, from []int) contender {
	dsts, srcs, sizes := make([]cudadrv.DevicePtr, len(to)), make([]cudadrv.DevicePtr, len(to)), slices.Repeat([]uint64{uint64(page)}, len(to))
	for i := range to {
		dsts[i], srcs[i] = dst.Ptr()+cudadrv.DevicePtr(to[i]*page), src.Ptr()+cudadrv.DevicePtr(from[i]*page)
	}
	attributes := []cudadrv.MemcpyAttributes{{SrcAccessOrder: cudadrv.MemcpySrcAccessOrderStream}}
	return contender{name: "driver's batch call", run: b.thenWait(func() error {
		return b.stream.Enqueue(func(s cudadrv.Stream) error {
			err := cudadrv.MemcpyBatchAsync(dsts, srcs, sizes, attributes, []uint64{0}, s)
			if _, missing := errors.AsType[*cubind.SymbolError](err); missing { // before CUDA 13.0, a call for each stands in
				err = nil
				for i := 0; i < len(dsts) && err == nil; i++ {
					err = cudadrv.MemcpyAsync(dsts[i], srcs[i], sizes[i], s)
				}
			}
			return err
		}, highlevel.Writes(dst), highlevel.Reads(src))
	})}
}
