// Package ipcsock carries packets and file descriptors over a local socket. A plain
// send never blocks, so a stalled peer holds up only the goroutine that serves it.
package ipcsock

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/cubind/cubind/highlevel/internal/sys"
)

const network = "unixpacket"

// Conn is one connection. One goroutine may wait, one at a time may receive, and one may send files.
type Conn struct {
	conn  *net.UnixConn
	raw   syscall.RawConn
	watch *watch // for Quiet; only a connection from Dial has one

	data, control []byte

	// unread is how many descriptors have been sent since the peer was last seen to have read everything.
	unread int

	mu      sync.Mutex
	queue   [][]byte
	flushed sync.Cond
}

// Limits bounds what one packet may bring.
type Limits struct{ Bytes, Files int }

func newConn(conn *net.UnixConn, limits Limits) (*Conn, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	// The byte beyond the limit shows an oversized packet to its decoder.
	c := &Conn{conn: conn, raw: raw, data: make([]byte, limits.Bytes+1), control: controlSpace(limits.Files)}
	c.flushed.L = &c.mu
	return c, nil
}

// Dial connects to a path, or to an abstract name that starts with @. It does not block.
func Dial(address string, limits Limits) (*Conn, error) {
	conn, err := net.DialUnix(network, nil, &net.UnixAddr{Name: address, Net: network})
	if err != nil {
		return nil, err
	}
	c, err := newConn(conn, limits)
	if err != nil {
		return nil, err
	}
	if controlErr := c.raw.Control(func(fd uintptr) { c.watch, err = newWatch(fd) }); controlErr != nil || err != nil {
		return nil, errors.Join(controlErr, err, conn.Close())
	}
	return c, nil
}

// Listener accepts connections.
type Listener struct{ listener *net.UnixListener }

// Listen binds an address. It replaces a socket file that nobody listens on. The
// file lets every user connect: check [Conn.Peer].
func Listen(address string) (*Listener, error) {
	name := &net.UnixAddr{Name: address, Net: network}
	listener, err := net.ListenUnix(network, name)
	if errors.Is(err, syscall.EADDRINUSE) && abandoned(address) && os.Remove(address) == nil {
		listener, err = net.ListenUnix(network, name)
	}
	if err != nil {
		return nil, err
	}
	if address[0] != '@' {
		if err := os.Chmod(address, 0o666); err != nil {
			return nil, errors.Join(err, listener.Close())
		}
	}
	return &Listener{listener}, nil
}

func abandoned(path string) bool {
	if info, err := os.Lstat(path); err != nil || path[0] == '@' || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := Dial(path, Limits{})
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// Accept waits for a connection. After Close it returns net.ErrClosed.
func (l *Listener) Accept(limits Limits) (*Conn, error) {
	conn, err := l.listener.AcceptUnix()
	if err != nil {
		return nil, err
	}
	return newConn(conn, limits)
}

// Close stops listening, and removes the socket's file.
func (l *Listener) Close() error { return l.listener.Close() }

// Send delivers a packet in order. If the peer has room, the packet is there when Send
// returns. A broken connection loses it, and shows on the receiving side.
func (c *Conn) Send(data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queue) == 0 {
		var err error
		_ = c.raw.Control(func(fd uintptr) { err = trySend(fd, data, nil) }) // fails only after Close
		if !passing(err) {
			return
		}
		go c.flush()
	}
	c.queue = append(c.queue, data)
}

// Remind is Send for a packet that need not arrive twice in a row. So reminders do not pile up for a peer that has stopped.
func (c *Conn) Remind(data []byte) {
	c.mu.Lock()
	queued := len(c.queue) > 1 && bytes.Equal(c.queue[len(c.queue)-1], data) // the first may be on its way
	c.mu.Unlock()
	if !queued {
		c.Send(data)
	}
}

// passing reports whether a send failed for lack of room, in the socket or in the kernel.
func passing(err error) bool {
	return errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.ENOBUFS) || errors.Is(err, syscall.ENOMEM)
}

// write waits for room in the socket, and sends.
func (c *Conn) write(data []byte, files []*os.File) (err error) {
	closed := c.raw.Write(func(fd uintptr) bool {
		err = trySend(fd, data, files)
		return !errors.Is(err, syscall.EAGAIN)
	})
	return cmp.Or(closed, err)
}

func (c *Conn) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.queue) > 0 {
		data := c.queue[0]
		c.mu.Unlock()
		for passing(c.write(data, nil)) {
			time.Sleep(maxPause)
		}
		c.mu.Lock()
		c.queue = c.queue[1:]
	}
	c.flushed.Broadcast()
}

// Backlog returns how many packets the peer has had no room for.
func (c *Conn) Backlog() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.queue)
}

// Linux counts the descriptors that a user has sent and nobody has read, over all sockets, and
// refuses more than the sender may have open. So one peer that has stopped reading must not get many.
const (
	maxUnread = 8
	// crowdedLimit is how long a send waits for other peers to read theirs.
	crowdedLimit = time.Second
	maxPause     = 10 * time.Millisecond
)

// AwaitReader returns once the peer has few descriptors left to read, or the connection has ended.
func (c *Conn) AwaitReader() {
	for pause := 20 * time.Microsecond; c.unread >= maxUnread; pause = min(pause+pause/4, maxPause) {
		read := true
		_ = c.raw.Control(func(fd uintptr) { read = allRead(fd) }) // fails only after Close
		switch {
		case read:
			c.unread = 0
		case pause < time.Millisecond:
			sys.Nap(pause)
		default:
			time.Sleep(pause)
		}
	}
}

// SendFiles delivers a packet with descriptors, which it closes. It blocks while the peer has no
// room, and may be overtaken by a Send. If it fails, nothing was sent, and the connection is unharmed.
func (c *Conn) SendFiles(data []byte, files []*os.File) error {
	defer CloseFiles(files)
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		err := c.write(data, files)
		if err == nil {
			c.unread += len(files)
		}
		if !passing(err) && !errors.Is(err, syscall.ETOOMANYREFS) || time.Since(began) > crowdedLimit {
			return err
		}
	}
}

// Flush waits until the peer has room for all that was sent, or the connection ends.
func (c *Conn) Flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.queue) > 0 {
		c.flushed.Wait()
	}
}

// Wait returns when Receive has something to say, or fails after Close or the deadline.
func (c *Conn) Wait() error { return c.raw.Read(readable) }

// Quiet reports, at the cost of one system call, that Receive has nothing to say.
// It is for a connection from Dial, and must not run beside or after Close.
func (c *Conn) Quiet() bool { return c.watch.quiet() }

// SetDeadline limits Wait. The zero time means no limit.
func (c *Conn) SetDeadline(deadline time.Time) {
	_ = c.conn.SetReadDeadline(deadline) // fails only after Close
}

// Close ends the connection, and drops what the peer had no room for.
func (c *Conn) Close() {
	_ = c.conn.Close() // fails only if it is closed already
	c.watch.close()
}

// Peer is the process at the other end of a connection.
type Peer struct {
	PID int // 0 if it is outside this process's namespace
	UID int // the effective user
}

// CloseFiles closes descriptors that were only passed along.
func CloseFiles(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}
