package transfer

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/staging"
	"github.com/cubind/cubind/internal/ffi"
)

// Pipeline moves a region through pinned slots, in chunks that several workers
// take in turn. One core copies memory at a fifth of the link's speed, so it takes many.
type Pipeline struct {
	gpu    *driver.Context
	engine *Engine
	target Target
	Plan   staging.Plan
	// In an upload, fill puts a chunk into a slot, and returns where. In a download,
	// drain takes one out.
	Fill  func(slot []byte, offset, size int) ([]byte, error)
	Drain func(chunk []byte, offset int)
	// landed, if set, hears of each chunk that has arrived.
	Landed func(size int)

	next    atomic.Int64
	failure atomic.Pointer[error]
}

// chunksPerTurn is how long a worker keeps its lane while others wait for one.
const chunksPerTurn = 4

// Target is the GPU memory of a transfer.
type Target struct {
	Ptr    cudadrv.DevicePtr
	Size   int
	Mapped bool // it may span mappings, so a copy needs the context
}

func (t Target) sub(offset, size int) Target {
	return Target{t.Ptr + cudadrv.DevicePtr(offset), size, t.Mapped}
}

// NewPipeline prepares a transfer.
func (e *Engine) NewPipeline(r Target, up bool) *Pipeline {
	return &Pipeline{gpu: e.staged.gpu, engine: e, target: r, Plan: staging.Plan{Size: r.Size, Up: up, Cores: runtime.GOMAXPROCS(0)}}
}

// Run makes the transfer.
func (p *Pipeline) Run(ctx context.Context) error {
	// Those that wait for a lane must give up once no chunk is left.
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	work := func() {
		defer stop()
		for p.pending() {
			next, err := p.engine.staged.get(waiting)
			if err != nil && waiting.Err() != nil && err == waiting.Err() { //nolint:errorlint // only the wait's own error is no failure
				return
			}
			if err == nil {
				err = p.turn(ctx, next)
			}
			if err != nil {
				p.failure.CompareAndSwap(nil, &err)
			}
		}
	}
	var wg sync.WaitGroup
	for range p.Plan.Workers() - 1 {
		wg.Go(work)
	}
	func() {
		defer wg.Wait()
		work()
	}()
	if failure := p.failure.Load(); failure != nil {
		return *failure
	}
	if p.pending() {
		return ctx.Err()
	}
	return nil
}

func (p *Pipeline) pending() bool {
	return p.failure.Load() == nil && p.next.Load() < int64(p.Plan.Size)
}

// flight is a chunk that the GPU is copying.
type flight struct{ offset, size int }

// claim takes the next chunk, which is empty if none is left.
func (p *Pipeline) claim() flight {
	for {
		offset := p.next.Load()
		if size := p.Plan.Chunk(int(offset)); p.next.CompareAndSwap(offset, offset+int64(size)) {
			return flight{int(offset), size}
		}
	}
}

// turn moves chunks through one lane, and gives it back idle.
func (p *Pipeline) turn(ctx context.Context, l *[2]slot) (err error) {
	var flights [2]flight
	i := 0
	defer func() {
		defer p.engine.staged.put(l)
		for _, j := range []int{i % 2, (i + 1) % 2} {
			err = errs.Join(err, p.land(&l[j], &flights[j]))
		}
	}()
	for ; p.failure.Load() == nil && (i < chunksPerTurn || p.engine.staged.waiting.Load() == 0); i++ {
		s, f := &l[i%2], &flights[i%2]
		if err := errs.Join(p.land(s, f), ctx.Err()); err != nil {
			return err
		}
		next := p.claim()
		if next.size == 0 {
			break
		}
		if err := p.takeOff(s, f, next); err != nil {
			return err
		}
	}
	return nil
}

func (p *Pipeline) takeOff(s *slot, f *flight, next flight) (err error) {
	host := s.memory[:next.size]
	if p.Plan.Up {
		if host, err = p.Fill(s.memory, next.offset, next.size); err != nil {
			return err
		}
	}
	return p.gpu.OnStream(func() error {
		stream := p.engine.stream(p.Plan.Up)
		err := p.engine.CopyAsync(p.target.sub(next.offset, next.size), host, p.Plan.Up, stream)
		if err == nil {
			err = cudadrv.EventRecord(s.copied, stream)
		}
		if err != nil {
			return errs.Join(err, twice(cudadrv.StreamSynchronize, stream))
		}
		*f = next
		return nil
	})
}

func (p *Pipeline) land(s *slot, f *flight) error {
	done := *f
	if *f = (flight{}); done.size == 0 {
		return nil
	}
	if err := twice(p.waitFor, s.copied); err != nil {
		return err
	}
	if !p.Plan.Up {
		p.Drain(s.memory[:done.size], done.offset)
	}
	if p.Landed != nil {
		p.Landed(done.size)
	}
	return nil
}

func (p *Pipeline) waitFor(event cudadrv.Event) error {
	return p.gpu.OnStream(func() error { return cudadrv.EventSynchronize(event) })
}

// CopyAsync queues a copy between r and host memory, which the caller keeps alive until it is complete.
func (e *Engine) CopyAsync(r Target, host []byte, up bool, stream cudadrv.Stream) error {
	ptr := cubind.HostPtr(ffi.Data(host))
	queue := func() error {
		if up {
			return cudadrv.MemcpyHtoDAsync(r.Ptr, ptr, uint64(r.Size), stream)
		}
		return cudadrv.MemcpyDtoHAsync(ptr, r.Ptr, uint64(r.Size), stream)
	}
	if r.Mapped {
		return e.staged.gpu.Do(queue)
	}
	return queue()
}

// Small copies up to 256 KiB through one slot.
func (e *Engine) Small(ctx context.Context, r Target, host []byte, up bool) error {
	lane, err := e.direct.get(ctx)
	if err != nil {
		return err
	}
	defer e.direct.put(lane)
	if up {
		copy(lane.small, host)
	}
	err = lane.run(e.direct.gpu, func(stream cudadrv.Stream) error { return e.CopyAsync(r, lane.small, up, stream) })
	if !up && err == nil {
		copy(host, lane.small)
	}
	return err
}
