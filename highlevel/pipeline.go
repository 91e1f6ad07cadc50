package highlevel

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/staging"
	"github.com/cubind/cubind/internal/ffi"
)

// pipeline moves a region through pinned slots, in chunks that several workers
// take in turn. One core copies memory at a fifth of the link's speed, so it takes many.
type pipeline struct {
	gpu    *gpu
	region region
	plan   staging.Plan
	// In an upload, fill puts a chunk into a slot, and returns where. In a download,
	// drain takes one out.
	fill  func(slot []byte, offset, size int) ([]byte, error)
	drain func(chunk []byte, offset int)
	// landed, if set, hears of each chunk that has arrived.
	landed func(size int)

	next    atomic.Int64
	failure atomic.Pointer[error]
}

// chunksPerTurn is how long a worker keeps its lane while others wait for one.
const chunksPerTurn = 4

func newPipeline(g *gpu, r region, up bool) *pipeline {
	return &pipeline{gpu: g, region: r, plan: staging.Plan{Size: r.size, Up: up, Cores: runtime.GOMAXPROCS(0)}}
}

func (p *pipeline) run(ctx context.Context) error {
	// Those that wait for a lane must give up once no chunk is left.
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	work := func() {
		defer stop()
		for p.pending() {
			next, err := p.gpu.engine.staged.get(waiting)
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
	for range p.plan.Workers() - 1 {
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

func (p *pipeline) pending() bool {
	return p.failure.Load() == nil && p.next.Load() < int64(p.region.size)
}

// flight is a chunk that the GPU is copying.
type flight struct{ offset, size int }

// claim takes the next chunk, which is empty if none is left.
func (p *pipeline) claim() flight {
	for {
		offset := p.next.Load()
		if size := p.plan.Chunk(int(offset)); p.next.CompareAndSwap(offset, offset+int64(size)) {
			return flight{int(offset), size}
		}
	}
}

// turn moves chunks through one lane, and gives it back idle.
func (p *pipeline) turn(ctx context.Context, l *[2]slot) (err error) {
	var flights [2]flight
	i := 0
	defer func() {
		defer p.gpu.engine.staged.put(l)
		for _, j := range []int{i % 2, (i + 1) % 2} {
			err = joined(err, p.land(&l[j], &flights[j]))
		}
	}()
	for ; p.failure.Load() == nil && (i < chunksPerTurn || p.gpu.engine.staged.waiting.Load() == 0); i++ {
		s, f := &l[i%2], &flights[i%2]
		if err := joined(p.land(s, f), ctx.Err()); err != nil {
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

func (p *pipeline) takeOff(s *slot, f *flight, next flight) (err error) {
	host := s.memory[:next.size]
	if p.plan.Up {
		if host, err = p.fill(s.memory, next.offset, next.size); err != nil {
			return err
		}
	}
	return p.gpu.doOnStream(func() error {
		stream := p.gpu.engine.stream(p.plan.Up)
		err := p.gpu.copyAsync(p.region.sub(next.offset, next.size), host, p.plan.Up, stream)
		if err == nil {
			err = cudadrv.EventRecord(s.copied, stream)
		}
		if err != nil {
			return joined(err, twice(cudadrv.StreamSynchronize, stream))
		}
		*f = next
		return nil
	})
}

func (p *pipeline) land(s *slot, f *flight) error {
	done := *f
	if *f = (flight{}); done.size == 0 {
		return nil
	}
	if err := twice(p.waitFor, s.copied); err != nil {
		return err
	}
	if !p.plan.Up {
		p.drain(s.memory[:done.size], done.offset)
	}
	if p.landed != nil {
		p.landed(done.size)
	}
	return nil
}

func (p *pipeline) waitFor(event cudadrv.Event) error {
	return p.gpu.doOnStream(func() error { return cudadrv.EventSynchronize(event) })
}

// copyAsync queues a copy between r and host memory, which the caller keeps alive until it is complete.
func (g *gpu) copyAsync(r region, host []byte, up bool, stream cudadrv.Stream) error {
	ptr := cubind.HostPtr(ffi.Data(host))
	return g.forMappings(func() error {
		if up {
			return cudadrv.MemcpyHtoDAsync(r.ptr, ptr, uint64(r.size), stream)
		}
		return cudadrv.MemcpyDtoHAsync(ptr, r.ptr, uint64(r.size), stream)
	}, r)
}
