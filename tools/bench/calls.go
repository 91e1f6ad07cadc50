//go:build cgo && linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"

	"github.com/ebitengine/purego"
	"golang.org/x/sync/errgroup"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel"
	"github.com/cubind/cubind/internal/testkernels"
)

func callRow(t *table, name string, py *python) error {
	path, err := cudadrv.LibraryPath()
	if err != nil {
		return err
	}
	cLoad(path)
	library, err := purego.Dlopen(path, purego.RTLD_NOW)
	if err != nil {
		return err
	}
	var deviceGet func(*int32, int32) int32
	purego.RegisterLibFunc(&deviceGet, library, "cuDeviceGet")
	device := new(int32)
	return t.add(row{
		name: name, n: 50_000, maxCost: 1.10, noAllocs: true, rounds: 4 * t.rounds,
		cubind: contender{run: func(n int) error {
			for range n {
				if _, err := cudadrv.DeviceGet(0); err != nil {
					return err
				}
			}
			return nil
		}},
		baseline: contender{name: "noescape cgo", run: cgoDeviceGet},
		others: append([]contender{{name: "C", run: cDeviceGet}, {name: "purego", run: repeat(func() error {
			if code := deviceGet(device, 0); code != 0 {
				return cudadrv.Result(code)
			}
			return nil
		})}}, py.contenders("call", 0)...),
	})
}

const streamCount = 8

func launchRows(ctx context.Context, t *table, dev *highlevel.Device, py *python) error {
	module, err1 := dev.LoadModule(testkernels.PTX)
	defer module.Close()
	kernel, err2 := module.Kernel("copy")
	memory, err3 := highlevel.Alloc[int32](dev, 2*streamCount)
	defer memory.Close()
	pool, err4 := dev.NewPool(highlevel.PoolOptions{})
	defer pool.Close()
	err := errors.Join(err1, err2, err3, err4)
	streams := make([]*highlevel.Stream, streamCount)
	for i := 0; i < len(streams) && err == nil; i++ {
		streams[i], err = dev.NewStream()
		defer streams[i].Close()
	}
	if err != nil {
		return err
	}
	settle := func() error { return dev.Do(cudadrv.CtxSynchronize) }
	launches := func(i int, wait bool) func(int) error {
		dst, src := memory.Slice(2*i, 2*i+1), memory.Slice(2*i+1, 2*i+2)
		return func(n int) error {
			for range n {
				err := kernel.Launch(streams[i], highlevel.Cover(1, 32), dst, src, int32(1))
				if wait && err == nil {
					err = streams[i].Wait(ctx)
				}
				if err != nil {
					return err
				}
			}
			return nil
		}
	}
	const poolBytes = 1 << 20
	return errors.Join(
		// Few enough that the GPU's queue never fills, which would time the GPU.
		t.add(row{
			name: "checked launch, 3 arguments", n: 500, maxCost: 1.05, noAllocs: true, settle: settle, rounds: 8 * t.rounds,
			cubind:   contender{run: launches(0, false)},
			baseline: contender{name: "C", run: func(n int) error { return cLaunch(kernel, streams[0], memory.Ptr(), n, false) }},
			others: append([]contender{{name: "unchecked cgo", run: func(n int) error {
				return dev.Do(func() error { return cgoLaunch(kernel, streams[0], memory.Ptr(), n) })
			}}}, py.contenders("launch", 0)...),
		}),
		t.add(row{
			name: "launches from 8 goroutines, each round of 8", n: 500, minSpeed: 0.9, settle: settle, rounds: 2 * t.rounds,
			cubind: contender{run: func(n int) error {
				var group errgroup.Group
				for i := range streams {
					group.Go(func() error { return launches(i, false)(n) })
				}
				return group.Wait()
			}},
			baseline: contender{name: "8 C threads", run: func(n int) error { return cLaunchThreads(kernel, streams, memory.Ptr(), n) }},
		}),
		t.add(row{
			name: "launch and cancellable wait", n: 500, maxCost: 1.25,
			cubind:   contender{run: launches(0, true)},
			baseline: contender{name: "C", run: func(n int) error { return cLaunch(kernel, streams[0], memory.Ptr(), n, true) }},
			others:   py.contenders("wait", 0),
		}),
		t.add(row{
			name: "pool allocation and free", n: 20_000, maxCost: 1.5, settle: settle,
			cubind: contender{run: repeat(func() error {
				buffer, err := highlevel.AllocAsync[byte](pool, streams[0], poolBytes)
				if err != nil {
					return err
				}
				return buffer.Free(streams[0])
			})},
			baseline: contender{name: "C", run: func(n int) error { return cPool(pool, streams[0], poolBytes, n) }},
			others:   py.contenders("pool", poolBytes),
		}),
	)
}

// offer names two allocations, so that C's opens are not counted against cubind's mapping.
type offer struct {
	Key  highlevel.Key
	Bare highlevel.BareHandle
}

func serveExport() error {
	dev, err := highlevel.Open(0)
	defer dev.Close()
	first, err1 := highlevel.Alloc[byte](dev, 64<<20)
	defer first.Close()
	second, err2 := highlevel.Alloc[byte](dev, 64<<20)
	defer second.Close()
	exporter, err3 := highlevel.NewExporter(highlevel.ExporterOptions{})
	defer exporter.Close()
	if err := errors.Join(err, err1, err2, err3); err != nil {
		return err
	}
	key, err1 := exporter.Export(context.Background(), first)
	bare, err2 := second.BareHandle()
	if err := errors.Join(err1, err2, json.NewEncoder(os.Stdout).Encode(offer{key, bare})); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, exporter.Shutdown(context.Background()))
}

func importRow(ctx context.Context, t *table, dev *highlevel.Device, _ *python) (err error) {
	const name = "import and close of a cached key, 64 MiB"
	if !t.only.MatchString(name) {
		return nil
	}
	cmd, err := child("export")
	in, err1 := cmd.StdinPipe()
	out, err2 := cmd.StdoutPipe()
	if err := errors.Join(err, err1, err2, cmd.Start()); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, in.Close(), cmd.Wait()) }()
	var o offer
	if err := json.NewDecoder(out).Decode(&o); err != nil {
		return err
	}
	handle := o.Bare.Handle
	return t.add(row{
		name: name, n: 200, minSpeed: 50,
		cubind: contender{run: repeat(func() error {
			imported, err := highlevel.Import[byte](ctx, dev, o.Key)
			if err != nil {
				return err
			}
			return imported.Close()
		})},
		baseline: contender{name: "C open and close", run: func(n int) error { return cOpen(&handle, n) }},
	})
}
