package lease

import (
	"cmp"
	"errors"
	"net"
	"os"
	"slices"
	"time"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
)

// An exporter's limits.
const (
	maxClients   = 4096
	maxLeases    = 1 << 20 // of one client
	silenceLimit = 10 * time.Second
	// strangerLimit is how long a client that will be refused has to say anything.
	strangerLimit = time.Second
	// maxExtend is the most stripes in one answer. An importer that is stopped may never read them.
	maxExtend = 16
)

// client is one importer's connection. Only its own goroutine changes holders,
// under the exporter's mu.
type client struct {
	exporter *Exporter
	conn     *ipcsock.Conn
	peer     ipcsock.Peer
	holders  map[uint64]*holder
}

func (x *Exporter) accept() {
	for {
		conn, err := x.listener.Accept(ipcsock.Limits{Bytes: ipcwire.MaxMessage})
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // out of descriptors, for now
			time.Sleep(10 * time.Millisecond)
			continue
		}
		c := &client{exporter: x, conn: conn, holders: map[uint64]*holder{}}
		x.mu.Lock()
		if x.closed || len(x.clients) >= maxClients {
			c.refuse(0, ipcwire.TooMany)
			conn.Close()
		} else {
			x.clients[c] = struct{}{}
			x.serving.Go(c.serve)
		}
		x.mu.Unlock()
	}
}

func (c *client) send(m ipcwire.Message) { c.conn.Send(m.Binary()) }

func (c *client) refuse(lease uint64, reason ipcwire.Reason) {
	c.send(ipcwire.Message{Type: ipcwire.Refused, Reason: reason, Lease: lease})
}

func (c *client) serve() {
	defer c.end()
	var err error
	if c.peer, err = c.conn.Peer(); err != nil || !slices.Contains(c.exporter.users, c.peer.UID) {
		// Closing on an unread packet would reset the connection, and lose the reason.
		c.conn.SetDeadline(time.Now().Add(strangerLimit))
		_, _ = c.receive()
		c.refuse(0, ipcwire.WrongUser)
		return
	}
	for c.ready() {
		data, err := c.receive()
		if err != nil {
			return
		}
		switch m, err := ipcwire.ParseMessage(data); {
		case errors.Is(err, ipcwire.ErrVersion):
			c.refuse(0, ipcwire.BadVersion)
		case err == nil && m.Type == ipcwire.Release:
			c.release(m.Lease)
			continue
		case err == nil && m.Type == ipcwire.Acquire && m.Lease != 0 && c.holders[m.Lease] == nil:
			c.acquire(m)
			continue
		case err == nil && m.Type == ipcwire.Extend && c.holders[m.Lease] != nil && c.holders[m.Lease].loan.Stripes != nil:
			c.extend(m)
			continue
		default:
			c.refuse(0, ipcwire.BadMessage)
		}
		if len(c.holders) == 0 { // otherwise the memory may still be mapped, and its leases must last
			return
		}
	}
}

// ready waits until the client has room for earlier answers, and reports whether
// to read on. A client without leases may be silent for only so long.
func (c *client) ready() bool {
	if len(c.holders) > 0 {
		c.conn.SetDeadline(time.Time{})
		c.conn.Flush()
		return true
	}
	c.exporter.mu.Lock()
	closed := c.exporter.closed
	c.exporter.mu.Unlock()
	if closed {
		return false
	}
	c.conn.SetDeadline(time.Now().Add(silenceLimit))
	defer time.AfterFunc(silenceLimit, c.conn.Close).Stop()
	c.conn.Flush()
	return true
}

func (c *client) receive() ([]byte, error) {
	for {
		data, _, err := c.conn.Receive() // the limits admit no descriptors
		if data != nil || err != nil {
			return data, err
		}
		if err := c.conn.Wait(); err != nil {
			return nil, err
		}
	}
}

// awaitReader waits until the importer has read most of the descriptors that it was sent. It comes before any answer that may carry more.
func (c *client) awaitReader() {
	if len(c.holders) == 0 {
		defer time.AfterFunc(silenceLimit, c.conn.Close).Stop()
	}
	c.conn.AwaitReader()
}

// answer sends a message, and returns the reason if its descriptors cannot go.
func (c *client) answer(m ipcwire.Message, files []*os.File) ipcwire.Reason {
	if len(files) == 0 {
		c.send(m)
	} else if c.conn.SendFiles(m.Binary(), files) != nil {
		return ipcwire.TooMany
	}
	return 0
}

func reasonFor(err error) ipcwire.Reason {
	switch {
	case errors.Is(err, errs.ErrRevoked):
		return ipcwire.UnknownKey
	case errors.Is(err, errs.ErrLimit):
		return ipcwire.TooMany
	}
	return ipcwire.DriverFailed
}

func (c *client) acquire(m ipcwire.Message) {
	x, lease := c.exporter, m.Lease
	if len(c.holders) >= maxLeases {
		c.refuse(lease, ipcwire.TooMany)
		return
	}
	c.awaitReader()
	h := x.lease(m.Key, c.peer, func() { c.send(ipcwire.Message{Type: ipcwire.Revoked, Lease: lease}) })
	if h == nil {
		c.refuse(lease, ipcwire.UnknownKey)
		return
	}
	x.mu.Lock()
	c.holders[lease] = h
	x.mu.Unlock()
	h.told.Store(true) // send no Resized before the first Extend
	loan, err := h.export.source.Lend(func() {
		if !h.told.Swap(true) {
			c.send(ipcwire.Message{Type: ipcwire.Resized, Lease: lease})
		}
	})
	var reason ipcwire.Reason
	if err != nil {
		reason = reasonFor(err)
	} else {
		x.mu.Lock()
		h.loan = Loan{End: loan.End, Stripes: loan.Stripes}
		x.mu.Unlock()
		reason = c.answer(ipcwire.Message{Type: loan.Type, Lease: lease, Grant: loan.Grant}, loan.Files)
	}
	if reason != 0 {
		c.release(lease)
		c.refuse(lease, reason)
	}
}

// extend answers a request for a growable buffer's next stripes. A failure leaves the lease as it was.
func (c *client) extend(m ipcwire.Message) {
	h := c.holders[m.Lease]
	c.awaitReader()
	h.told.Store(false)
	length, files, fewer, err := h.loan.Stripes.Extend(int(m.Have), int(min(m.Count, maxExtend)))
	var reason ipcwire.Reason
	if err != nil {
		reason = reasonFor(err)
	} else {
		reason = c.answer(ipcwire.Message{Type: ipcwire.Stripes, Lease: m.Lease, Length: uint64(length), Count: uint32(len(files))}, files)
	}
	if reason != 0 {
		c.send(ipcwire.Message{Type: ipcwire.Stripes, Lease: m.Lease, Reason: reason})
	}
	if fewer && !h.trimQueued.Swap(true) {
		h.trimming.Go(func() {
			c.exporter.free(func() error {
				h.trimQueued.Store(false)
				return h.loan.Stripes.Trim()
			})
		})
	}
}

// release ends a lease. Freeing memory can take long, and this connection's other keys
// must not wait for that, so another goroutine does it.
func (c *client) release(lease uint64) {
	h, x := c.holders[lease], c.exporter
	if h == nil {
		return
	}
	x.mu.Lock()
	delete(c.holders, lease)
	x.mu.Unlock()
	if h.loan.End != nil {
		h.loan.End()
	}
	if h.loan.Stripes != nil {
		x.serving.Go(func() {
			h.trimming.Wait()
			x.free(func() error { return errs.Join(h.loan.Stripes.Trim(), h.release()) })
		})
	} else if h.drop() {
		x.serving.Go(func() { x.free(h.export.end) })
	}
}

// free runs a release that no caller is waiting for, and keeps its error for Close.
func (x *Exporter) free(release func() error) {
	x.releasing <- struct{}{}
	defer func() { <-x.releasing }()
	err := release()
	x.mu.Lock()
	defer x.mu.Unlock()
	x.failure = cmp.Or(x.failure, err)
}

func (c *client) end() {
	c.conn.Close()
	for lease := range c.holders {
		c.release(lease)
	}
	c.exporter.mu.Lock()
	defer c.exporter.mu.Unlock()
	delete(c.exporter.clients, c)
}
