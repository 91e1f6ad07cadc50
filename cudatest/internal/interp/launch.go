package interp

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Launch describes one run of a kernel.
type Launch struct {
	Grid, Block [3]int
	SharedBytes int // dynamic shared memory
	Arguments   []byte
	Memory      Memory

	// ID, Multiprocessors and ClockKHz are what the kernel reads from special registers.
	ID                        uint64
	Multiprocessors, ClockKHz int
	// Resident is the most blocks that may be under way at once.
	Resident int
	// Timeout ends the kernel with a fault if none of its threads ends for that long.
	Timeout time.Duration
	// Stop ends the kernel, with no fault, soon after it is set.
	Stop *atomic.Bool
}

// Result is how a launch went.
type Result struct {
	Fault *Fault   // what ended the kernel early, or nil
	Races []*Fault // a few of its races on shared memory, which end nothing
	// Output is what it printed, in the order of its blocks.
	Output []byte
	// Fenced says that it used a fence, so its atomics may have been signals to another kernel.
	Fenced bool
}

const (
	// A worker whose threads only wait starts more blocks after this long, since they may be
	// waiting for a block that has not started. One whose threads seem busy takes longer to do so.
	idlePatience = 2 * time.Millisecond
	busyPatience = time.Second
	// idleNap is how long a worker sleeps when it can do nothing but wait.
	idleNap = 50 * time.Microsecond

	maxRaces = 4
)

// run is the state that a launch's workers share.
type run struct {
	Launch
	kernel *Kernel
	blocks int64

	next     atomic.Int64 // the first block that no worker has taken
	resident atomic.Int64
	progress atomic.Int64 // when a thread last ended, as a duration since started
	failed   atomic.Bool
	fenced   atomic.Bool

	mu          sync.Mutex // guards the rest
	fault       *Fault
	races       []*Fault
	output      []blockOutput
	outputBytes int
}

// Run executes the kernel, whose Lacking must be empty, on as many cores as it can use.
func (k *Kernel) Run(l Launch) Result {
	r := &run{Launch: l, kernel: k, blocks: int64(l.Grid[0]) * int64(l.Grid[1]) * int64(l.Grid[2])}
	r.progress.Store(int64(time.Since(started)))
	var workers sync.WaitGroup
	for range min(int64(runtime.GOMAXPROCS(0)), r.blocks, int64(l.Resident)) {
		workers.Go((&worker{run: r, frames: map[*function][]*frame{}, windows: map[windowKey][]*Window{}}).work)
	}
	workers.Wait()
	return Result{Fault: r.fault, Races: r.races, Output: r.printed(), Fenced: r.fenced.Load()}
}

// worker runs blocks on one goroutine. As a rule it finishes one block before it starts
// another, so memory does not grow with the grid.
type worker struct {
	*run
	active, spare []*block
	frames        map[*function][]*frame // those that are free to use again
	current       *warp
	hostFence     atomic.Int32 // see warp.fence

	// windows has the global memory that this worker has opened, and recent the last for each site.
	windows map[windowKey][]*Window
	recent  [useCount][64]*Window
}

func (k *worker) work() {
	// The program may unmap host memory that a kernel is using.
	debug.SetPanicOnFault(true)
	defer k.catch()
	admitted := time.Since(started)
	for !k.failed.Load() && !k.Stop.Load() && (len(k.active) > 0 || k.admit(1)) {
		idle, progressed := k.turn()
		now := time.Since(started)
		if progressed {
			k.progress.Store(int64(now))
			continue
		}
		stalled, patience := now-time.Duration(k.progress.Load()), busyPatience
		if idle {
			patience = idlePatience
		}
		switch {
		case stalled > k.Timeout:
			k.active[0].timeOut()
		case stalled > patience && now-admitted > patience && k.admit(len(k.active)):
			admitted = now
		case idle && stalled > idlePatience:
			time.Sleep(idleNap)
		case idle:
			runtime.Gosched()
		}
	}
}

// turn gives each of the worker's blocks a turn, and puts those that finish aside.
func (k *worker) turn() (idle, progressed bool) {
	idle = true
	k.active = slices.DeleteFunc(k.active, func(b *block) bool {
		live := b.liveThreads
		if !k.Stop.Load() {
			b.turn()
		}
		idle, progressed = idle && !b.busy, progressed || b.liveThreads < live
		if b.liveThreads == 0 {
			k.spare = append(k.spare, b)
			k.resident.Add(-1)
		}
		return b.liveThreads == 0
	})
	return idle, progressed
}

// admit starts up to n more blocks, and reports whether it started any.
func (k *worker) admit(n int) bool {
	for i := range n {
		index := k.blocks
		if k.resident.Add(1) <= int64(k.Resident) {
			index = k.next.Add(1) - 1
		}
		if index >= k.blocks {
			k.resident.Add(-1)
			return i > 0
		}
		if len(k.spare) == 0 {
			k.spare = append(k.spare, newBlock(k))
		}
		b := k.spare[len(k.spare)-1]
		k.spare, k.active = k.spare[:len(k.spare)-1], append(k.active, b)
		b.start(index)
	}
	return true
}

// catch records the fault that ended a worker. Of several, the lowest block's is kept,
// so that a test reports the same one each time.
func (k *worker) catch() {
	var fault *Fault
	switch cause := recover().(type) {
	case nil:
		return
	case *Fault:
		fault = cause
	case interface{ Addr() uintptr }:
		fault = k.current.fault(IllegalAddress, k.current.live.first(), "touches host memory at %#x that is no longer mapped", cause.Addr())
	default:
		fault = &Fault{Kind: Internal, Text: fmt.Sprintf("the interpreter panicked: %v\n%s", cause, debug.Stack())}
	}
	k.failed.Store(true)
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.fault == nil || fault.block < k.fault.block {
		k.fault = fault
	}
}

// reportRace keeps the races of the lowest blocks, and one for each pair of instructions.
func (r *run) reportRace(race *Fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.races = append(r.races, race)
	slices.SortStableFunc(r.races, func(a, b *Fault) int { return cmp.Compare(a.block, b.block) })
	seen := map[[2]int]bool{}
	r.races = slices.DeleteFunc(r.races, func(f *Fault) bool {
		known := seen[f.lines]
		seen[f.lines] = true
		return known
	})
	r.races = r.races[:min(len(r.races), maxRaces)]
}
