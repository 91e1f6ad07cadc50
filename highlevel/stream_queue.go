package highlevel

import (
	"context"
	"errors"
)

// workKind says what a call is about to queue, which decides whether a mark goes before it.
type workKind int

const (
	// bookkeeping takes the GPU no time: a record, or a pool's allocation or free.
	bookkeeping workKind = iota
	// entry is a launch, a copy or a fill. It gets a mark only if one is wanted or due.
	entry
	// delay is a host function or a wait for an event. Earlier entries are marked off from it.
	delay
	// foreignEntry is whatever a caller's function queues. All earlier work is marked off
	// from it, so that no wait for that work depends on the function's returning.
	foreignEntry
)

const (
	// queueDepth is just under what the driver's queue holds. A thread that blocks there
	// makes every other thread's allocations block too, so this package waits for room itself.
	queueDepth = 1020
	// markEvery is how many entries get one mark, by which the queue's room is known.
	markEvery = 128
)

func (s *Stream) lock() {
	if !s.mu.TryLock() {
		s.contenders.Add(1)
		s.mu.Lock()
		s.contenders.Add(-1)
	}
}

// begin starts one piece of work. Unless it fails, the caller holds mu, and must call end.
func (s *Stream) begin(kind workKind) error {
	if s.isNil() {
		return errNilStream
	}
	s.lock()
	if s.entries >= s.checkAt && (kind == entry || kind == foreignEntry) {
		if err := s.makeRoom(1); err != nil {
			s.mu.Unlock()
			return err
		}
	}
	return s.beginLocked(kind)
}

// beginEntries is begin for work that takes n entries of the queue, if that is several.
func (s *Stream) beginEntries(kind workKind, n uint64) error {
	if s.isNil() || n <= 1 {
		return s.begin(kind)
	}
	s.lock()
	if s.entries+n > s.checkAt {
		if err := s.makeRoom(n); err != nil {
			s.mu.Unlock()
			return err
		}
	}
	after := s.entries + n
	err := s.beginLocked(kind)
	if err == nil {
		s.entries = after
	}
	return err
}

// beginLocked is begin for a caller that holds mu, and does not wait for room. It unlocks if it fails.
func (s *Stream) beginLocked(kind workKind) error {
	if s.closed {
		s.mu.Unlock()
		return s.whyClosed()
	}
	// The constants of workKind say which work needs a mark before it. A waiter can also ask for one.
	if kind == foreignEntry || kind == delay && s.entries > s.markedAt || kind != bookkeeping && s.markDue || s.markWanted.Load() {
		if err := s.markBefore(kind); err != nil {
			s.mu.Unlock()
			return err
		}
	}
	if batch := s.batch.Load(); s.queued.Load() != batch {
		s.queued.Store(batch)
		if !s.listed.Load() {
			s.gpu.active.add(s)
		}
	}
	if kind == bookkeeping {
		return nil
	}
	if kind != delay {
		s.entries++
	}
	s.orphans = !s.machine.orphans.Empty()
	if s.machine.pauses.Load() > 0 {
		s.machine.awaitResume()
	}
	return nil
}

func (s *Stream) markBefore(kind workKind) error {
	if s.captured != nil {
		return nil
	}
	if kind == foreignEntry {
		s.beforeForeign.Store(s.batch.Load())
	}
	err := s.mark()
	if err != nil {
		s.beforeForeign.Store(0)
	}
	if errors.Is(err, errCapturing) { // captured work does not run, so it needs no mark
		return nil
	}
	return err
}

func (s *Stream) end(kind workKind) {
	if kind == foreignEntry {
		if !s.foreign.Load() { // a load costs less than a store
			s.foreign.Store(true)
		}
		s.markDue = true
		s.beforeForeign.Store(0)
	}
	if s.captured != nil {
		s.captured.endWork(kind)
	}
	s.mu.Unlock()
}

// makeRoom marks the stream if that is due, and waits until its queue has room for
// some entries, or is empty. The caller holds mu, which makeRoom lets go of while it waits.
func (s *Stream) makeRoom(entries uint64) error {
	full := func() bool {
		queued := s.entries - s.finishedEntries.Load()
		return queued > 0 && queued+entries > queueDepth
	}
	for !s.closed {
		err := s.checkNotCapturing()
		if errors.Is(err, errCapturing) { // captured work takes no room
			s.markedAt = s.entries
			raise(&s.finishedEntries, s.entries)
			break
		}
		if err == nil && s.entries-s.markedAt >= markEvery {
			err = s.mark()
		}
		if err == nil && full() {
			err = s.recycleMarks()
		}
		if err != nil {
			return err
		}
		if !full() {
			break
		}
		oldest := point{s, s.finished.Load() + 1}
		s.mu.Unlock()
		err = oldest.await(context.Background())
		s.lock()
		if err != nil {
			return err
		}
	}
	s.checkAt = min(s.markedAt+markEvery, s.finishedEntries.Load()+queueDepth)
	return nil
}

// enqueueEntries is enqueue with beginEntries in the place of begin.
func (s *Stream) enqueueEntries(kind workKind, n uint64, op string, bytes int, fn func() error) error {
	if err := s.beginEntries(kind, n); err != nil {
		return wrap(op, nil, bytes, err)
	}
	defer s.end(kind)
	return wrap(op, s.gpu, bytes, fn())
}

// enqueue runs fn between begin and end, and wraps its error.
func (s *Stream) enqueue(kind workKind, op string, bytes int, fn func() error) error {
	return s.enqueueEntries(kind, 1, op, bytes, fn)
}
