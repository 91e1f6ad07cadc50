package reap

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/poll"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// Within runs a release on a goroutine of its own, and waits for it only while ctx lasts.
func Within(ctx context.Context, release func() error) error {
	result := make(chan error, 1)
	go func() { result <- release() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return nil // the caller's own work is done, or has its own error
	}
}

// Waiting lists the releases that are waiting for some queued work, each on a goroutine. The zero value is empty.
type Waiting struct {
	pending atomic.Bool // the list is not empty, or there is a failure
	mu      sync.Mutex
	list    []*waitingRelease
	failure error // that no Await has reported yet
}

type waitingRelease struct {
	work []track.Point
	done chan struct{}
}

// Add runs release once some work is over. It does not wait.
func (w *Waiting) Add(work []track.Point, release func() error) {
	added := &waitingRelease{work, make(chan struct{})}
	w.change(func() { w.list = append(w.list, added) })
	go func() {
		var err error
		for _, p := range work {
			over, drainErr := p.Drain()
			// A drain that leaves the work pending is tried again. Its error is not kept: either the
			// stream is being captured, which ends, or a wait for the stream reports the same failure.
			if over {
				err = errs.Join(err, drainErr)
			}
			for ; !over; over, _ = p.Drain() {
				time.Sleep(retryInterval)
			}
		}
		err = errs.Join(err, release())
		w.change(func() {
			w.list = slices.DeleteFunc(w.list, func(r *waitingRelease) bool { return r == added })
			w.failure = cmp.Or(w.failure, err)
		})
		close(added.done)
	}()
}

func (w *Waiting) change(fn func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fn()
	w.pending.Store(len(w.list) > 0 || w.failure != nil)
}

// Await waits for the releases whose work has all finished, and reports any that has failed. So
// when a wait for a stream returns, what was waiting only for that stream has gone.
func (w *Waiting) Await(ctx context.Context) (err error) {
	if !w.pending.Load() {
		return nil
	}
	w.mu.Lock()
	list := slices.Clone(w.list)
	w.mu.Unlock()
	for _, r := range list {
		if slices.ContainsFunc(r.work, func(p track.Point) bool { return !p.Reached() }) {
			continue
		}
		if poll.Await(ctx, r.done) != nil {
			break // what the caller asked for has happened
		}
	}
	w.change(func() { err, w.failure = w.failure, nil })
	return err
}
