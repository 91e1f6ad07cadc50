// Package ipcsock carries packets and file descriptors over a local socket. A
// send never blocks, so a stalled peer holds up nobody.
package ipcsock

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

const network = "unixpacket"

// Conn is one connection. One goroutine may wait, and one at a time may receive.
type Conn struct {
	conn *net.UnixConn
	raw  syscall.RawConn
	fd   uintptr

	data, control []byte

	mu      sync.Mutex
	queue   []packet
	flushed sync.Cond
}

type packet struct {
	data  []byte
	files []*os.File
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
	return c, raw.Control(func(fd uintptr) { c.fd = fd })
}

// Dial connects to a path, or to an abstract name that starts with @. It does not block.
func Dial(address string, limits Limits) (*Conn, error) {
	conn, err := net.DialUnix(network, nil, &net.UnixAddr{Name: address, Net: network})
	if err != nil {
		return nil, err
	}
	return newConn(conn, limits)
}

// Listener accepts connections.
type Listener struct{ listener *net.UnixListener }

// Listen binds an address. It replaces a socket file that nobody listens on. The
// file lets every user connect: check [Conn.PeerUID].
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

// Send delivers a packet in order, and closes the files once it has. If the peer
// has room, the packet is there when Send returns. A broken connection loses it,
// and shows on the receiving side.
func (c *Conn) Send(data []byte, files ...*os.File) {
	p := packet{data, files}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queue) == 0 {
		sent := true
		_ = c.raw.Control(func(fd uintptr) { sent = trySend(fd, p) }) // fails only after Close
		if sent {
			CloseFiles(files)
			return
		}
		go c.flush()
	}
	c.queue = append(c.queue, p)
}

func (c *Conn) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.queue) > 0 {
		p := c.queue[0]
		c.mu.Unlock()
		_ = c.raw.Write(func(fd uintptr) bool { return trySend(fd, p) }) // fails only after Close
		CloseFiles(p.files)
		c.mu.Lock()
		c.queue = c.queue[1:]
	}
	c.flushed.Broadcast()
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
// It must not run beside or after Close.
func (c *Conn) Quiet() bool { return !readable(c.fd) }

// SetDeadline limits Wait. The zero time means no limit.
func (c *Conn) SetDeadline(deadline time.Time) {
	_ = c.conn.SetReadDeadline(deadline) // fails only after Close
}

// Close ends the connection, and drops what the peer had no room for.
func (c *Conn) Close() {
	_ = c.conn.Close() // fails only if it is closed already
}

// CloseFiles closes descriptors that were only passed along.
func CloseFiles(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}
