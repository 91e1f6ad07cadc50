// Package wrapper shows how a wrapper of a CUDA library joins highlevel's tracking of work.
// The driver's own calls stand in for the library's. It imports only public packages, and a
// test of the root package proves that by building and testing it in a module of its own.
package wrapper

import (
	"context"
	"errors"
	"hash/crc32"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel"
)

// Plan is the library's object. It has a workspace, so one stream at a time may use it.
type Plan struct {
	workspace cudadrv.DevicePtr
	size      int
	life      *highlevel.Resource
}

// NewPlan makes a plan for views like this one, on its GPU.
func NewPlan(like highlevel.View[byte]) (*Plan, error) {
	p, dev := &Plan{size: like.Size()}, like.Device()
	err := dev.Do(func() (err error) {
		p.workspace, err = cudadrv.MemAlloc(uint64(p.size))
		return err
	})
	if err != nil {
		return nil, err
	}
	release := func() error { return cudadrv.MemFree(p.workspace) }
	if p.life, err = dev.NewResource(release); err != nil {
		return nil, errors.Join(err, dev.Do(release))
	}
	return p, nil
}

// Close waits for the work that uses the plan, and releases it.
func (p *Plan) Close() error { return p.life.Close() }

// Copy queues a copy through the workspace.
func (p *Plan) Copy(stream *highlevel.Stream, dst, src highlevel.View[byte]) error {
	if dst.Size() != p.size || src.Size() != p.size {
		return errors.New("the views do not have the plan's size")
	}
	if capturing, err := stream.Capturing(); err != nil || capturing {
		return errors.Join(err, errors.New("the stream cannot take a plan's work"))
	}
	return stream.Enqueue(func(s cudadrv.Stream) error {
		if err := cudadrv.MemcpyAsync(p.workspace, src.Ptr(), uint64(p.size), s); err != nil {
			return err
		}
		return cudadrv.MemcpyAsync(dst.Ptr(), p.workspace, uint64(p.size), s)
	}, highlevel.Reads(src), highlevel.Writes(dst), p.life.KeepAlive())
}

// Rank is one member of a group.
type Rank struct {
	Stream *highlevel.Stream
	Out    highlevel.View[byte]
}

// Broadcast queues the setting of every rank's bytes, all at once or not at all.
func Broadcast(ranks []Rank, value byte) error {
	work := make([]highlevel.Work, len(ranks))
	for i, rank := range ranks {
		work[i] = highlevel.Work{Stream: rank.Stream, Uses: []highlevel.Use{highlevel.Writes(rank.Out)}}
	}
	return highlevel.EnqueueAll(work, func(streams []cudadrv.Stream) error {
		for i, rank := range ranks {
			if err := cudadrv.MemsetD8Async(rank.Out.Ptr(), value, uint64(rank.Out.Size()), streams[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

// Checksum reads pinned memory on the host, once the work that writes it is over.
func Checksum(ctx context.Context, pinned highlevel.View[byte]) (sum uint32, err error) {
	bytes := pinned.Host()
	err = highlevel.Hold(ctx, func() error {
		sum = crc32.ChecksumIEEE(bytes)
		return nil
	}, highlevel.Reads(pinned))
	return sum, err
}
