package lease

import (
	"errors"
	"net"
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
)

// client is one importer's connection. Only its own goroutine changes holders,
// under the exporter's mu.
type client struct {
	exporter *Exporter
	conn     *ipcsock.Conn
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
		c := &client{x, conn, map[uint64]*holder{}}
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
	if uid, err := c.conn.PeerUID(); err != nil || !slices.Contains(c.exporter.users, int(uid)) {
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
			c.acquire(m.Lease, m.Key)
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

func (c *client) acquire(lease uint64, key ipcwire.Key) {
	if len(c.holders) >= maxLeases {
		c.refuse(lease, ipcwire.TooMany)
		return
	}
	x := c.exporter
	h := x.lease(key, func() { c.send(ipcwire.Message{Type: ipcwire.Revoked, Lease: lease}) })
	if h == nil {
		c.refuse(lease, ipcwire.UnknownKey)
		return
	}
	x.mu.Lock()
	c.holders[lease] = h
	x.mu.Unlock()
	files, err := h.export.source.Files()
	if err != nil {
		c.release(lease)
		reason := ipcwire.DriverFailed
		if errors.Is(err, errs.ErrRevoked) {
			reason = ipcwire.UnknownKey
		}
		c.refuse(lease, reason)
		return
	}
	c.conn.Send(ipcwire.Message{Type: ipcwire.Granted, Lease: lease, Grant: h.export.grant}.Binary(), files...)
}

func (c *client) release(lease uint64) {
	h, x := c.holders[lease], c.exporter
	if h == nil {
		return
	}
	x.mu.Lock()
	delete(c.holders, lease)
	x.mu.Unlock()
	if !h.drop() {
		return
	}
	// Freeing the memory can take long, and this connection's other keys must not wait for it.
	x.serving.Go(func() {
		x.releasing <- struct{}{}
		defer func() { <-x.releasing }()
		err := h.export.end()
		x.mu.Lock()
		defer x.mu.Unlock()
		if x.failure == nil {
			x.failure = err
		}
	})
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
