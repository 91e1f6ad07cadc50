package lease

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
)

type linkID struct {
	process  ipcwire.ID
	exporter uint64
	socket   string
}

// link is an importer's connection to one exporter. Closing it would end all of
// its leases, so it stays open, even if broken, until the last is given back.
// The importer's mu guards it.
type link struct {
	importer   *Importer
	id         linkID
	conn       *ipcsock.Conn
	leases     map[uint64]*lease
	lastNumber uint64
	broken     bool
}

// answer is a message and its descriptors.
type answer struct {
	message ipcwire.Message
	files   []*os.File
}

// discard closes descriptors on another goroutine. Closing one of the driver's waits for a lock that
// all processes share, and which one that is starting or ending can hold for tens of milliseconds.
func (im *Importer) discard(files []*os.File) {
	if len(files) > 0 {
		im.background.Go(func() { ipcsock.CloseFiles(files) })
	}
}

// dropAnswer forgets an answer that nobody has taken.
func (l *lease) dropAnswer() {
	select {
	case late := <-l.answer:
		l.link.importer.discard(late.files)
	default:
	}
}

// maxBacklog bounds the requests that pile up for an exporter that has stopped reading.
const maxBacklog = 1 << 16

func (k *link) checkBacklog() error {
	if k.conn.Backlog() >= maxBacklog {
		return errs.Because(errs.ErrNoExporter, "it has not read the last %d requests", maxBacklog)
	}
	return nil
}

func (im *Importer) link(id linkID, uid uint32) (*link, error) {
	if k := im.links[id]; k != nil {
		if k.drain(); !k.broken {
			return k, nil
		}
	}
	conn, err := ipcsock.Dial(id.socket, ipcsock.Limits{Bytes: ipcwire.MaxMessage, Files: ipcwire.MaxStripes})
	if err != nil {
		return nil, errs.Because(errs.ErrNoExporter, "it has ended, or its socket is outside this container: %w", err)
	}
	// Anyone can take an abstract name once its exporter has gone.
	if peer, err := conn.Peer(); err != nil || id.socket[0] == '@' && uint32(peer.UID) != uid {
		conn.Close()
		return nil, errs.Join(errs.Because(errs.ErrNoExporter, "user %d listens at its socket, and user %d made the key", peer.UID, uid), err)
	}
	k := &link{importer: im, id: id, conn: conn, leases: map[uint64]*lease{}}
	im.links[id] = k
	im.background.Go(k.read)
	return k, nil
}

func (k *link) read() {
	for broken := false; !broken; {
		err := k.conn.Wait()
		k.importer.mu.Lock()
		if k.drain(); err != nil {
			k.fail(errs.Because(errs.ErrNoExporter, "%w", err))
		}
		broken = k.broken
		k.importer.mu.Unlock()
	}
}

// maxDrain keeps an exporter that never stops talking from holding the importer's
// lock. A socket holds fewer packets than this.
const maxDrain = 4096

// drain handles the packets that have arrived.
func (k *link) drain() {
	for n := 0; !k.broken && n < maxDrain; n++ {
		data, files, err := k.conn.Receive()
		if data == nil && err == nil {
			return
		}
		var m ipcwire.Message
		if errors.Is(err, io.EOF) {
			err = errors.New("it has ended")
		} else if err == nil {
			m, err = ipcwire.ParseMessage(data)
		}
		if err != nil {
			k.fail(errs.Because(errs.ErrNoExporter, "%w", err))
		} else {
			files = k.handle(m, files)
		}
		k.importer.discard(files)
	}
}

// handle returns the descriptors that it has not passed on.
func (k *link) handle(m ipcwire.Message, files []*os.File) []*os.File {
	im, l := k.importer, k.leases[m.Lease]
	switch {
	case m.Type == ipcwire.Recall:
		for _, l := range k.leases {
			if l.idle {
				im.end(l, errEvicted)
			}
		}
	case m.Type == ipcwire.Refused && m.Lease == 0:
		k.fail(refusal(m.Reason))
	case m.Type == ipcwire.Acquire || m.Type == ipcwire.Release || m.Type == ipcwire.Extend:
		k.fail(errs.Because(errs.ErrNoExporter, "it sent a message that only importers send"))
	case l == nil || l.err != nil: // given up meanwhile
	case m.Type == ipcwire.Refused:
		im.end(l, refusal(m.Reason))
	case m.Type == ipcwire.Revoked:
		im.end(l, errUnknownKey)
	case m.Type == ipcwire.Resized:
		l.changed.Raise()
	case m.Type == ipcwire.Stripes && l.owed != 1: // only the latest request is still waited for
		l.owed = max(l.owed-1, 0)
	default:
		l.owed = 0
		select {
		case l.answer <- answer{m, files}:
			return nil
		default:
		}
	}
	return files
}

func refusal(reason ipcwire.Reason) error {
	switch reason {
	case ipcwire.UnknownKey:
		return errUnknownKey
	case ipcwire.WrongUser:
		return errs.Because(fs.ErrPermission, "the exporter does not allow user %d: see ExporterOptions.AllowUIDs", os.Geteuid())
	case ipcwire.BadVersion:
		return errs.Because(errs.ErrNoExporter, "it does not know this version of the protocol")
	case ipcwire.TooMany:
		return errs.Because(errs.ErrNoExporter, "it is at its limit of connections, of leases, of an event's importers, or of unread descriptors")
	case ipcwire.DriverFailed:
		return errs.Because(errs.ErrNoExporter, "its driver could not share the memory; it may be out of descriptors")
	default:
		return errs.Because(errs.ErrNoExporter, "it did not understand the request")
	}
}

// fail keeps the link and its leases from new imports.
func (k *link) fail(cause error) {
	if k.broken {
		return
	}
	k.broken = true
	delete(k.importer.links, k.id)
	for _, l := range k.leases {
		if l.mapping != nil && l.mapping.opened != nil {
			l.mapping.opened.ExporterEnded()
		}
		k.importer.end(l, cause)
	}
}

func (k *link) giveBack(l *lease) {
	l.dropAnswer()
	if delete(k.leases, l.number); len(k.leases) > 0 {
		k.conn.Send(ipcwire.Message{Type: ipcwire.Release, Lease: l.number}.Binary())
		return
	}
	k.fail(errs.ErrClosed)
	k.importer.background.Go(k.conn.Close) // that closes the descriptors which it has not read: see discard
}
