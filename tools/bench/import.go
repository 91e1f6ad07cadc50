//go:build cgo && linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"

	"github.com/cubind/cubind/highlevel"
)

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
