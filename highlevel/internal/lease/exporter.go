package lease

import (
	"context"
	"crypto/subtle"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/highlevel/internal/poll"
)

// Exporter listens for importers, and keeps the record of its keys and their leases.
type Exporter struct {
	number   uint64
	socket   string
	users    []int
	listener *ipcsock.Listener
	serving  sync.WaitGroup
	// releasing bounds the releases that importers have caused, each of which can hold a thread.
	releasing chan struct{}

	mu      sync.Mutex
	closed  bool
	exports map[uint64]*Export // by serial, until their last lease ends
	clients map[*client]struct{}
	failure error // of a release that no caller was waiting for
}

// Source is the memory or the event behind a key.
type Source interface {
	// Lend runs for each import by another process.
	// A growable buffer calls resized, which does not block, whenever its length has changed.
	// An error that matches errs.ErrRevoked means that the source is gone, and one that matches errs.ErrLimit
	// that it has too many importers.
	Lend(resized func()) (Loan, error)
	// Sizes returns how many bytes the key shares now, and how many it keeps from being freed.
	Sizes() (shared, kept int)
	// Release runs once, when the key is revoked and its last lease has ended.
	Release() error
	// ReleasesSlowly reports whether Release may free memory even while the source's owner has it open.
	ReleasesSlowly() bool
}

// Loan is what one importer gets.
type Loan struct {
	Type  ipcwire.Type // of the message that carries the grant
	Grant ipcwire.Grant
	Files []*os.File
	// End, if not nil, runs as soon as the lease ends. It must not block.
	End     func()
	Stripes Stripes // of a growable buffer
}

// Stripes is the part of a growable buffer that one importer holds.
type Stripes interface {
	// Extend notes that the importer has only the first have stripes, and lends it up to count more.
	// It also returns the buffer's length in bytes, and whether the importer has let go of any.
	Extend(have, count int) (length int, files []*os.File, fewer bool, err error)
	// Trim frees the stripes that nobody needs any more. It may be slow.
	Trim() error
	// Held returns the bytes that the importer holds.
	Held() int
}

// Export is one key.
type Export struct {
	exporter *Exporter
	key      ipcwire.Key
	encoded  []byte
	source   Source

	// The exporter's mu guards these two.
	revoked bool
	holders map[*holder]struct{}
	ended   chan struct{}
}

// holder is one lease, as the exporter sees it.
type holder struct {
	export *Export
	notify func() // tells the importer of a revocation, without blocking
	peer   ipcsock.Peer
	since  time.Time

	loan       Loan        // the exporter's mu guards it until it is set
	told       atomic.Bool // of a change in length, since it last asked for stripes
	trimming   sync.WaitGroup
	trimQueued atomic.Bool // a trim has yet to begin, so there is no need for another
}

// exporters finds this process's own exporters, by number.
var exporters sync.Map

// Listen starts an exporter on a socket, or with "" on a new abstract one. Besides
// this process's own user, the given users may import.
func Listen(socket string, users []int) (*Exporter, error) {
	x := &Exporter{
		number: NewSerial(), socket: socket, users: append(slices.Clone(users), os.Geteuid()),
		exports: map[uint64]*Export{}, clients: map[*client]struct{}{}, releasing: make(chan struct{}, 16),
	}
	var err error
	if x.socket == "" {
		x.socket = fmt.Sprintf("@cubind-%x", randomID())
	} else if !strings.HasPrefix(x.socket, "@") {
		x.socket, err = filepath.Abs(x.socket)
	}
	if err != nil {
		return nil, err
	}
	if err := ipcwire.CheckSocket(x.socket); err != nil {
		return nil, errs.Because(errs.ErrInvalid, "%w", err)
	}
	if x.listener, err = ipcsock.Listen(x.socket); err != nil {
		return nil, err
	}
	exporters.Store(x.number, x)
	x.serving.Go(x.accept)
	return x, nil
}

// Add makes a key. The description gives its kind, access, GPU, object and extent.
func (x *Exporter) Add(description ipcwire.Key, source Source) (*Export, error) {
	e := &Export{exporter: x, key: description, source: source, holders: map[*holder]struct{}{}, ended: make(chan struct{})}
	e.key.Socket = x.socket
	e.key.Host, e.key.Process, e.key.Token, e.key.UID = hostID(), processID(), randomID(), uint32(os.Geteuid())
	e.key.Exporter, e.key.Serial = x.number, NewSerial()
	e.encoded = e.key.Binary()

	x.mu.Lock()
	defer x.mu.Unlock()
	if x.closed {
		return nil, errs.Because(errs.ErrClosed, "the exporter")
	}
	x.exports[e.key.Serial] = e
	return e, nil
}

// Key returns what an importer must present.
func (e *Export) Key() ipcwire.Key { return e.key }

// Local is a lease on a key of this same process.
type Local struct {
	Source  Source
	Revoked <-chan struct{}
	Changed *Signal // raised by the revocation
	Release func() error
}

// Err fails once the key has been revoked.
func (l Local) Err() error {
	select {
	case <-l.Revoked:
		return errUnknownKey
	default:
		return nil
	}
}

// TakeLocal leases a key of this same process, without the socket.
func TakeLocal(key ipcwire.Key) (Local, error) {
	revoked, changed := make(chan struct{}), new(Signal)
	var h *holder
	if x, ok := exporters.Load(key.Exporter); ok {
		h = x.(*Exporter).lease(key, self(), func() {
			close(revoked)
			changed.Raise()
		})
	}
	if h == nil {
		return Local{}, errUnknownKey
	}
	return Local{h.export.source, revoked, changed, h.release}, nil
}

var self = sync.OnceValue(func() ipcsock.Peer { return ipcsock.Peer{PID: os.Getpid(), UID: os.Geteuid()} })

var errUnknownKey = errs.Because(errs.ErrRevoked, "the exporter has withdrawn it, or never made it")

// find returns the export of a key, or nil. The caller holds mu.
func (x *Exporter) find(key ipcwire.Key) *Export {
	if e := x.exports[key.Serial]; e != nil && subtle.ConstantTimeCompare(e.encoded, key.Binary()) == 1 {
		return e
	}
	return nil
}

// lease returns nil for a key that is unknown or revoked.
func (x *Exporter) lease(key ipcwire.Key, peer ipcsock.Peer, notify func()) *holder {
	x.mu.Lock()
	defer x.mu.Unlock()
	e := x.find(key)
	if e == nil || e.revoked {
		return nil
	}
	h := &holder{export: e, notify: notify, peer: peer, since: time.Now()}
	e.holders[h] = struct{}{}
	return h
}

func (h *holder) release() error {
	if h.drop() {
		return h.export.end()
	}
	return nil
}

// drop ends the lease, and reports whether the caller must now end the export.
func (h *holder) drop() bool { return h.export.update(func(e *Export) { delete(e.holders, h) }) }

// Revoke refuses new leases, and tells the holders of the present ones. If there are none,
// the source has been released when it returns, whoever got to do that.
func (e *Export) Revoke() error {
	err := e.revoke()
	e.exporter.mu.Lock()
	over := len(e.holders) == 0
	e.exporter.mu.Unlock()
	if over {
		<-e.ended
	}
	return err
}

// revoke does not block. The source's owner revokes its keys before it lets go, so the
// release that may follow here is never the last. One that frees memory anyway runs on another goroutine.
func (e *Export) revoke() error {
	over := e.update(func(e *Export) {
		if !e.revoked {
			e.revoked = true
			for h := range e.holders {
				h.notify()
			}
		}
	})
	if over && e.source.ReleasesSlowly() {
		go e.exporter.free(e.end)
	} else if over {
		return e.end()
	}
	return nil
}

// update changes the export, and reports whether that has left it revoked and without leases.
func (e *Export) update(change func(*Export)) bool {
	e.exporter.mu.Lock()
	defer e.exporter.mu.Unlock()
	wasOver := e.revoked && len(e.holders) == 0
	change(e)
	return !wasOver && e.revoked && len(e.holders) == 0
}

// end releases the source of an export that is over.
func (e *Export) end() error {
	x := e.exporter
	err := e.source.Release()
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.exports, e.key.Serial)
	close(e.ended)
	return err
}

// Revoke revokes a key, and waits until its leases have ended or ctx ends.
func (x *Exporter) Revoke(ctx context.Context, key ipcwire.Key) error {
	if key.Process != processID() || key.Exporter != x.number {
		return errs.Because(errs.ErrBadKey, "another exporter made it")
	}
	x.mu.Lock()
	e := x.find(key)
	x.mu.Unlock()
	if e == nil {
		return nil
	}
	return errs.Join(e.revoke(), poll.Await(ctx, e.ended))
}

// Recall asks every importer to drop the mappings that it only caches. Their keys stay valid.
func (x *Exporter) Recall() {
	x.mu.Lock()
	defer x.mu.Unlock()
	for c := range x.clients {
		if len(c.holders) > 0 {
			c.conn.Remind(ipcwire.Message{Type: ipcwire.Recall}.Binary())
		}
	}
}

// Close stops listening and revokes every key. It does not wait for importers:
// their leases stay in force, and are served, until they end.
func (x *Exporter) Close() error {
	_, err := x.stop()
	return err
}

// Shutdown is Close, and then waits until every lease has ended or ctx ends.
func (x *Exporter) Shutdown(ctx context.Context) error {
	exports, err := x.stop()
	for _, e := range exports {
		if waitErr := poll.Await(ctx, e.ended); waitErr != nil {
			return errs.Join(err, waitErr)
		}
	}
	// With no lease left, every connection is ending.
	served := make(chan struct{})
	go func() {
		x.serving.Wait()
		close(served)
	}()
	if waitErr := poll.Await(ctx, served); waitErr != nil && len(exports) > 0 {
		return errs.Join(err, waitErr)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	err, x.failure = errs.Join(err, x.failure), nil
	return err
}

func (x *Exporter) stop() (exports []*Export, err error) {
	x.mu.Lock()
	if !x.closed {
		x.closed = true
		exporters.Delete(x.number)
		err = x.listener.Close()
	}
	exports = slices.Collect(maps.Values(x.exports))
	for c := range x.clients {
		if len(c.holders) == 0 {
			c.conn.Close()
		}
	}
	err, x.failure = errs.Join(err, x.failure), nil
	x.mu.Unlock()
	for _, e := range exports {
		err = errs.Join(err, e.revoke())
	}
	return exports, err
}
