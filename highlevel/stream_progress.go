package highlevel

import (
	"math"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/sys"
)

// progress is what is known of how far a stream has got.
//
// A stream's work is divided into numbered batches. New work joins the open batch, which
// ends when somebody needs to know about it: by a mark, which is an event recorded behind
// it, or by a query of the whole stream. So a launch costs no event and no count, and a
// wait for an early batch is not a wait for later ones.
type progress struct {
	batch  atomic.Uint64 // the open one, from 1; it rises only under the stream's mu
	queued atomic.Uint64 // the latest that has work
	// markWanted asks whoever next queues work to end the open batch with a mark first.
	// That is how a waiter gets a mark without a call that could block.
	markWanted atomic.Bool

	finished        atomic.Uint64 // all batches up to this one are known to be complete
	finishedEntries atomic.Uint64 // how many of the stream's entries they held
	// beforeForeign is not 0 while a caller's function is queueing work. It is the batch before that work.
	beforeForeign atomic.Uint64

	// Two things happen only when the driver is synchronized, and never when it is queried.
	freed   atomic.Uint64 // the latest batch whose freed memory the driver has not taken back, or 0
	foreign atomic.Bool   // it has had work that this package did not make, which may print

	helper atomic.Pointer[markHelper]

	// marksMu is never held across a driver call. Changing marks takes the stream's mu as
	// well, so either lock is enough to read it.
	marksMu sync.Mutex
	marks   []*mark // by batch; the first has always been reached
	spare   []*mark // guarded by the stream's mu
	lent    sync.WaitGroup
}

// mark is an event of the stream's own that follows a batch.
type mark struct {
	event          cudadrv.Event
	batch, entries uint64
	borrowers      int // it is not recorded again while there are any; marksMu guards this
}

// point is a place in a stream's work: the end of a batch. The zero value has been reached.
type point struct {
	stream *Stream
	batch  uint64
}

// reached reports whether the point is known to be behind the stream. It makes no driver call.
func (p point) reached() bool { return p.batch == 0 || p.stream.finished.Load() >= p.batch }

// latest returns the point after all the work that this package has begun to queue.
func (s *Stream) latest() point { return point{s, s.queued.Load()} }

// firstMarks is how many marks a stream starts with. Making an event later can block,
// while any other thread is blocked in the driver.
const firstMarks = 5

// startProgress runs with the context current.
func (s *Stream) startProgress() error {
	s.batch.Store(1)
	s.checkAt = markEvery
	for range firstMarks {
		if err := s.addSpareMark(); err != nil {
			return err
		}
	}
	s.marks = append(make([]*mark, 0, 2*queueDepth/markEvery), s.takeSpareMark()) // an event that was never recorded counts as reached
	return nil
}

func (s *Stream) addSpareMark() error {
	event, err := cudadrv.EventCreate(cudadrv.EventDisableTiming)
	if err == nil {
		s.spare = append(s.spare, &mark{event: event})
	}
	return err
}

func (s *Stream) takeSpareMark() *mark {
	m := s.spare[len(s.spare)-1]
	s.spare = s.spare[:len(s.spare)-1]
	return m
}

// destroyMarks runs with the context current, once nothing can mark the stream.
func (s *Stream) destroyMarks() (err error) {
	s.marksMu.Lock()
	all := slices.Concat(s.marks, s.spare)
	s.marks, s.spare = nil, nil
	s.marksMu.Unlock()
	s.lent.Wait()
	for _, m := range all {
		err = joined(err, cudadrv.EventDestroy(m.event))
	}
	return err
}

func raise(value *atomic.Uint64, to uint64) {
	for {
		if old := value.Load(); old >= to || value.CompareAndSwap(old, to) {
			return
		}
	}
}

// advance notes that a batch has finished.
func (s *Stream) advance(batch, entries uint64) {
	if s.losses.anyUnchecked.Load() {
		s.checkWaits(batch)
	}
	raise(&s.finishedEntries, entries)
	raise(&s.finished, batch)
}

func (s *Stream) isGone() bool { return s.finished.Load() == math.MaxUint64 }

func (s *Stream) wantMark() {
	if !s.markWanted.Load() {
		s.markWanted.Store(true)
	}
}

// mark ends the open batch with a mark. The caller holds mu.
func (s *Stream) mark() error {
	if err := s.checkNotCapturing(); err != nil {
		return err
	}
	if len(s.spare) == 0 {
		if err := s.recycleMarks(); err != nil {
			return err
		}
	}
	if len(s.spare) == 0 {
		if err := s.gpu.ctx.Do(s.addSpareMark); err != nil {
			return err
		}
	}
	// The batch ends before the record, so that whoever saw it open is covered by the record.
	s.markWanted.Store(false)
	m := s.takeSpareMark()
	m.batch, m.entries = s.batch.Add(1)-1, s.entries
	if err := s.call(func() error { return cudadrv.EventRecord(m.event, s.handle) }); err != nil {
		s.spare = append(s.spare, m)
		s.wantMark()
		return err
	}
	s.markedAt, s.markDue = s.entries, false
	s.marksMu.Lock()
	defer s.marksMu.Unlock()
	s.marks = append(s.marks, m)
	return nil
}

// firstMarkFrom returns the index of the earliest mark that covers a batch, or len(s.marks).
func (s *Stream) firstMarkFrom(batch uint64) int {
	return sort.Search(len(s.marks), func(i int) bool { return s.marks[i].batch >= batch })
}

// recycleMarks finds the latest mark that has been reached, and makes those before it spare. The caller holds mu.
func (s *Stream) recycleMarks() error {
	// The marks before low have been reached, and those from high on have not. The latest is the best first guess.
	low, high := s.firstMarkFrom(s.finished.Load()+1), len(s.marks)
	for guess := high - 1; low < high; guess = (low + high) / 2 {
		done, err := s.queryMark(s.marks[guess])
		switch {
		case err != nil:
			return err
		case done:
			low = guess + 1
		default:
			high = guess
		}
	}
	s.marksMu.Lock()
	defer s.marksMu.Unlock()
	n := 0
	for n < low-1 && s.marks[n].borrowers == 0 {
		n++
	}
	s.spare = append(s.spare, s.marks[:n]...)
	if len(s.marks) > 64 {
		s.marks = s.marks[n:]
	} else { // keeping the array spares a launch any allocation
		s.marks = slices.Delete(s.marks, 0, n)
	}
	return nil
}

func (s *Stream) queryMark(m *mark) (done bool, err error) {
	if done, err = s.gpu.ctx.EventDone(m.event); done {
		s.advance(m.batch, m.entries)
	}
	return done, err
}

// lendMark returns the earliest mark that covers a batch, or nil. Give it back with returnMark.
func (s *Stream) lendMark(batch uint64) *mark {
	s.marksMu.Lock()
	defer s.marksMu.Unlock()
	return s.lend(s.firstMarkFrom(batch))
}

// lendReachedMark returns the latest mark that is known to have been reached, or nil if the stream is gone.
func (s *Stream) lendReachedMark() *mark {
	s.marksMu.Lock()
	defer s.marksMu.Unlock()
	if finished := s.finished.Load(); finished != math.MaxUint64 {
		return s.lend(s.firstMarkFrom(finished+1) - 1)
	}
	return nil
}

func (s *Stream) lend(i int) *mark {
	if i >= len(s.marks) {
		return nil
	}
	s.lent.Add(1)
	s.marks[i].borrowers++
	return s.marks[i]
}

func (s *Stream) returnMark(m *mark) {
	s.marksMu.Lock()
	defer s.marksMu.Unlock()
	m.borrowers--
	s.lent.Done()
}

// ensureMark makes sure that the point has been reached, or that a mark covers it.
//
// It only tries the stream's lock, since the caller may hold another's. Whoever holds the
// lock meanwhile is about to make the mark, or to let go.
func (p point) ensureMark() error {
	for s := p.stream; !p.reached(); sys.Nap(20 * time.Microsecond) {
		if m := s.lendMark(p.batch); m != nil {
			s.returnMark(m)
			return nil
		}
		s.wantMark()
		if s.mu.TryLock() {
			defer s.mu.Unlock()
			if p.reached() {
				return nil
			}
			return s.mark()
		}
		if capturing, _ := s.Capturing(); capturing { // then the holder cannot make the mark either
			return errCapturing
		}
	}
	return nil
}

// follow makes later work on s come after a point. The caller has begun s.
func (s *Stream) follow(p point) error {
	if p.stream == s || p.reached() {
		return nil
	}
	if err := p.ensureMark(); err != nil {
		return err
	}
	m := p.stream.lendMark(p.batch)
	if m == nil {
		return nil // the stream has finished, and is gone
	}
	defer p.stream.returnMark(m)
	if p.reached() { // its own mark may have been recycled, and m is then a later one
		return nil
	}
	return s.call(func() error { return cudadrv.StreamWaitEvent(s.handle, m.event, 0) })
}
