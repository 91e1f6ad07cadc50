package highlevel

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
)

// cuMemFree and cuMemFreeHost wait for the whole GPU, and block other threads' launches
// meanwhile. This file has the two ways round that. GPU memory is freed in the order of a
// stream that is idle. Host and managed memory is set aside until the GPU is idle.

// chores is a stream for the brief work that a GPU's own bookkeeping needs.
type chores struct {
	stream cudadrv.Stream
	done   cudadrv.Event
}

func (g *gpu) startChores() error {
	return g.ctx.Do(func() (err error) {
		c := &g.chores
		if c.stream, err = cudadrv.StreamCreate(cudadrv.StreamNonBlocking); err != nil {
			return err
		}
		g.steps.Add(func() error { return g.ctx.CleanUp(func() error { return cudadrv.StreamDestroy(c.stream) }) })
		if c.done, err = cudadrv.EventCreate(cudadrv.EventDisableTiming); err != nil {
			return err
		}
		g.steps.Add(func() error { return g.ctx.CleanUp(func() error { return cudadrv.EventDestroy(c.done) }) })
		return nil
	})
}

// finish waits for the chores that have been queued. It runs with the context current.
// Callers share the event, since a later record of it covers their work too.
func (c *chores) finish() error {
	err := cudadrv.EventRecord(c.done, c.stream)
	if err == nil {
		err = driver.EventSynchronize(c.done)
	}
	if err != nil {
		_ = driver.StreamSynchronize(c.stream) // the first error is the one to report
	}
	return err
}

// freeNow frees plain or pool memory that no work uses. It runs with the context current.
func (g *gpu) freeNow(ptr cudadrv.DevicePtr, size int) error {
	var err error
	if g.Can.Pool {
		if err = driver.MemFreeAsync(ptr, g.chores.stream); err == nil {
			return g.chores.finish()
		}
	}
	return joined(err, g.freeWhenQuiet(deferredFree{size: size, device: ptr}))
}

// deferredFree is memory that nothing uses, and that is waiting for an idle GPU. Only one of the last three fields is set.
type deferredFree struct {
	size    int
	device  cudadrv.DevicePtr
	pinned  cubind.HostPtr
	release func() error // of a registration
}

func (g *gpu) free(f deferredFree) error {
	return g.ctx.CleanUp(func() error {
		if f.release != nil {
			return f.release()
		}
		if f.pinned != 0 {
			return cudadrv.MemFreeHost(f.pinned)
		}
		return cudadrv.MemFree(f.device)
	})
}

const (
	// Beyond these limits, the deferred frees are made even if that stalls the GPU's users.
	maxDeferredBytes = 1 << 30
	maxDeferredFrees = 1024
	// quietPatience is how long a Close waits for an idle GPU before it defers the free.
	quietPatience = 5 * time.Millisecond
	// quietInterval is how often deferred frees look for an idle GPU.
	quietInterval = 10 * time.Millisecond
)

// deferredFrees is a GPU's list of frees that were put off, and the goroutine that works it off.
type deferredFrees struct {
	worker sync.WaitGroup
	// freeing is held from taking an entry until it is freed, so that a flush does not overtake the worker.
	freeing sync.Mutex

	mu      sync.Mutex
	list    []deferredFree
	bytes   int
	stop    chan struct{} // not nil while the worker runs
	failure error         // of a free that no caller was waiting for
}

// freeWhenQuiet frees memory now if the machine's GPUs are idle, and otherwise defers that.
func (g *gpu) freeWhenQuiet(f deferredFree) error {
	d := &g.deferred
	d.mu.Lock()
	patience := quietPatience
	if len(d.list) > 0 { // the GPU has been busy for a while
		patience = 0
	}
	d.mu.Unlock()
	busy, err := ifQuiet(g.machine.open(), pauseForRelease, func() error { return g.free(f) })
	if len(busy) > 0 && patience > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if waitAll(ctx, busy) == nil {
			busy, err = ifQuiet(g.machine.open(), pauseForRelease, func() error { return g.free(f) })
		}
	}
	if len(busy) == 0 || g.deferFree(f) {
		return err
	}
	_, err = g.flushDeferredFrees()
	return err
}

// deferFree adds to the list, and reports whether that is still within its limits.
func (g *gpu) deferFree(f deferredFree) bool {
	d := &g.deferred
	d.mu.Lock()
	defer d.mu.Unlock()
	d.list, d.bytes = append(d.list, f), d.bytes+f.size
	if d.stop == nil {
		stop := make(chan struct{})
		d.stop = stop
		d.worker.Go(func() { g.workOffDeferredFrees(stop) })
	}
	return len(d.list) <= maxDeferredFrees && d.bytes <= maxDeferredBytes
}

// take removes the first entry that fits, and reports whether there was one.
func (d *deferredFrees) take(fits func(deferredFree) bool) (deferredFree, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	i := slices.IndexFunc(d.list, fits)
	if i < 0 {
		return deferredFree{}, false
	}
	f := d.list[i]
	d.list, d.bytes = slices.Delete(d.list, i, i+1), d.bytes-f.size
	return f, true
}

func (g *gpu) freeOneDeferred() error {
	g.deferred.freeing.Lock()
	defer g.deferred.freeing.Unlock()
	f, found := g.deferred.take(func(deferredFree) bool { return true })
	if !found {
		return nil
	}
	return g.free(f)
}

func (g *gpu) workOffDeferredFrees(stop <-chan struct{}) {
	d := &g.deferred
	for {
		busy, err := ifQuiet(g.machine.open(), pauseForRelease, g.freeOneDeferred)
		d.mu.Lock()
		if d.failure == nil {
			d.failure = err
		}
		if len(d.list) == 0 {
			d.stop = nil
			d.mu.Unlock()
			return
		}
		d.mu.Unlock()
		if len(busy) > 0 {
			select {
			case <-stop:
				return
			case <-time.After(quietInterval):
			}
		}
	}
}

// flushDeferredFrees makes all deferred frees, and reports whether there were any.
func (g *gpu) flushDeferredFrees() (freed bool, err error) {
	g.deferred.mu.Lock()
	n := len(g.deferred.list)
	g.deferred.mu.Unlock()
	if n == 0 {
		return false, nil
	}
	return true, whenQuiet(g.machine.open(), pauseForRelease, func() (err error) {
		for range n {
			err = errors.Join(err, g.freeOneDeferred())
		}
		return err
	})
}

// stopDeferredFrees runs when the GPU is closed.
func (g *gpu) stopDeferredFrees() error {
	d := &g.deferred
	d.mu.Lock()
	if d.stop != nil {
		close(d.stop)
	}
	d.mu.Unlock()
	d.worker.Wait()
	_, err := g.flushDeferredFrees()
	return joined(d.failure, err)
}
