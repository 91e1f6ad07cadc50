// Package poll waits for things that can only be asked whether they are done.
package poll

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/cubind/cubind/highlevel/internal/sys"
)

// The driver's own waits hold a thread and cannot be cancelled, so waits poll. A
// few at a time may spin and then nap on their thread, which keeps short waits
// quick. The others, and long waits, sleep on timers and hold nothing.
const (
	spinFor  = 200 * time.Microsecond
	napFor   = 20 * time.Millisecond
	maxSleep = 10 * time.Millisecond
)

var (
	eagerWaiters atomic.Int32
	maxEager     = int32(runtime.NumCPU())
	// sleeperTurns bounds the other queries, each of which takes a thread if the driver is busy.
	sleeperTurns = make(chan struct{}, 8)
)

// Until calls query until it reports done or fails, or ctx ends.
func Until(ctx context.Context, query func() (bool, error)) error {
	began := time.Now()
	if done, err := pollEagerly(ctx, began, query); done || err != nil {
		return err
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-timer.C:
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case sleeperTurns <- struct{}{}:
		}
		done, err := query()
		if <-sleeperTurns; done || err != nil {
			return err
		}
		timer.Reset(min(time.Since(began)/32+20*time.Microsecond, maxSleep))
	}
}

func pollEagerly(ctx context.Context, began time.Time, query func() (bool, error)) (bool, error) {
	defer eagerWaiters.Add(-1)
	if eagerWaiters.Add(1) > maxEager {
		return false, nil
	}
	for {
		for range 8 {
			if done, err := query(); done || err != nil {
				return done, err
			}
		}
		switch waited := time.Since(began); {
		case ctx.Err() != nil || waited > napFor:
			return false, nil
		case waited > spinFor:
			sys.Nap(waited / 32)
		case waited > spinFor/8:
			runtime.Gosched()
		}
	}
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
