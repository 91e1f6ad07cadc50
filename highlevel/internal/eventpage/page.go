// Package eventpage is the shared memory through which processes signal an event.
//
// A stream that waits for one of CUDA's interprocess events waits for ever if the recording
// process dies first, and so does a stream that records the event again. So a record has the GPU
// write a number into this page instead, and others wait for that number. A survivor can end such a wait by writing to the page itself.
//
// The page is an array of lanes. A lane counts the records of one stream at a time, so they are
// reached in order. Each process has a seat, which is a group of lanes that only it records in.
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
	seats, lanesPerSeat = 64, 16
	laneSize            = int(unsafe.Sizeof(lane{}))
	// Size is the page's size in bytes.
	Size = seats * lanesPerSeat * laneSize
	// NoSeat is the seat of a process for which none was left.
	NoSeat = seats
	// maxNumber keeps a lane's word positive, as the GPU's comparison needs.
	maxNumber = 1<<31 - 2
)

// lane is what the GPU writes and waits for.
type lane struct {
	// word is what a stream waits for, to be at least a record's number. The GPU writes its low half:
	// the number of the last record reached. The high half is 0 until the lane is abandoned, and
	// is then 1 more than the low half was. That ends every wait, and no late write can undo it.
	word   atomic.Uint64
	issued atomic.Uint32 // the number of the last record queued
	_      uint32
}

func (l *lane) usable() bool { return l.word.Load()>>32 == 0 && l.issued.Load() < maxNumber }
func (l *lane) idle() bool   { return uint32(l.word.Load()) >= l.issued.Load() }

// abandon ends the waits for the lane's unreached records, if it has any. It is then never used again.
func (l *lane) abandon() {
	for {
		word := l.word.Load()
		if word >= uint64(l.issued.Load()) || l.word.CompareAndSwap(word, (word+1)<<32|word) {
			return
		}
	}
}

// layout is the page. Its header takes the place of lane 0.
type layout struct {
	latest atomic.Uint64 // a Record
	// While either of these is not 0, code that knows nothing of the page may record CUDA's event, or wait for it.
	oldImporters atomic.Uint32 // only the exporter changes it
	exposed      atomic.Uint32
	lanes        [seats*lanesPerSeat - 1]lane
}

// Record names one record of the event: its lane in the high half, and its number in the low.
type Record uint64

const (
	// None is the latest record of an event that has had none. It counts as reached.
	None Record = 0
	// DriverOnly is a record that only CUDA's event knows of.
	DriverOnly Record = 1
)

func (r Record) lane() int { return int(r >> 32) }
func (r Record) seat() int { return r.lane() / lanesPerSeat }

// Offset returns where in the page the record's word is.
func (r Record) Offset() int { return r.lane() * laneSize }

// Number returns what the word's low half is set to, when the record is reached.
func (r Record) Number() uint32 { return uint32(r) }

// ByExporter reports whether the process that made the event made the record.
func (r Record) ByExporter() bool { return r.seat() == 0 }

// State is how far a record has got.
type State int

// The states.
const (
	Pending State = iota
	Reached
	Abandoned // its process ended first
)

// Page is one process's view of an event's page. It is safe for concurrent use, even beside Close.
type Page struct {
	data  []byte
	unmap func() error
	seat  int

	mu       sync.Mutex
	shared   *layout              // nil after Close
	streams  [lanesPerSeat]uint64 // the last to record in each of this seat's lanes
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
	if !sys.HasFixedSize(file, Size) || seat == 0 || seat > NoSeat {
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
	for n := max(seat*lanesPerSeat, 1); n < (seat+1)*lanesPerSeat && seat < seats; n++ {
		fn(n, &s.lanes[n-1])
	}
}

func (s *layout) abandon(seat int) { s.seatLanes(seat, func(_ int, l *lane) { l.abandon() }) }

func (s *layout) driverInUse() bool { return s.oldImporters.Load() != 0 || s.exposed.Load() != 0 }

// Latest returns the record that a wait is now for, which is never DriverOnly. It also reports
// whether the wait must be for CUDA's event too.
func (p *Page) Latest() (r Record, driverToo bool) {
	p.with(func(s *layout) {
		r, driverToo = Record(s.latest.Load()), s.driverInUse()
		if r != None && (r.lane() == 0 || r.lane() > len(s.lanes)) {
			r, driverToo = None, true
		}
	})
	return r, driverToo
}

// Own reports whether this process has recorded in a record's lane.
func (p *Page) Own(r Record) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return r.lane() != 0 && r.seat() == p.seat && p.streams[r.lane()%lanesPerSeat] != 0
}

// State returns how far a record has got, which must not be DriverOnly.
func (p *Page) State(r Record) State {
	state := Reached
	p.with(func(s *layout) {
		if r == None {
			return
		}
		l := &s.lanes[r.lane()-1]
		if p.orphaned && r.seat() != p.seat {
			l.abandon()
		}
		word := l.word.Load()
		if cutoff := uint32(word >> 32); cutoff != 0 && r.Number() >= cutoff {
			state = Abandoned
		} else if word < uint64(r.Number()) {
			state = Pending
		}
	})
	return state
}

// Begin numbers a record that a stream is about to queue. stream is its serial number, from 1.
// Publish or Cancel must follow, before the
// stream's next Begin. It returns DriverOnly if the seat has no lane left for the stream.
func (p *Page) Begin(stream uint64) Record {
	r := DriverOnly
	p.with(func(s *layout) {
		chosen := 0
		s.seatLanes(p.seat, func(n int, l *lane) {
			if l.usable() && (p.streams[n%lanesPerSeat] == stream || chosen == 0 && l.idle()) {
				chosen = n
			}
		})
		if chosen != 0 {
			p.streams[chosen%lanesPerSeat] = stream
			r = Record(chosen)<<32 | Record(s.lanes[chosen-1].issued.Add(1))
		}
	})
	return r
}

// Cancel takes back a record that could not be queued.
func (p *Page) Cancel(r Record) {
	p.with(func(s *layout) { s.lanes[r.lane()-1].issued.Store(r.Number() - 1) })
}

// Publish makes a record that has been queued the latest, and reports whether CUDA's event must be recorded too.
//
// CUDA's event must not miss a record that is made just as it comes into use. This stores the record and then
// reads the flags, and whoever sets a flag then reads the record. So at least one of the two records it there.
func (p *Page) Publish(r Record) (driverToo bool) {
	p.with(func(s *layout) {
		s.latest.Store(uint64(r))
		driverToo = r == DriverOnly || s.driverInUse()
	})
	return driverToo
}

// Expose notes, for good, that other code uses CUDA's event.
func (p *Page) Expose() { p.with(func(s *layout) { s.exposed.Store(1) }) }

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
func (p *Page) Admit() (seat int, leave func()) {
	seat = NoSeat
	p.with(func(s *layout) {
		most := 0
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
		if seat != NoSeat {
			p.taken[seat] = true
		}
	})
	return seat, func() {
		p.with(func(s *layout) {
			if seat != NoSeat {
				s.abandon(seat)
				p.taken[seat] = false
			}
		})
	}
}

// AdmitOld is Admit for an importer that knows nothing of the page.
func (p *Page) AdmitOld() (leave func()) {
	p.with(func(s *layout) { s.oldImporters.Add(1) })
	return func() { p.with(func(s *layout) { s.oldImporters.Add(^uint32(0)) }) }
}
