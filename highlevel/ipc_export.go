package highlevel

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
	"unique"

	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
)

// Exporter shares memory and events with other processes. It listens on a local
// socket, where an importer presents a [Key] and gets a lease. What is leased is
// not released until the importer closes it, or ends.
type Exporter struct {
	number   uint64
	socket   string
	users    []int
	listener *ipcsock.Listener
	serving  sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	exports map[uint64]*export // by serial, until their last lease ends
	clients map[*client]struct{}
	failure error // of a release that no caller was waiting for
}

// ExporterOptions adjusts [NewExporter].
type ExporterOptions struct {
	// Socket is the socket's path, for containers that share a volume. By default
	// it is an abstract socket, which leaves no file and reaches the network namespace.
	Socket string
	// AllowUIDs lists users that may import, besides this process's own.
	AllowUIDs []int
}

// export is one key.
type export struct {
	exporter *Exporter
	key      ipcwire.Key
	encoded  []byte
	source

	// The exporter's mu guards these two.
	revoked bool
	holders map[*holder]struct{}
	ended   chan struct{}
}

// holder is one lease, as the exporter sees it.
type holder struct {
	export *export
	notify func() // tells the importer of a revocation, without blocking
}

var (
	// exporters finds this process's own exporters, by number.
	exporters sync.Map
	// serials numbers exporters, exports, and what they share.
	serials atomic.Uint64
)

// NewExporter starts listening.
func NewExporter(options ExporterOptions) (*Exporter, error) {
	x := &Exporter{
		number: serials.Add(1), socket: options.Socket, users: append(slices.Clone(options.AllowUIDs), os.Geteuid()),
		exports: map[uint64]*export{}, clients: map[*client]struct{}{},
	}
	var err error
	if x.socket == "" {
		x.socket = fmt.Sprintf("@cubind-%x", randomID())
	} else if !strings.HasPrefix(x.socket, "@") {
		x.socket, err = filepath.Abs(x.socket)
	}
	if err = joined(err, asInvalid(ipcwire.CheckSocket(x.socket))); err == nil {
		x.listener, err = ipcsock.Listen(x.socket)
	}
	if err != nil {
		return nil, wrap("start an exporter", nil, 0, err)
	}
	exporters.Store(x.number, x)
	x.serving.Go(x.accept)
	return x, nil
}

// Export makes a key for plain, pool or striped memory, or any slice of it.
// Pools and stripes must have been made shareable. For pool memory it first
// waits, under ctx, until the allocation has happened.
//
// CUDA shares whole allocations and whole pools, so the slice's bounds protect
// against mistakes, not against an importer that means harm.
func (x *Exporter) Export(ctx context.Context, memory Memory) (key Key, err error) {
	r := regionOf(memory)
	err = r.pinned(func() error {
		if err := checkContext(ctx); err != nil {
			return err
		}
		s, err := r.share(ctx)
		if err == nil {
			key, err = x.add(s)
		}
		return err
	})
	return key, r.wrap("export", err)
}

// ExportEvent makes a key for a shareable event, so that another process's streams can wait for it.
func (x *Exporter) ExportEvent(event *Event) (key Key, err error) {
	err = event.with(func() error {
		s, err := event.share()
		if err == nil {
			key, err = x.add(s)
		}
		return err
	})
	return key, event.wrap("export an event", err)
}

// identity returns the number by which keys know r.
func (r *resource) identity() uint64 {
	l := r.ledger()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.id == 0 {
		l.id = serials.Add(1)
	}
	return l.id
}

// add registers an export. The caller has pinned its resource.
func (x *Exporter) add(s source) (Key, error) {
	if x == nil || x.listener == nil {
		return Key{}, invalid("the exporter is nil")
	}
	e := &export{exporter: x, source: s, holders: map[*holder]struct{}{}, ended: make(chan struct{})}
	e.key = ipcwire.Key{Fixed: s.described, Socket: x.socket}
	e.key.Host, e.key.Process, e.key.Token, e.key.UID = hostID(), processID(), randomID(), uint32(os.Geteuid())
	e.key.Exporter, e.key.Serial, e.key.Object = x.number, serials.Add(1), s.resource.identity()
	e.encoded = e.key.Binary()

	x.mu.Lock()
	defer x.mu.Unlock()
	if x.closed {
		return Key{}, because(ErrClosed, "the exporter")
	}
	x.exports[e.key.Serial] = e
	l := s.resource.ledger()
	l.holds.Add(1)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.exports == nil {
		l.exports = map[*export]struct{}{}
	}
	l.exports[e] = struct{}{}
	return Key{unique.Make(e.key)}, nil
}

// find returns the export of a key, or nil. The caller holds mu.
func (x *Exporter) find(key ipcwire.Key) *export {
	if e := x.exports[key.Serial]; e != nil && subtle.ConstantTimeCompare(e.encoded, key.Binary()) == 1 {
		return e
	}
	return nil
}

// lease returns nil for a key that is unknown or revoked.
func (x *Exporter) lease(key ipcwire.Key, notify func()) *holder {
	x.mu.Lock()
	defer x.mu.Unlock()
	e := x.find(key)
	if e == nil || e.revoked {
		return nil
	}
	h := &holder{e, notify}
	e.holders[h] = struct{}{}
	return h
}

func (h *holder) release() error {
	return h.export.update(func(e *export) { delete(e.holders, h) })
}

func (e *export) revoke() error {
	return e.update(func(e *export) {
		if !e.revoked {
			e.revoked = true
			for h := range e.holders {
				h.notify()
			}
		}
	})
}

// update changes the export, and ends it if that leaves it revoked and without leases.
func (e *export) update(change func(*export)) error {
	x := e.exporter
	x.mu.Lock()
	wasOver := e.revoked && len(e.holders) == 0
	change(e)
	over := e.revoked && len(e.holders) == 0
	x.mu.Unlock()
	if wasOver || !over {
		return nil
	}
	l := e.resource.ledger()
	l.mu.Lock()
	delete(l.exports, e)
	l.mu.Unlock()
	err := e.resource.drop()
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.exports, e.key.Serial)
	close(e.ended)
	return err
}

// Revoke makes new imports of a key fail with [ErrRevoked], tells its importers,
// and waits until they have let go or ctx ends. The key is revoked either way, and
// Revoke may be called again to go on waiting. Closing a buffer revokes its keys too.
func (x *Exporter) Revoke(ctx context.Context, key Key) error {
	wire, err := key.open()
	switch {
	case err != nil:
	case x == nil || ctx == nil:
		err = invalid("the exporter or the context is nil")
	case wire.Process != processID() || wire.Exporter != x.number:
		err = because(ErrBadKey, "another exporter made it")
	default:
		x.mu.Lock()
		e := x.find(wire)
		x.mu.Unlock()
		if e != nil {
			err = joined(e.revoke(), await(ctx, e.ended))
		}
	}
	return wrap("revoke a key", nil, 0, err)
}

// Recall asks every importer to drop the mappings that it only caches. Their keys stay valid.
func (x *Exporter) Recall() {
	if x == nil {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	for c := range x.clients {
		if len(c.holders) > 0 {
			c.send(ipcwire.Message{Type: ipcwire.Recall})
		}
	}
}

// Close stops listening and revokes every key. It does not wait for importers:
// their leases stay in force, and are served, until they end.
func (x *Exporter) Close() error {
	_, err := x.stop()
	return wrap("close an exporter", nil, 0, err)
}

// Shutdown is Close, and then waits until every lease has ended or ctx ends. Call
// it before the process exits, since exported memory does not safely outlive that.
func (x *Exporter) Shutdown(ctx context.Context) error {
	exports, err := x.stop()
	if x == nil || ctx == nil {
		return wrap("shut down an exporter", nil, 0, joined(err, invalid("the exporter or the context is nil")))
	}
	for _, e := range exports {
		if waitErr := await(ctx, e.ended); waitErr != nil {
			return wrap("shut down an exporter", nil, 0, joined(err, waitErr))
		}
	}
	x.serving.Wait() // with no lease left, every connection is ending
	x.mu.Lock()
	defer x.mu.Unlock()
	err, x.failure = joined(err, x.failure), nil
	return wrap("shut down an exporter", nil, 0, err)
}

func (x *Exporter) stop() (exports []*export, err error) {
	if x == nil || x.listener == nil {
		return nil, nil
	}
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
	err, x.failure = joined(err, x.failure), nil
	x.mu.Unlock()
	for _, e := range exports {
		err = joined(err, e.revoke())
	}
	return exports, err
}
