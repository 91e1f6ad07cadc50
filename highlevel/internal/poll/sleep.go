package poll

import (
	"context"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"time"

	"github.com/cubind/cubind/highlevel/internal/sys"
)

// sleeper is a wait whose goroutine sleeps.
type sleeper struct {
	began, due time.Time
	result     chan error

	mu    sync.Mutex // held during the query
	query Query      // nil once the wait has ended
}

// poller is the state of the goroutine that asks for all sleepers. It runs only while there are any.
var poller = struct {
	sync.Mutex
	running bool
	arrived []*sleeper
	wake    chan struct{}
}{wake: make(chan struct{}, 1)}

// Sleep is [Until] without the spinning. The query runs on another goroutine, and never after Sleep has returned.
func Sleep(ctx context.Context, query Query) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s := &sleeper{began: time.Now(), result: make(chan error, 1), query: query}
	poller.Lock()
	poller.arrived = append(poller.arrived, s)
	if !poller.running {
		poller.running = true
		go run()
	}
	poller.Unlock()
	wakePoller()
	select {
	case err := <-s.result:
		return err
	case <-ctx.Done():
	}
	s.mu.Lock()
	s.query = nil
	s.mu.Unlock()
	wakePoller()
	select {
	case err := <-s.result:
		return err
	default:
		return ctx.Err()
	}
}

func wakePoller() {
	select {
	case poller.wake <- struct{}{}:
	default:
	}
}

func run() {
	var sleepers []*sleeper
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		poller.Lock()
		sleepers, poller.arrived = append(sleepers, poller.arrived...), nil
		poller.running = len(sleepers) > 0
		poller.Unlock()
		if len(sleepers) == 0 {
			return
		}

		now, count, pause := time.Now(), len(sleepers), maxInterval
		sleepers = slices.DeleteFunc(sleepers, func(s *sleeper) bool {
			if s.ask(now) {
				return true
			}
			if !s.due.After(now) {
				s.due = now.Add(interval(now.Sub(s.began), count))
			}
			pause = min(pause, s.due.Sub(now))
			return false
		})
		switch {
		case len(sleepers) < count:
			runtime.Gosched() // a goroutine that was just woken would otherwise wait for this thread's nap
		case pause < timerResolution:
			nap(min(pause, maxNap))
		default:
			timer.Reset(pause)
			select {
			case <-timer.C:
			case <-poller.wake:
			}
		}
	}
}

// running is the poller's own, so it needs no lock.
var running = []metrics.Sample{{Name: "/sched/goroutines/running:goroutines"}}

// nap sleeps the poller's thread. Handing its processor back to Go's scheduler, and taking
// it again, costs more than all the rest. So it does that only if no other is free.
func nap(d time.Duration) {
	metrics.Read(running)
	if v := running[0].Value; v.Kind() == metrics.KindUint64 && v.Uint64() < uint64(runtime.GOMAXPROCS(0)) {
		sys.NapUnseen(d)
	} else {
		sys.Nap(d)
	}
}

// ask runs the query if it is due, and reports whether the wait has ended.
func (s *sleeper) ask(now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.query == nil {
		return true
	}
	if s.due.After(now) {
		return false
	}
	done, err := s.query()
	if done || err != nil {
		s.result <- err
	}
	return done || err != nil
}

const (
	// Go's timers fire up to a millisecond late, so shorter pauses sleep the poller's thread.
	timerResolution = time.Millisecond
	// maxNap bounds such a pause, which a new sleeper cannot cut short.
	maxNap      = 100 * time.Microsecond
	maxInterval = 10 * time.Millisecond
	// longWait is when a wait turns from naps, which cost a twentieth of a core, to timers.
	longWait = 256 * timerResolution
	// perSleeper is about ten times what a query costs, so that many sleepers use a tenth of a core.
	perSleeper = 4 * time.Microsecond
)

// interval returns the time between the queries of a wait that has lasted for age.
func interval(age time.Duration, sleepers int) time.Duration {
	d := min(max(age/32, 20*time.Microsecond), maxNap)
	if age >= longWait {
		d = age / 256
	}
	return min(max(d, time.Duration(sleepers)*perSleeper), maxInterval)
}
