// Package eventpage is the shared memory through which processes signal an event.
//
// A stream that waits for one of CUDA's interprocess events waits for ever if the recording
// process dies first, and so does a stream that records the event again. So a record has the GPU
// write a number into this page instead, and others wait for that number. A survivor can end such a wait by writing to the page itself.
//
// The page is an array of lanes. Each process has a seat, which is a group of lanes that only it records in.
// So there is no lock that a stopped process could hold. docs/ipc-protocol.md gives the layout.
//
// The package makes no driver call.
package eventpage

import (
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/sys"
)

const (
	seats, lanesPerSeat = 80, 96
	// fewestLanes is how many streams an importer can have unreached records on, at the least.
	// The other lanes of a seat make up for those that importers which died have abandoned.
	fewestLanes = 64
	laneSize    = int(unsafe.Sizeof(lane{}))

	// Lanes is how many lanes a page has.
	Lanes = seats * lanesPerSeat
	// Size is the page's size in bytes.
	Size = Lanes * laneSize
)

// layout is the page. Its header takes the place of lane 0.
type layout struct {
	latest atomic.Uint64 // a Record
	_      [laneSize - 8]byte
	lanes  [Lanes - 1]lane
}

func (s *layout) laneOf(r Record) *lane { return &s.lanes[r.Lane()-1] }

// Record names one record of the event: its lane in the high half, and its number in the low.
type Record uint64

// None is the latest record of an event that has had none. It counts as reached.
const None Record = 0

// Lane returns the record's lane.
func (r Record) Lane() int { return int(r >> 32) }

func (r Record) seat() int { return r.Lane() / lanesPerSeat }

// Offset returns where in the page the record's word is.
func (r Record) Offset() int { return r.Lane() * laneSize }

// Number returns what the word's low half is set to, when the record is reached.
func (r Record) Number() uint32 { return uint32(r) }

// ByExporter reports whether the process that made the event made the record.
func (r Record) ByExporter() bool { return r.seat() == 0 }

// State is how far a record has got.
type State int

// The states.
const (
	Pending   State = iota
	Unjudged        // it is reached, and its producer has yet to say whether the work before it failed
	Reached         // and sound
	Spoilt          // it is reached, and work before it has failed
	Abandoned       // its process ended first
)

// Page is one process's view of an event's page. It is safe for concurrent use, even beside Close.
type Page struct {
	data  []byte
	unmap func() error
	seat  int

	mu       sync.Mutex
	shared   *layout              // nil after Close
	streams  [lanesPerSeat]uint64 // the last to record in each of this seat's lanes
	lastLane int                  // where this process last recorded, or 0
	taken    [seats]bool          // in the exporter: the seats that importers have
	orphaned bool                 // the exporter has ended
}

// New makes a page, with the exporter's seat. The file is what importers need.
func New() (*Page, *os.File, error) {
	file, err := sys.SharedMemory("cubind-event", Size)
	if err != nil {
		return nil, nil, err
	}
	p, err := mapPage(file, 0)
	if err != nil {
		return nil, nil, errs.Join(err, file.Close())
	}
	return p, file, nil
}

// Open maps another process's page. It does not keep the file.
func Open(file *os.File, seat uint32) (*Page, error) {
	if !sys.HasFixedSize(file, Size) || seat == 0 || seat >= seats {
		return nil, errs.Because(errs.ErrNoExporter, "it sent no event's page, or the impossible seat %d", seat)
	}
	return mapPage(file, int(seat))
}

func mapPage(file *os.File, seat int) (*Page, error) {
	data, unmap, err := sys.Map(file, Size, true)
	if err != nil {
		return nil, err
	}
	// The cast holds because the mapping is aligned, has the layout's size, and is only accessed atomically.
	return &Page{data: data, unmap: unmap, seat: seat, shared: (*layout)(unsafe.Pointer(&data[0]))}, nil
}

// Bytes returns the page's memory, for registering it.
func (p *Page) Bytes() []byte { return p.data }

// Close unmaps the page.
func (p *Page) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shared = nil
	return p.unmap()
}

// with runs fn under the lock, unless the page is closed.
func (p *Page) with(fn func(*layout)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shared != nil {
		fn(p.shared)
	}
}

// seatLanes calls fn with each lane of a seat, and its number.
func (s *layout) seatLanes(seat int, fn func(n int, l *lane)) {
	for n := max(seat*lanesPerSeat, 1); n < (seat+1)*lanesPerSeat; n++ {
		fn(n, &s.lanes[n-1])
	}
}

func (s *layout) abandon(seat int) { s.seatLanes(seat, func(_ int, l *lane) { l.abandon() }) }

// Latest returns the record that a wait is now for.
func (p *Page) Latest() (r Record) {
	p.with(func(s *layout) { r = Record(s.latest.Load()) })
	return r
}

// Own reports whether this process has recorded in a record's lane.
func (p *Page) Own(r Record) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return r.Lane() != 0 && r.seat() == p.seat && p.streams[r.Lane()%lanesPerSeat] != 0
}

// State returns how far a record has got. One that no lane can hold counts as abandoned, as do all after Close.
func (p *Page) State(r Record) State {
	if r == None {
		return Reached
	}
	state := Abandoned
	p.with(func(s *layout) {
		if r.Lane() == 0 || r.Lane() >= Lanes || r.Number() > maxNumber {
			return
		}
		if p.orphaned && r.seat() != p.seat {
			s.laneOf(r).abandon()
		}
		state = s.laneOf(r).state(r.Number())
	})
	return state
}

// Begin numbers a record that a stream is about to queue. stream is its serial number, from 1.
// Cancel, or Publish and later Judge, must follow. Cancel or Publish comes before the stream's next Begin.
func (p *Page) Begin(stream uint64) (r Record, err error) {
	p.with(func(s *layout) {
		if n := p.laneFor(s, stream); n != 0 {
			p.streams[n%lanesPerSeat], p.lastLane = stream, n
			r = Record(n)<<32 | Record(s.lanes[n-1].issued.Add(1))
		}
	})
	if r == None {
		return r, errs.Because(errs.ErrLimit, "too many streams have unreached records of this event; %d always can", fewestLanes)
	}
	return r, nil
}

// laneFor returns the lane that a stream last used, or else an idle one, or else 0.
func (p *Page) laneFor(s *layout, stream uint64) (chosen int) {
	if n := p.lastLane; n != 0 && p.streams[n%lanesPerSeat] == stream && s.lanes[n-1].usable() {
		return n
	}
	s.seatLanes(p.seat, func(n int, l *lane) {
		if (p.streams[n%lanesPerSeat] == stream || chosen == 0 && l.idle()) && l.usable() {
			chosen = n
		}
	})
	return chosen
}

// Cancel takes back a record that could not be queued.
func (p *Page) Cancel(r Record) {
	p.with(func(s *layout) { s.laneOf(r).issued.Store(r.Number() - 1) })
}

// Publish makes a record that has been queued the latest.
func (p *Page) Publish(r Record) { p.with(func(s *layout) { s.latest.Store(uint64(r)) }) }

// Judge says whether the work before one of this process's records is sound. A lane's records are
// judged in order, so it reports false, and does nothing, while an earlier one has not been.
func (p *Page) Judge(r Record, sound bool) (done bool) {
	done = true
	p.with(func(s *layout) {
		if done = s.laneOf(r).judged.Load() >= r.Number()-1; done {
			s.laneOf(r).judge(r.Number(), sound)
		}
	})
	return done
}

// Reach notes that a record has been reached, for a GPU that cannot write the page.
func (p *Page) Reach(r Record) {
	p.with(func(s *layout) {
		for word := &s.laneOf(r).word; ; {
			if old := word.Load(); old >= uint64(r.Number()) || word.CompareAndSwap(old, uint64(r.Number())) {
				return
			}
		}
	})
}

// AbandonOwn gives up this process's unreached records, after its GPU has failed.
func (p *Page) AbandonOwn() { p.with(func(s *layout) { s.abandon(p.seat) }) }

// ExporterEnded gives up the unreached records of all other processes, now and from now on.
// That includes other importers', since only the exporter would have known of their end.
func (p *Page) ExporterEnded() {
	p.with(func(s *layout) {
		p.orphaned = true
		for seat := range seats {
			if seat != p.seat {
				s.abandon(seat)
			}
		}
	})
}

// Admit gives an importer the free seat that has the most lanes left. The exporter calls leave when that importer has gone.
func (p *Page) Admit() (seat int, leave func(), err error) {
	p.with(func(s *layout) {
		most := fewestLanes - 1
		for candidate := 1; candidate < seats && most < lanesPerSeat; candidate++ {
			usable := 0
			s.seatLanes(candidate, func(_ int, l *lane) {
				if l.usable() {
					usable++
				}
			})
			if !p.taken[candidate] && usable > most {
				seat, most = candidate, usable
			}
		}
		p.taken[seat] = true
	})
	if seat == 0 {
		return 0, nil, errs.Because(errs.ErrLimit, "the event has no room for another importer")
	}
	return seat, func() {
		p.with(func(s *layout) {
			s.abandon(seat)
			p.taken[seat] = false
		})
	}, nil
}
