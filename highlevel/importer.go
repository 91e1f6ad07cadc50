package highlevel

import (
	"container/list"
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
)

// importer is one GPU's leases and mappings. Many leases can share a mapping,
// which is undone before the last of them is given back.
type importer struct {
	gpu     *gpu
	readers sync.WaitGroup

	// mapping is held, outside mu, around the driver's opens and closes, so that
	// an allocation is never opened twice or reopened during its close.
	mapping   sync.Mutex
	mappings  map[objectID]*mapping
	pools     map[objectID]*importedPool
	reachable map[UUID]error

	mu        sync.Mutex
	links     map[linkID]*link
	leases    map[Key]*lease
	idle      list.List // of *lease, the oldest first
	idleBytes int       // of mappings that no buffer uses
	limits    ImportCache
	due       []*lease // ended, and not yet given back
	failure   error    // of an unmapping that no caller was waiting for
}

// lease is one key, as the importer holds it. The importer's mu guards it.
type lease struct {
	key    Key
	link   *link
	number uint64
	offset uint64
	put    func() error // ends one use, and that use's hold on the GPU
	users  int          // open buffers, and Import calls in progress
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

func (im *importer) init(g *gpu) {
	im.gpu, im.limits = g, ImportCache{Keys: 256, Bytes: min(4<<30, math.MaxInt)}
	im.mappings, im.pools, im.reachable = map[objectID]*mapping{}, map[objectID]*importedPool{}, map[UUID]error{}
	im.links, im.leases = map[linkID]*link{}, map[Key]*lease{}
}

func (im *importer) attach(ctx context.Context, key Key) (attachment, func() error, error) {
	for {
		l, first, err := im.take(key)
		if err != nil {
			return attachment{}, nil, err
		}
		if first {
			err = im.acquire(ctx, l)
		} else {
			err = await(ctx, l.ready)
		}
		im.mu.Lock()
		if err == nil {
			err = l.err
		}
		m := l.mapping
		im.mu.Unlock()
		if err == nil {
			return attachment{m.base + cudadrv.DevicePtr(l.offset), m.kind, m.rights, m.event, l.revoked}, l.put, nil
		}
		if putErr := im.put(l); putErr != nil || !errors.Is(err, errAbandoned) {
			return attachment{}, nil, joined(err, putErr)
		}
	}
}

// take counts a user of a key's lease, and reports whether the lease is new.
func (im *importer) take(key Key) (l *lease, first bool, err error) {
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
	im.unlockAndSweep()
	return l, first, err
}

func (im *importer) newLease(key Key) (*lease, error) {
	wire := key.wire.Value()
	k, err := im.link(linkID{wire.Process, wire.Exporter, wire.Socket}, wire.UID)
	if err != nil {
		return nil, err
	}
	k.lastNumber++
	l := &lease{key: key, link: k, number: k.lastNumber, users: 1, answer: make(chan answer, 1), ready: make(chan struct{}), revoked: make(chan struct{})}
	l.offset, l.put = wire.Offset, func() error { return joined(im.put(l), im.gpu.release()) }
	k.leases[l.number], im.leases[key] = l, l
	k.conn.Send(ipcwire.Message{Type: ipcwire.Acquire, Lease: l.number, Key: wire}.Binary())
	return l, nil
}

// acquire waits for the exporter's answer, and maps what it grants.
func (im *importer) acquire(ctx context.Context, l *lease) (err error) {
	defer close(l.ready)
	limit := time.NewTimer(answerLimit)
	defer limit.Stop()
	cause := errAbandoned
	select {
	case granted := <-l.answer:
		err = im.mapGranted(l, granted)
		ipcsock.CloseFiles(granted.files)
		cause = err
	case <-l.revoked:
		return nil // l.err says why
	case <-limit.C:
		err = because(ErrNoExporter, "it did not answer within %v", answerLimit)
		cause = err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		im.mu.Lock()
		defer im.mu.Unlock()
		im.end(l, cause)
	}
	return err
}

// count keeps idleBytes right after a change to a lease's users or mapping. The caller holds mu.
func (im *importer) count(l *lease) {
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

func (im *importer) changeMapping(m *mapping, change func()) {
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
func (im *importer) end(l *lease, cause error) {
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

func (im *importer) retire(l *lease) {
	if m := l.mapping; m != nil {
		im.changeMapping(m, func() { m.kept-- })
	}
	im.due = append(im.due, l)
}

// put ends one use of a lease.
func (im *importer) put(l *lease) error {
	im.mu.Lock()
	l.users--
	im.count(l)
	if l.users == 0 && l.err != nil {
		im.retire(l)
	} else if l.users == 0 {
		l.idle = im.idle.PushBack(l)
		im.evict(im.limits)
	}
	return im.unlockAndReport()
}

var errEvicted = errors.New("the lease was idle")

// evict ends the oldest idle leases until the limits hold. The caller holds mu.
func (im *importer) evict(limits ImportCache) {
	for im.idle.Len() > limits.Keys || im.idle.Len() > 0 && im.idleBytes > limits.Bytes {
		im.end(im.idle.Front().Value.(*lease), errEvicted)
	}
}

func (im *importer) setLimits(limits ImportCache) error {
	im.mu.Lock()
	im.limits = limits
	im.evict(limits)
	return im.unlockAndReport()
}

// unlockAndSweep releases mu, and gives back the leases that are due.
func (im *importer) unlockAndSweep() {
	pending := len(im.due) > 0
	im.mu.Unlock()
	if pending {
		im.mapping.Lock()
		defer im.mapping.Unlock()
		im.sweep()
	}
}

// unlockAndReport is unlockAndSweep for a caller that can report a failure.
func (im *importer) unlockAndReport() error {
	if len(im.due) == 0 && im.failure == nil {
		im.mu.Unlock()
		return nil
	}
	im.unlockAndSweep()
	im.mu.Lock()
	defer im.mu.Unlock()
	err := im.failure
	im.failure = nil
	return err
}

// sweep unmaps first and tells the exporter second, since it may then free the
// memory. The caller holds mapping.
func (im *importer) sweep() {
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

// close runs when the GPU has no reference left, so every lease is idle or due.
func (im *importer) close() error {
	err := im.setLimits(ImportCache{})
	im.readers.Wait()
	return joined(err, im.failure)
}
