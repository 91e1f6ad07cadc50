//go:build cgo && linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel"
)

// player is one side of a rally: it records its event and says so over a socket, and its stream waits for the other's.
// It has everything twice, for cubind and for C, since giving C a handle would change how cubind treats the object.
type player struct {
	ctx    context.Context
	socket int
	serves bool // it begins each round, and waits at its end

	stream       *highlevel.Stream
	mine, theirs *highlevel.Event

	cStream        cudadrv.Stream
	cMine, cTheirs cudadrv.Event
}

// greeting is what each side sends first.
type greeting struct {
	Key    highlevel.Key
	Handle cudadrv.IPCEventHandle
}

// rally asks the other side for some rounds.
type rally struct {
	InC    bool
	Rounds int
}

// meet makes this side's events and opens the other's. It then runs play, and closes everything.
func (p *player) meet(dev *highlevel.Device, in *json.Decoder, out *json.Encoder, play func() error) error {
	exporter, err1 := highlevel.NewExporter(highlevel.ExporterOptions{})
	defer exporter.Close()
	stream, err2 := dev.NewStream()
	defer stream.Close()
	cStream, err3 := dev.NewStream()
	defer cStream.Close()
	mine, err4 := dev.NewEvent(highlevel.EventOptions{Shareable: true})
	defer mine.Close()
	err5 := dev.Do(func() (err error) {
		p.cMine, err = cudadrv.EventCreate(cudadrv.EventDisableTiming | cudadrv.EventInterprocess)
		return err
	})
	if err := errors.Join(err1, err2, err3, err4, err5); err != nil {
		return err
	}
	p.stream, p.cStream, p.mine = stream, cStream.Handle(), mine
	var ours, theirs greeting
	ours.Key, err1 = exporter.ExportEvent(mine)
	err2 = dev.Do(func() (err error) {
		ours.Handle, err = cudadrv.IPCGetEventHandle(p.cMine)
		return err
	})
	if err := errors.Join(err1, err2, out.Encode(ours), in.Decode(&theirs)); err != nil {
		return err
	}
	p.theirs, err1 = highlevel.ImportEvent(p.ctx, dev, theirs.Key)
	defer p.theirs.Close()
	err2 = dev.Do(func() (err error) {
		p.cTheirs, err = cudadrv.IPCOpenEventHandle(theirs.Handle)
		return err
	})
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	return errors.Join(play(), cStream.Wait(p.ctx), dev.Do(func() error {
		return errors.Join(cudadrv.EventDestroy(p.cTheirs), cudadrv.EventDestroy(p.cMine))
	}))
}

func (p *player) play(r rally) error {
	if r.InC {
		return cRally(p.cMine, p.cTheirs, p.cStream, p.socket, p.serves, r.Rounds)
	}
	note := []byte{0}
	signal := func() error {
		if err := p.stream.Record(p.mine); err != nil {
			return err
		}
		_, err := syscall.Write(p.socket, note)
		return err
	}
	follow := func() error {
		if n, err := syscall.Read(p.socket, note); n != 1 {
			return errors.Join(io.ErrUnexpectedEOF, err)
		}
		return p.stream.After(p.theirs)
	}
	return repeat(func() error {
		if p.serves {
			return errors.Join(signal(), follow(), p.stream.Wait(p.ctx))
		}
		return errors.Join(follow(), signal())
	})(r.Rounds)
}

// returnRallies is the second process.
func returnRallies() error {
	dev, err := highlevel.Open(0)
	if err != nil {
		return err
	}
	defer dev.Close()
	path, err := cudadrv.LibraryPath()
	if err != nil {
		return err
	}
	cLoad(path)
	cUseContext(dev.Context())
	p, in := &player{ctx: context.Background(), socket: 3}, json.NewDecoder(os.Stdin)
	return p.meet(dev, in, json.NewEncoder(os.Stdout), func() (err error) {
		for r := new(rally); err == nil && in.Decode(r) == nil; {
			err = p.play(*r)
		}
		return err
	})
}

func eventRows(ctx context.Context, t *table, dev *highlevel.Device, _ *python) error {
	const between, within = "shared event: to another process and back", "shared event: between two streams of one process"
	if !t.only.MatchString(between) && !t.only.MatchString(within) {
		return nil
	}
	sockets, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(sockets[0]), "rally"), os.NewFile(uintptr(sockets[1]), "rally")
	defer ours.Close()
	cmd, err := child("rally")
	cmd.ExtraFiles = []*os.File{theirs}
	in, err1 := cmd.StdinPipe()
	out, err2 := cmd.StdoutPipe()
	if err := errors.Join(err, err1, err2, cmd.Start(), theirs.Close()); err != nil {
		return err
	}
	p, requests := &player{ctx: ctx, socket: sockets[0], serves: true}, json.NewEncoder(in)
	rallies := func(inC bool) func(int) error {
		return func(n int) error { return errors.Join(requests.Encode(rally{inC, n}), p.play(rally{inC, n})) }
	}
	return p.meet(dev, json.NewDecoder(out), requests, func() error {
		err := t.add(row{name: between, n: 100, maxCost: 1.2, cubind: contender{run: rallies(false)}, baseline: contender{name: "C with IPC events", run: rallies(true)}})
		if err := errors.Join(err, in.Close(), cmd.Wait()); err != nil {
			return err
		}
		return p.signalRow(t, dev, within)
	})
}

func (p *player) signalRow(t *table, dev *highlevel.Device, name string) error {
	consumer, err1 := dev.NewStream()
	defer consumer.Close()
	cConsumer, err2 := dev.NewStream()
	defer cConsumer.Close()
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	return t.add(row{
		name: name, n: 500, maxCost: 1.2,
		cubind: contender{run: repeat(func() error {
			return errors.Join(p.stream.Record(p.mine), consumer.After(p.mine), consumer.Wait(p.ctx))
		})},
		baseline: contender{name: "C with an IPC event", run: func(n int) error { return cSignal(p.cMine, p.cStream, cConsumer.Handle(), n) }},
	})
}
