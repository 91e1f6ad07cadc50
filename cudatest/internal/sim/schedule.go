//go:build linux && (amd64 || arm64)

package sim

import (
	"slices"
	"time"

	cu "github.com/cubind/cubind/cudadrv"
)

const (
	// Work that nobody asks for starts after one to two periods of patience, or
	// when backlog ops are queued behind it, since a real GPU needs no asking.
	patience = 250 * time.Millisecond
	backlog  = 1000
)

// scheduler runs queued work when something depends on it. Whether two ops are
// ordered is decided by their clocks, never by which happened to run first.
type scheduler struct {
	host      clock // the work that the program has seen finish
	signalled clock // the work before the words that streams have written
	busy      map[*stream]bool
	lanes     int
	freeLanes []tick
	timer     *time.Timer
}

// op is one piece of queued work.
type op struct {
	tick
	stream  *stream
	name    string
	horizon uint64 // the last serial before it was queued
	after   []*op
	// signalsHost is the serial at which a kernel started, if it went on to set a flag that
	// the host can see. Work queued since then may have waited for that flag.
	signalsHost uint64
	seen        clock              // the work that is ordered before it; complete once it starts
	run         func(*op)          // skipped after a crash
	cleanup     func()             // never skipped
	names       func(*region) bool // whether its arguments point into a region; may be nil

	brief  bool   // it takes next to no time
	behind []*op  // it waits for these, but is not ordered after them
	fills  bool   // it takes room in the stream's queue
	link   link   // the copy queues that it needs, if any
	ticket uint64 // its place among the link's copies

	done     bool
	finished time.Time
	wake     chan struct{}
}

func (o *op) follows(t tick) bool { return t.lane == o.lane && t.seq <= o.seq || o.seen.covers(t) }

func (o *op) String() string { return o.name + " on " + o.stream.String() }

// enqueue adds an op to a stream, behind after and whatever the legacy stream's
// implicit ordering puts before it.
func (d *driver) enqueue(s *stream, name string, run func(*op), after ...*op) *op {
	s.seq++
	o := &op{
		tick: s.tick, stream: s, name: name, horizon: serials.Load(),
		after: append(s.implicit(), after...), seen: d.host, run: run, brief: run == nil, behind: s.ctx.pendingBarrier(),
	}
	s.queue, s.last = append(s.queue, o), o
	d.busy[s] = true
	if len(s.queue) > backlog {
		d.demand(s.queue[len(s.queue)-backlog/2])
	}
	if d.timer == nil {
		d.timer = time.AfterFunc(patience, d.losePatience)
	}
	return o
}

// enqueueEntry is enqueue for a launch, a copy or a fill, of which a stream holds only so many.
func (d *driver) enqueueEntry(s *stream, name string, run func(*op)) *op {
	o := d.enqueue(s, name, run)
	o.fills = true
	s.entries++
	return o
}

func (d *driver) losePatience() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for s := range d.busy {
		d.demand(s.aged)
		s.aged = s.last
	}
	if len(d.busy) == 0 || d.closed {
		d.timer = nil
		return
	}
	d.timer.Reset(patience)
}

// demand starts the work up to an op, without waiting for it.
func (d *driver) demand(o *op) {
	if o == nil || o.done {
		return
	}
	s := o.stream
	s.wanted = max(s.wanted, o.seq)
	if !s.running {
		s.running = true
		go func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.work(s, &s.wanted)
		}()
	}
}

// demandSoon is demand a moment from now, for an op that another process may be waiting for.
func (d *driver) demandSoon(o *op) {
	time.AfterFunc(publishDelay, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.demand(o)
	})
}

// await returns when the ops have run. It tells the host's clock nothing.
func (d *driver) await(ops ...*op) {
	if len(ops) > 1 {
		for _, o := range ops {
			d.demand(o)
		}
	}
	for _, o := range ops {
		switch {
		case o == nil || o.done:
		case !o.stream.running:
			o.stream.running = true
			d.work(o.stream, &o.seq)
		default:
			d.demand(o)
			if o.wake == nil {
				o.wake = make(chan struct{})
			}
			wake := o.wake
			d.unlocked(func() { <-wake })
		}
	}
}

// work runs a stream's ops up to *limit. The caller has set s.running.
func (d *driver) work(s *stream, limit *uint64) {
	for len(s.queue) > 0 && s.queue[0].seq <= *limit {
		d.execute(s.queue[0])
		s.queue[0] = nil
		s.queue = s.queue[1:]
	}
	s.running = false
	switch {
	case len(s.queue) == 0:
		delete(d.busy, s)
		if s.destroyed {
			d.retire(s)
		}
	case s.queue[0].seq <= s.wanted:
		d.demand(s.queue[0])
	}
}

func (d *driver) execute(o *op) {
	d.await(o.after...)
	d.outwaitOps(o.behind)
	d.awaitCopyQueue(o)
	o.seen = o.seen.join(o.stream.seen).join(o.stream.inherited)
	for _, before := range o.after {
		o.seen = o.seen.join(before.seen).with(before.tick)
	}
	if o.run != nil && d.sticky == cu.Success && !d.closed {
		o.run(o)
	}
	if o.cleanup != nil {
		o.cleanup()
	}
	o.stream.seen = o.seen
	o.done, o.finished, o.after, o.run, o.cleanup, o.names = true, time.Now(), nil, nil, nil, nil
	o.behind = nil
	if o.fills {
		o.stream.entries--
	}
	if o.link != nil {
		o.link.remove(o)
	}
	if o.wake != nil {
		close(o.wake)
	}
	d.changed.Broadcast()
}

// observe orders an op before everything that the program does from now on.
func (d *driver) observe(o *op) {
	if o != nil {
		d.host = d.host.join(o.seen).with(o.tick)
	}
}

func (d *driver) synchronize(ops ...*op) {
	d.await(ops...)
	for _, o := range ops {
		d.observe(o)
	}
}

// synchronized ends a call whose purpose is to wait. The ops are those that it waited for.
func (c *call) synchronized(ops ...*op) {
	c.flushOutput()
	c.healthy()
	c.reclaim(func(t tick) bool {
		return slices.ContainsFunc(ops, func(o *op) bool { return o != nil && o.follows(t) })
	})
}

// poll succeeds if the ops had run already, and otherwise starts them.
func (d *driver) poll(ops ...*op) {
	ready := true
	for _, o := range ops {
		if o != nil && !o.done {
			ready = false
			d.hurry(o)
		}
	}
	need(ready, cu.ErrNotReady)
	d.synchronize(ops...)
}

// hurry is demand, except that it runs the work itself if all of it is brief and can start.
// Such work takes a GPU microseconds, however busy the host's cores are.
func (d *driver) hurry(o *op) {
	s := o.stream
	pending := func(o *op) bool { return !o.done }
	for _, next := range s.queue {
		if s.running || !next.brief || slices.ContainsFunc(next.after, pending) || slices.ContainsFunc(next.behind, pending) || next.link.jam(next) != nil {
			break
		}
		if next == o {
			d.await(o)
			return
		}
	}
	d.demand(o)
}

// finish runs all queued work, and gives up on any that is stuck.
func (d *driver) finish(limit time.Duration) {
	for deadline := time.Now().Add(limit); len(d.busy) > 0 && time.Now().Before(deadline); {
		for s := range d.busy {
			d.demand(s.last)
		}
		d.unlocked(func() { time.Sleep(200 * time.Microsecond) })
	}
	for s := range d.busy {
		d.fault("stuck: %v had not finished %v after the simulator was told to close", s.queue[0], limit)
	}
}

// newLane reuses a lane whose work the host has seen, which keeps clocks short.
func (d *driver) newLane() tick {
	if i := slices.IndexFunc(d.freeLanes, d.host.covers); i >= 0 {
		lane := d.freeLanes[i]
		d.freeLanes = slices.Delete(d.freeLanes, i, i+1)
		return lane
	}
	d.lanes++
	return tick{lane: d.lanes - 1}
}

// retire forgets a destroyed stream that has no work left.
func (d *driver) retire(s *stream) {
	delete(s.ctx.streams, s)
	d.freeLanes = append(d.freeLanes, s.tick)
	s.ctx.retired = s.ctx.retired.join(s.seen).with(s.tick)
	if s.blocking() && s.last != nil && s.ctx.retains > 0 {
		legacy := d.defaultStream(s.ctx, 0)
		legacy.inherited = legacy.inherited.join(s.seen).with(s.tick)
	}
}
