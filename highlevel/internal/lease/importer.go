package lease

import (
	"container/list"
	"context"
	"errors"
	"math"
	"os"
	"sync"
	"time"
	"unique"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/highlevel/internal/poll"
)

// Key is a key in the form that makes it cheap to compare and to look up.
type Key = unique.Handle[ipcwire.Key]

// Opener opens, on one GPU, what an exporter has granted. The importer never makes
// two calls of Open or of a mapping's Close at once.
type Opener interface {
	// Open does not keep the files. If its error matches [ErrNoRoom], the importer
	// closes the mappings that it only caches, and tries once more.
	Open(key ipcwire.Key, grant ipcwire.Grant, files []*os.File) (Mapping, error)
}

// ErrNoRoom marks a failure to open that an idle mapping may have caused.
var ErrNoRoom = errors.New("no room for the mapping")

// Mapping is another process's allocation or event, opened here.
type Mapping interface {
	Size() int // in bytes
	IsEvent() bool
	Close() error
}

// Limits bounds the cache of leases that nobody uses.
type Limits struct{ Keys, Bytes int }

// Importer is one GPU's leases and mappings. Many leases can share a mapping,
// which is closed before the last of them is given back.
type Importer struct {
	opener  Opener
	readers sync.WaitGroup
	// openers counts the goroutines that are opening a mapping. Opening and closing can block in
	// the driver, so neither is done by a caller that has a context, or by a link's reader.
	openers sync.WaitGroup

	// mapping is held, outside mu, around the opener's calls, so that an allocation
	// is never opened twice or reopened during its close.
	mapping  sync.Mutex
	mappings map[objectID]*mapping

	mu        sync.Mutex
	links     map[linkID]*link
	leases    map[Key]*lease
	idle      list.List // of *lease, the oldest first
	idleBytes int       // of mappings that no buffer uses
	limits    Limits
	due       []*lease      // ended, and not yet given back
	nextSweep chan struct{} // not nil while a goroutine is waiting to give those back
	failure   error         // of an unmapping that no caller was waiting for
}

// lease is one key, as the importer holds it. The importer's mu guards it.
type lease struct {
	key    Key
	link   *link
	number uint64
	users  int // open buffers, and Import calls in progress
	idle   *list.Element

	answer  chan answer
	ready   chan struct{} // closed once mapping or err is set
	mapping *mapping
	counted bool // in mapping.busy
	// err says why it serves no new import. Setting it closes revoked.
	err     error
	revoked chan struct{}
}

// answerLimit is how long an exporter may take to answer.
const answerLimit = 30 * time.Second

// errAbandoned tells those who waited for another's import to try for themselves.
var errAbandoned = errors.New("the import was cancelled")

// NewImporter returns an importer that caches up to 256 keys and 4 GiB.
func NewImporter(opener Opener) *Importer {
	return &Importer{
		opener: opener, limits: Limits{Keys: 256, Bytes: min(4<<30, math.MaxInt)},
		mappings: map[objectID]*mapping{}, links: map[linkID]*link{}, leases: map[Key]*lease{},
	}
}

// Use is one import's use of a lease.
type Use struct {
	Mapping Mapping
	lease   *lease
}

// Revoked returns a channel that is closed when the exporter revokes the key, or ends.
func (u Use) Revoked() <-chan struct{} { return u.lease.revoked }

// Release ends the use. The lease stays in the cache if there is room.
func (u Use) Release() error { return u.lease.link.importer.put(u.lease) }

// Take returns a use of a key's lease, which it asks the exporter for unless it has it already.
func (im *Importer) Take(ctx context.Context, key Key) (Use, error) {
	for {
		l, first, err := im.take(key)
		if err != nil {
			return Use{}, err
		}
		if first {
			err = im.acquire(ctx, l)
		}
		if err == nil {
			err = poll.Await(ctx, l.ready)
		}
		im.mu.Lock()
		if err == nil {
			err = l.err
		}
		m := l.mapping
		im.mu.Unlock()
		if err == nil {
			return Use{m.opened, l}, nil
		}
		im.mu.Lock()
		im.leave(l)
		_ = poll.Await(ctx, im.unlockAndSweepAside()) // err says more
		if !errors.Is(err, errAbandoned) {
			return Use{}, err
		}
	}
}

// take counts a user of a key's lease, and reports whether the lease is new.
func (im *Importer) take(key Key) (l *lease, first bool, err error) {
	im.mu.Lock()
	if l = im.leases[key]; l != nil && !l.link.conn.Quiet() {
		l.link.drain() // a revocation that has been sent is never missed
		l = im.leases[key]
	}
	if l != nil {
		if l.users++; l.idle != nil {
			im.idle.Remove(l.idle)
			l.idle = nil
		}
		im.count(l)
	} else if l, err = im.newLease(key); err == nil {
		first = true
	}
	im.unlockAndSweepAside()
	return l, first, err
}

func (im *Importer) newLease(key Key) (*lease, error) {
	wire := key.Value()
	k, err := im.link(linkID{wire.Process, wire.Exporter, wire.Socket}, wire.UID)
	if err != nil {
		return nil, err
	}
	k.lastNumber++
	l := &lease{key: key, link: k, number: k.lastNumber, users: 1, answer: make(chan answer, 1), ready: make(chan struct{}), revoked: make(chan struct{})}
	k.leases[l.number], im.leases[key] = l, l
	k.conn.Send(ipcwire.Message{Type: ipcwire.Acquire, Lease: l.number, Key: wire}.Binary())
	return l, nil
}

// acquire waits for the exporter's answer, and starts to open what it grants. Either way, l.ready will be closed.
func (im *Importer) acquire(ctx context.Context, l *lease) (err error) {
	limit := time.NewTimer(answerLimit)
	defer limit.Stop()
	cause := errAbandoned
	select {
	case granted := <-l.answer:
		im.mu.Lock()
		l.users++ // the opener's
		im.mu.Unlock()
		im.openers.Go(func() { im.open(l, granted) })
		return nil
	case <-l.revoked: // l.err says why
	case <-limit.C:
		err = errs.Because(errs.ErrNoExporter, "it did not answer within %v", answerLimit)
		cause = err
	case <-ctx.Done():
		err = ctx.Err()
	}
	im.mu.Lock()
	defer im.mu.Unlock()
	im.end(l, cause)
	close(l.ready)
	return err
}

// open maps what an exporter has granted, and wakes those who wait for it.
func (im *Importer) open(l *lease, granted answer) {
	err := im.mapGranted(l, granted)
	ipcsock.CloseFiles(granted.files)
	im.mu.Lock()
	if err != nil {
		im.end(l, err)
	}
	im.leave(l)
	close(l.ready)
	im.unlockAndSweepAside()
}

// count keeps idleBytes right after a change to a lease's users or mapping. The caller holds mu.
func (im *Importer) count(l *lease) {
	m, busy := l.mapping, l.users > 0
	if m == nil || busy == l.counted {
		return
	}
	im.changeMapping(m, func() {
		if l.counted = busy; busy {
			m.busy++
		} else {
			m.busy--
		}
	})
}

func (im *Importer) changeMapping(m *mapping, change func()) {
	idleBytes := func() int {
		if m.busy == 0 && m.kept > 0 {
			return m.size
		}
		return 0
	}
	im.idleBytes -= idleBytes()
	change()
	im.idleBytes += idleBytes()
}

// end keeps a lease from new imports. It is given back once it has no user. The caller holds mu.
func (im *Importer) end(l *lease, cause error) {
	if l.err != nil {
		return
	}
	l.err = cause
	close(l.revoked)
	delete(im.leases, l.key)
	if l.idle != nil {
		im.idle.Remove(l.idle)
		l.idle = nil
		im.retire(l)
	}
}

func (im *Importer) retire(l *lease) {
	if m := l.mapping; m != nil {
		im.changeMapping(m, func() { m.kept-- })
	}
	im.due = append(im.due, l)
}

// put ends one use of a lease, and gives back the leases that this makes due.
func (im *Importer) put(l *lease) error {
	im.mu.Lock()
	im.leave(l)
	nothingToDo := len(im.due) == 0 && im.failure == nil
	im.mu.Unlock()
	if nothingToDo {
		return nil
	}
	return im.sweepAndReport()
}

// leave takes a user from a lease. The caller holds mu.
func (im *Importer) leave(l *lease) {
	l.users--
	im.count(l)
	if l.users == 0 && l.err != nil {
		im.retire(l)
	} else if l.users == 0 {
		l.idle = im.idle.PushBack(l)
		im.evict(im.limits)
	}
}

var errEvicted = errors.New("the lease was idle")

// evict ends the oldest idle leases until the limits hold. The caller holds mu.
func (im *Importer) evict(limits Limits) {
	for im.idle.Len() > limits.Keys || im.idle.Len() > 0 && im.idleBytes > limits.Bytes {
		im.end(im.idle.Front().Value.(*lease), errEvicted)
	}
}

// SetLimits changes the cache's limits, and gives back the leases that are beyond them.
func (im *Importer) SetLimits(limits Limits) error {
	im.mu.Lock()
	im.limits = limits
	im.evict(limits)
	im.mu.Unlock()
	return im.sweepAndReport()
}

var nothingToSweep = func() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

// unlockAndSweepAside releases mu, and has another goroutine give back the leases that
// are due. The result is closed when it has.
func (im *Importer) unlockAndSweepAside() <-chan struct{} {
	defer im.mu.Unlock()
	if len(im.due) == 0 {
		return nothingToSweep
	}
	if im.nextSweep == nil {
		done := make(chan struct{})
		im.nextSweep = done
		go func() {
			defer close(done)
			im.mapping.Lock()
			defer im.mapping.Unlock()
			im.mu.Lock()
			im.nextSweep = nil
			im.mu.Unlock()
			im.sweep()
		}()
	}
	return im.nextSweep
}

// sweepAndReport returns once the leases that are due have been given back, by whoever
// got to them first. It reports any failure that nobody has heard of.
func (im *Importer) sweepAndReport() error {
	im.mapping.Lock()
	im.sweep()
	im.mapping.Unlock()
	im.mu.Lock()
	defer im.mu.Unlock()
	err := im.failure
	im.failure = nil
	return err
}

// sweep unmaps first and tells the exporter second, since it may then free the
// memory. The caller holds mapping.
func (im *Importer) sweep() {
	im.mu.Lock()
	due := im.due
	im.due = nil
	im.mu.Unlock()
	for _, l := range due {
		err := im.unmap(l.mapping)
		im.mu.Lock()
		l.link.giveBack(l)
		if im.failure == nil {
			im.failure = err
		}
		im.mu.Unlock()
	}
}

// Close gives back every lease. None may be in use.
func (im *Importer) Close() error {
	im.openers.Wait()
	err := im.SetLimits(Limits{})
	im.readers.Wait()
	return errs.Join(err, im.sweepAndReport())
}
