// Package poll waits for things that can only be asked whether they are done.
//
// The driver's own waits hold a thread and cannot be cancelled, so highlevel polls.
// A wait first spins, which keeps short waits quick. After that its goroutine sleeps,
// and one shared goroutine asks on behalf of all sleepers.
package poll

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"
)

// Query reports whether the thing is done. It must not block, since other waits queue behind it.
type Query func() (done bool, err error)

// Brief is how long a wait spins unless it knows better. Waking a sleeper takes about half of that.
const Brief = 200 * time.Microsecond

// spinners counts the waits that are spinning. Beyond one for each core, a wait sleeps at once.
var (
	spinners    atomic.Int32
	maxSpinners = int32(runtime.NumCPU())
)

// Spin asks over and over, until the query reports done or fails, ctx ends, or the time
// is up. It asks at least once, and only the query's own error is an error.
//
// From yieldAfter on, it lets other goroutines run between its questions. Each time costs several microseconds.
func Spin(ctx context.Context, limit, yieldAfter time.Duration, query Query) (done bool, err error) {
	defer spinners.Add(-1)
	if spinners.Add(1) > maxSpinners {
		return query()
	}
	for began := time.Now(); ; {
		for range 4 {
			if done, err := query(); done || err != nil {
				return done, err
			}
		}
		if waited := time.Since(began); waited > limit || ctx.Err() != nil {
			return false, nil
		} else if waited > yieldAfter {
			runtime.Gosched()
		}
	}
}

// Until waits until the query reports done or fails, or ctx ends. Its query escapes to
// the heap, so a wait that must not allocate calls [Spin] and [Sleep] itself.
func Until(ctx context.Context, query Query) error {
	if done, err := Spin(ctx, Brief, Brief/8, query); done || err != nil {
		return err
	}
	return Sleep(ctx, query)
}

// Await waits for a channel to close. If it has, the context does not matter.
func Await(ctx context.Context, ended <-chan struct{}) error {
	select {
	case <-ended:
		return nil
	default:
	}
	select {
	case <-ended:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Lock takes a lock that is a channel, unless ctx ends first. Receive from the channel to let go.
func Lock(ctx context.Context, lock chan<- struct{}) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
