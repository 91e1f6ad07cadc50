package lease

import (
	"context"
	"errors"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/highlevel/internal/poll"
)

// Key is a key in the form that makes it cheap to compare and to look up.
type Key = unique.Handle[ipcwire.Key]

// Opener opens, on one GPU, what an exporter has granted. Calls may overlap each other, and
// the Close of an earlier mapping of the same allocation.
type Opener interface {
	// Open does not keep the files. If its error matches [ErrNoRoom], the importer
	// closes the mappings that it only caches, and tries once more.
	Open(Grant) (Mapping, error)
}

// Grant is an exporter's answer to a key.
type Grant struct {
	Key ipcwire.Key
	ipcwire.Message
	Files    []*os.File
	Follower Follower // for a growable buffer
}

// ErrNoRoom marks a failure to open that an idle mapping may have caused.
var ErrNoRoom = errors.New("no room for the mapping")

// Mapping is another process's allocation or event, opened here.
type Mapping interface {
	Size() int // in bytes
	IsEvent() bool
	// ExporterEnded is called, perhaps more than once, when the exporter is lost. It must not block.
	ExporterEnded()
	// ClosesSlowly reports whether Close waits for an idle GPU.
	ClosesSlowly() bool
	Close() error
}

// Limits bounds the cache of leases that nobody uses.
type Limits struct{ Keys, Bytes int }

// Importer is one GPU's leases and mappings. Many leases can share a mapping,
// which is closed before the last of them is given back.
type Importer struct {
	opener     Opener
	background sync.WaitGroup // the links' readers, and what closes their descriptors
	// Opening and closing can block in the driver, so neither is done by a caller that has a
	// context, or by a link's reader. These count the goroutines that open, and bound their threads.
	openers sync.WaitGroup
	opening chan struct{}

	mu        sync.Mutex
	links     map[linkID]*link
	leases    map[Key]*lease
	mappings  map[mappingID]*mapping
	idle      idleList
	idleBytes int // of mappings that no buffer uses
	limits    Limits
	// The mappings that are to be closed. The slow ones have a queue of their own, so that they hold up no other.
	quick, slow closeQueue
	failure     atomic.Pointer[error] // of a close, until it is reported
}

// lease is one key, as the importer holds it. The importer's mu guards it.
type lease struct {
	key     Key
	link    *link
	number  uint64
	release func() error // all its uses share this, so that they allocate nothing
	users   int          // open buffers, and Import calls in progress
	idleLinks

	// answer takes the grant, and then the answers to a growable buffer's requests.
	answer  chan answer
	owed    int           // how many of those requests have had no answer
	changed Signal        // raised when the buffer is resized, or the lease ends
	ready   chan struct{} // closed once mapping or err is set
	mapping *mapping
	counted bool // in mapping.busy
	// err says why it serves no new import. Setting it closes revoked.
	err     error
	revoked chan struct{}
	cached  bool // it stays when it has no user
}

// answerLimit is how long an exporter may take to answer.
const answerLimit = 30 * time.Second

var errNoAnswer = errs.Because(errs.ErrNoExporter, "it did not answer within %v", answerLimit)

// errAbandoned tells those who waited for another's import to try for themselves.
var errAbandoned = errors.New("the import was cancelled")

// NewImporter returns an importer that caches up to 256 keys and 4 GiB.
func NewImporter(opener Opener) *Importer {
	return &Importer{
		opener: opener, opening: make(chan struct{}, 16), limits: Limits{Keys: 256, Bytes: min(4<<30, math.MaxInt)},
		mappings: map[mappingID]*mapping{}, links: map[linkID]*link{}, leases: map[Key]*lease{},
	}
}

// Use is one import's use of a lease.
type Use struct {
	Mapping Mapping
	// Revoked is closed when the exporter revokes the key, or ends.
	Revoked <-chan struct{}
	// Release ends the use. The lease stays in the cache if there is room. It also reports
	// any failure to close a mapping that nobody has heard of.
	Release func() error
}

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
			return Use{m.opened, l.revoked, l.release}, nil
		}
		_ = im.put(ctx, l) // err says more
		if !errors.Is(err, errAbandoned) {
			return Use{}, err
		}
	}
}

// take counts a user of a key's lease, and reports whether the lease is new.
func (im *Importer) take(key Key) (l *lease, first bool, err error) {
	im.mu.Lock()
	defer im.mu.Unlock()
	if l = im.leases[key]; l != nil && !l.link.conn.Quiet() {
		l.link.drain() // a revocation that has been sent is never missed
		l = im.leases[key]
	}
	if l != nil {
		l.users++
		im.idle.remove(l)
		im.count(l)
	} else if l, err = im.newLease(key); err == nil {
		first = true
	}
	return l, first, err
}

func (im *Importer) newLease(key Key) (*lease, error) {
	wire := key.Value()
	k, err := im.link(linkID{wire.Process, wire.Exporter, wire.Socket}, wire.UID)
	if err != nil {
		return nil, err
	}
	if err := k.checkBacklog(); err != nil {
		return nil, err
	}
	k.lastNumber++
	l := &lease{key: key, link: k, number: k.lastNumber, users: 1, answer: make(chan answer, 1), ready: make(chan struct{}), revoked: make(chan struct{})}
	l.release = func() error { return errs.Join(im.put(context.Background(), l), im.takeFailure()) }
	l.cached = wire.Kind != ipcwire.Growable // it would keep the exporter from freeing what it shrinks away from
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
		err, cause = errNoAnswer, errNoAnswer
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
	defer im.mu.Unlock()
	if err != nil {
		im.end(l, err)
	}
	im.leave(l)
	close(l.ready)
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
		if m.busy == 0 && m.leases > 0 {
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
	l.changed.Raise()
	delete(im.leases, l.key)
	if im.idle.remove(l) {
		im.retire(l)
	}
}

// put ends one use of a lease. While ctx lasts, it waits for the mappings that this closes.
func (im *Importer) put(ctx context.Context, l *lease) error {
	im.mu.Lock()
	quickBefore, slowBefore := im.quick.last, im.slow.last
	im.leave(l)
	quick, slow := im.quick.last, im.slow.last
	im.mu.Unlock()
	if quick != quickBefore && quick.await(ctx) != nil || slow != slowBefore && slow.await(ctx) != nil {
		return ctx.Err()
	}
	return nil
}

// leave takes a user from a lease. The caller holds mu.
func (im *Importer) leave(l *lease) {
	l.users--
	im.count(l)
	if l.users > 0 {
		return
	}
	if l.err == nil && l.cached {
		im.idle.add(l)
		im.evict(im.limits)
		return
	}
	im.end(l, errEvicted)
	im.retire(l)
}

var errEvicted = errors.New("the lease was idle")

// evict ends the oldest idle leases until the limits hold. The caller holds mu.
func (im *Importer) evict(limits Limits) {
	for im.idle.length > limits.Keys || im.idle.length > 0 && im.idleBytes > limits.Bytes {
		im.end(im.idle.oldest, errEvicted)
	}
}

// SetLimits changes the cache's limits. It returns once no mapping is waiting to be closed.
func (im *Importer) SetLimits(limits Limits) error {
	im.mu.Lock()
	im.limits = limits
	im.mu.Unlock()
	im.shed(limits)
	return im.takeFailure()
}

// shed evicts leases, and waits for all the mappings that are being closed.
func (im *Importer) shed(limits Limits) {
	im.mu.Lock()
	im.evict(limits)
	last := []*closing{im.quick.last, im.slow.last}
	im.mu.Unlock()
	for _, c := range last {
		_ = c.await(context.Background()) // only a context can fail it
	}
}

// Close gives back every lease. None may be in use.
func (im *Importer) Close() error {
	im.openers.Wait()
	err := im.SetLimits(Limits{})
	im.background.Wait()
	return err
}
