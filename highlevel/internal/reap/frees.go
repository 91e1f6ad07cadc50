package reap

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// Free is memory that nothing uses, and that the driver frees only on an idle GPU.
type Free struct {
	Size   int
	Pinned uint64 // its address, if it is pinned memory that could be used again
	Run    func() error
}

const (
	// Beyond these limits, the deferred frees are made even if that stalls the GPU's users.
	maxDeferredBytes = 1 << 30
	maxDeferredFrees = 1024
	// Patience is how long a Close waits for an idle GPU before it defers the free.
	Patience = 5 * time.Millisecond
	// retryInterval is how often deferred frees look for an idle GPU.
	retryInterval = 10 * time.Millisecond
)

// Frees is a GPU's list of frees that were put off, and the goroutine that works it off.
type Frees struct {
	// GPUs returns those that must be idle.
	GPUs func() []GPU

	worker sync.WaitGroup
	// freeing is held from taking an entry until it is freed, so that a flush does not overtake the worker.
	freeing sync.Mutex

	mu      sync.Mutex
	list    []Free
	bytes   int
	stop    chan struct{} // not nil while the worker runs
	failure error         // of a free that no caller was waiting for
}

// Add frees memory now if the machine's GPUs are idle, and otherwise defers that.
func (d *Frees) Add(f Free) error {
	d.mu.Lock()
	patience := Patience
	if len(d.list) > 0 { // the GPU has been busy for a while
		patience = 0
	}
	d.mu.Unlock()
	busy, err := ifIdle(d.GPUs(), PauseForRelease, f.Run)
	if len(busy) > 0 && patience > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if track.WaitAll(ctx, busy) == nil {
			busy, err = ifIdle(d.GPUs(), PauseForRelease, f.Run)
		}
	}
	if len(busy) == 0 || d.deferFree(f) {
		return err
	}
	_, err = d.Flush()
	return err
}

// deferFree adds to the list, and reports whether that is still within its limits.
func (d *Frees) deferFree(f Free) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.list, d.bytes = append(d.list, f), d.bytes+f.Size
	if d.stop == nil {
		stop := make(chan struct{})
		d.stop = stop
		d.worker.Go(func() { d.workOff(stop) })
	}
	return len(d.list) <= maxDeferredFrees && d.bytes <= maxDeferredBytes
}

// Take removes the first entry that fits, and reports whether there was one.
func (d *Frees) Take(fits func(Free) bool) (Free, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	i := slices.IndexFunc(d.list, fits)
	if i < 0 {
		return Free{}, false
	}
	f := d.list[i]
	d.list, d.bytes = slices.Delete(d.list, i, i+1), d.bytes-f.Size
	return f, true
}

func (d *Frees) freeOne() error {
	d.freeing.Lock()
	defer d.freeing.Unlock()
	f, found := d.Take(func(Free) bool { return true })
	if !found {
		return nil
	}
	return f.Run()
}

func (d *Frees) workOff(stop <-chan struct{}) {
	for {
		busy, err := ifIdle(d.GPUs(), PauseForRelease, d.freeOne)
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
			case <-time.After(retryInterval):
			}
		}
	}
}

// Flush makes all deferred frees, and reports whether there were any.
func (d *Frees) Flush() (freed bool, err error) {
	d.mu.Lock()
	n := len(d.list)
	d.mu.Unlock()
	if n == 0 {
		return false, nil
	}
	return true, WhenIdle(d.GPUs(), PauseForRelease, func() (err error) {
		for range n {
			err = errors.Join(err, d.freeOne())
		}
		return err
	})
}

// Close runs when the GPU is closed.
func (d *Frees) Close() error {
	d.mu.Lock()
	if d.stop != nil {
		close(d.stop)
	}
	d.mu.Unlock()
	d.worker.Wait()
	_, err := d.Flush()
	return errs.Join(d.failure, err)
}
