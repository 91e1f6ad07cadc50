package track

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"
)

// HostFunc is a Go function as queued work. In a graph it runs once for each replay.
type HostFunc struct {
	queue *Queue // the one that it was declared on

	mu sync.Mutex
	fn func() error
	// runs has an element for each time that it has been queued, and has not run. The driver
	// does not say which replay is calling, but it runs them in order.
	runs []hostRun
}

type hostRun struct {
	own    doubt
	inputs doubts
}

// UseHostFunc declares that the work being queued is a call of fn. The driver must call the result's Run.
func (q *Queue) UseHostFunc(fn func() error) *HostFunc {
	q.work.host, q.work.risky = &HostFunc{queue: q, fn: fn}, true
	return q.work.host
}

func (h *HostFunc) expect(run hostRun) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.runs = append(h.runs, run)
}

// cancel takes back the last expect.
func (h *HostFunc) cancel() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.runs = h.runs[:max(len(h.runs)-1, 0)]
}

// forget lets go of the function. The driver may keep its pointer to h for longer.
func (h *HostFunc) forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.fn = nil
}

// Run calls the function, unless its input is spoilt, and notes its error or its panic.
func (h *HostFunc) Run() {
	var run hostRun
	h.mu.Lock()
	fn := h.fn
	if len(h.runs) > 0 {
		run = h.runs[0]
		h.runs = slices.Delete(h.runs, 0, 1)
	}
	h.mu.Unlock()
	if spoilt, _ := (Doubts{all: run.inputs}).Await(context.Background()); spoilt != nil || fn == nil {
		return
	}
	err := errGoexit
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
		if err != nil {
			h.fail(run.own, fmt.Errorf("a host function failed: %w", err))
		}
	}()
	err = fn()
}

var errGoexit = errors.New("it called runtime.Goexit")

func (h *HostFunc) fail(own doubt, cause error) {
	if own.log == nil {
		h.queue.strayFailure.CompareAndSwap(nil, &cause)
		return
	}
	f := &h.queue.machine.failures
	f.Lock()
	own.log.fail(own.upTo, cause)
	f.Unlock()
	time.Sleep(f.breakExchanges())
}
