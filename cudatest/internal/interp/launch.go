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
	// Workspace, if not 0, makes the launch cooperative. It is the address of the zeroed memory for the grid's barrier.
	Workspace uint64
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
	// A worker's blocks may be waiting for one that has not started. So when no thread has ended
	// for waitingPatience, and its blocks only wait, it starts as many again. A wait cannot always
	// be told from work, so even blocks that seem busy get one more after each busyPatience.
	waitingPatience = 2 * time.Millisecond
	busyPatience    = time.Second
	// nap is how long a worker sleeps when all of its threads do.
	nap = 50 * time.Microsecond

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
	count, first := min(int64(runtime.GOMAXPROCS(0)), r.blocks, int64(l.Resident)), int64(1)
	if l.Workspace != 0 {
		first = (r.blocks + count - 1) / count
	}
	for range count {
		workers.Go(func() { newWorker(r).work(int(first)) })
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

func newWorker(r *run) *worker {
	return &worker{run: r, frames: map[*function][]*frame{}, windows: map[windowKey][]*Window{}}
}

// work runs blocks until none is left. It starts with first of them at once.
func (wk *worker) work(first int) {
	// The program may unmap host memory that a kernel is using.
	debug.SetPanicOnFault(true)
	defer wk.catch()
	wk.admit(first)
	admitted := time.Since(started)
	for !wk.stopped() && (len(wk.active) > 0 || wk.admit(1)) {
		ended, busy, awake := wk.round()
		if ended {
			continue
		}
		patience, more := waitingPatience, len(wk.active)
		if busy {
			patience, more = busyPatience, 1
		}
		switch {
		case min(wk.stalled(), time.Since(started)-admitted) > patience && wk.admit(more):
			admitted = time.Since(started)
		case !awake:
			time.Sleep(nap)
		case !busy:
			runtime.Gosched()
		}
	}
}

func (r *run) stopped() bool { return r.failed.Load() || r.Stop.Load() }

// stalled returns how long it is since a thread of the launch ended.
func (r *run) stalled() time.Duration { return time.Since(started) - time.Duration(r.progress.Load()) }

// round gives each of the worker's blocks a turn, and puts those that finish aside. The oldest
// gets every second turn, so that it ends soon however many others have been started. The results
// say whether any thread ended, did more than wait, or ran at all.
func (wk *worker) round() (ended, busy, awake bool) {
	turn := func(b *block) {
		live := b.liveThreads
		if live == 0 {
			return
		}
		awake = b.turn() || awake
		busy = busy || b.busy
		if b.liveThreads < live {
			ended = true
			wk.progress.Store(int64(time.Since(started)))
		} else if wk.stalled() > wk.Timeout {
			b.timeOut()
		}
	}
	for i, b := range wk.active {
		if i > 0 && wk.stopped() {
			break
		}
		if i > 1 {
			turn(wk.active[0])
		}
		turn(b)
	}
	unfinished := wk.active[:0]
	for _, b := range wk.active {
		if b.liveThreads > 0 {
			unfinished = append(unfinished, b)
			continue
		}
		wk.spare = append(wk.spare, b)
		wk.resident.Add(-1)
	}
	wk.active = unfinished
	return ended, busy, awake
}

// admit starts up to n more blocks, and reports whether it started any.
func (wk *worker) admit(n int) bool {
	for i := range n {
		index := wk.blocks
		if wk.resident.Add(1) <= int64(wk.Resident) {
			index = wk.next.Add(1) - 1
		}
		if index >= wk.blocks {
			wk.resident.Add(-1)
			return i > 0
		}
		if len(wk.spare) == 0 {
			wk.spare = append(wk.spare, newBlock(wk))
		}
		b := wk.spare[len(wk.spare)-1]
		wk.spare, wk.active = wk.spare[:len(wk.spare)-1], append(wk.active, b)
		b.start(index)
	}
	return true
}

// catch records the fault that ended a worker. Of several at about the same time, the
// lowest block's is kept, so that a test nearly always reports the same one.
func (wk *worker) catch() {
	var fault *Fault
	switch cause := recover().(type) {
	case nil:
		return
	case *Fault:
		fault = cause
	case interface{ Addr() uintptr }:
		fault = wk.current.fault(IllegalAddress, wk.current.live.first(), "touches host memory at %#x that is no longer mapped", cause.Addr())
	default:
		fault = &Fault{Kind: Internal, Text: fmt.Sprintf("the interpreter panicked: %v\n%s", cause, debug.Stack())}
	}
	wk.failed.Store(true)
	wk.mu.Lock()
	defer wk.mu.Unlock()
	if wk.fault == nil || fault.block < wk.fault.block {
		wk.fault = fault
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
