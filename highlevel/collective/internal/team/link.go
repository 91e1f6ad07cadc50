package team

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	beatPeriod = 200 * time.Millisecond
	// A door takes only short messages. One that it sends can list every rank.
	maxInbound, maxOutbound = 64 << 10, 16 << 20
	maxText                 = 2000
)

// message is one line of JSON.
type message struct {
	Kind kind `json:"kind"`

	// A connection starts with a join or a probe, which has these.
	Version int    `json:"version,omitempty"`
	Secret  string `json:"secret,omitempty"`
	Rank    int    `json:"rank,omitempty"`
	Size    int    `json:"size,omitempty"`
	// StartAfter asks a meeting to go on without the missing ranks after so many nanoseconds.
	StartAfter time.Duration `json:"startAfter,omitempty"`

	Doors   []contact `json:"doors,omitempty"`
	Members []int     `json:"members,omitempty"`
	Payload []byte    `json:"payload,omitempty"`
	Text    string    `json:"text,omitempty"`
	// Sent is when a beat was sent, by its sender's clock. An echo repeats it.
	Sent time.Duration `json:"sent,omitempty"`
}

type kind string

const (
	kindJoin     kind = "join"     // count me in; at a meeting, Doors has my own
	kindProbe    kind = "probe"    // show that you are alive
	kindBeat     kind = "beat"     // I am alive; from a door, Text says whom it is waiting for
	kindEcho     kind = "echo"     // I have had your beat, and know of no failure
	kindRefused  kind = "refused"  // Text says why
	kindStranger kind = "stranger" // refused, since this door is another group's
	kindRoster   kind = "roster"   // Doors has every rank's, and an empty one for a rank that has not come
	kindFormed   kind = "formed"   // Members are the new group, and Payload is for them
	kindBroken   kind = "broken"   // Text says why
	kindLeaving  kind = "leaving"  // my work is over; from the hub, everyone's is
)

// contact is how to reach a rank's door.
type contact struct {
	Address string `json:"address"`
	Secret  string `json:"secret"`
}

// link is a connection that notices when its peer has gone, or has been silent for too long.
type link struct {
	conn    net.Conn
	timeout time.Duration
	// inbox has the messages other than beats. It is closed after done.
	inbox chan message
	done  chan struct{}
	err   error // why it ended; set before done is closed

	lastBeat atomic.Value  // its text
	alive    chan struct{} // closed at the first beat
	sending  sync.Mutex
	echoed   atomic.Int64          // the Sent of the latest beat that the peer has echoed
	watch    atomic.Pointer[Watch] // once the link is a group's
}

func newLink(conn net.Conn, timeout time.Duration, limit int) *link {
	l := &link{conn: conn, timeout: timeout, inbox: make(chan message, 4), done: make(chan struct{}), alive: make(chan struct{})}
	l.echoed.Store(int64(now() - timeout)) // so it vouches for nothing yet
	go func() {
		l.err = l.read(limit)
		l.close()
		close(l.done)
		close(l.inbox)
	}()
	return l
}

func dial(ctx context.Context, address string, timeout time.Duration) (*link, error) {
	conn, err := connect(ctx, address, timeout)
	if err != nil {
		return nil, err
	}
	return newLink(conn, timeout, maxOutbound), nil
}

// connect fails with ctx's own error if ctx ends. A dialer that saw ctx's deadline could
// fail a moment before ctx does, and that would look like a rank's death.
func connect(ctx context.Context, address string, timeout time.Duration) (net.Conn, error) {
	dialing, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	conn, err := new(net.Dialer).DialContext(dialing, "tcp", address)
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("connecting to %s: %w", address, ctx.Err())
	}
	return conn, err
}

var errProtocol = errors.New("it does not speak cubind's protocol")

func (l *link) read(limit int) error {
	lines := bufio.NewScanner(l.conn)
	lines.Buffer(nil, limit)
	for l.conn.SetReadDeadline(time.Now().Add(l.timeout)) == nil && lines.Scan() {
		var m message
		if json.Unmarshal(lines.Bytes(), &m) != nil {
			return errProtocol
		}
		if m.Kind == kindBeat {
			if l.lastBeat.Swap(m.Text) == nil {
				close(l.alive)
			}
			l.echo(m.Sent)
			continue
		}
		if m.Kind == kindEcho {
			l.echoed.Store(int64(m.Sent))
			continue
		}
		select {
		case l.inbox <- m:
		default: // no rank sends so many
			return errProtocol
		}
	}
	if errors.Is(lines.Err(), os.ErrDeadlineExceeded) {
		return fmt.Errorf("it has been silent for %v", l.timeout)
	}
	return errors.New("its connection has closed")
}

// send reports nothing, because a broken connection also ends the reading.
func (l *link) send(m message) {
	m.Text = m.Text[:min(len(m.Text), maxText)]
	l.sending.Lock()
	defer l.sending.Unlock()
	_ = l.conn.SetWriteDeadline(time.Now().Add(l.timeout))
	_ = json.NewEncoder(l.conn).Encode(m)
}

// beat sends beats until the link ends.
func (l *link) beat(text func() string) {
	for ticks := time.Tick(beatPeriod); ; {
		l.send(message{Kind: kindBeat, Text: text(), Sent: now()})
		select {
		case <-ticks:
		case <-l.done:
			return
		}
	}
}

var processStart = time.Now()

func now() time.Duration { return time.Since(processStart) }

// echo answers a beat. A hub answers only for a group that it trusts itself.
func (l *link) echo(sent time.Duration) {
	if w := l.watch.Load(); w == nil || w.Err() == nil && (w.Rank > 0 || w.Trusted()) {
		l.send(message{Kind: kindEcho, Sent: sent})
	}
}

// finish sends a last message. The peer closes the link when it has read that, since a close from here could lose it.
func (l *link) finish(m message) {
	l.send(m)
	_ = l.conn.(*net.TCPConn).CloseWrite()
	timer := time.AfterFunc(l.timeout, l.close)
	go func() {
		<-l.done
		timer.Stop()
	}()
}

func (l *link) close() { _ = l.conn.Close() }

// RefusedError is a door's answer that trying again will not change.
type RefusedError struct {
	Reason   string
	stranger bool
}

func (e *RefusedError) Error() string { return e.Reason }

// ask sends the first message of a link that was dialled, and waits for the reply. It closes the link if it fails.
func (l *link) ask(ctx context.Context, first message, want kind) (reply message, err error) {
	first.Version = version
	l.send(first)
	go l.beat(func() string { return "" })
	select {
	case reply, open := <-l.inbox:
		switch {
		case !open:
			err = whileWaiting(l.err, l.lastBeat.Load())
		case reply.Kind == want:
			return reply, nil
		case reply.Kind == kindRefused || reply.Kind == kindStranger:
			err = &RefusedError{reply.Text, reply.Kind == kindStranger}
		default:
			err = errProtocol
		}
	case <-ctx.Done():
		err = whileWaiting(ctx.Err(), l.lastBeat.Load())
	}
	l.close()
	return message{}, err
}

// waitingError is a failure while a door was known to be waiting for some ranks.
type waitingError struct {
	cause   error
	missing string
}

func (e *waitingError) Error() string { return e.cause.Error() + ": " + e.missing }
func (e *waitingError) Unwrap() error { return e.cause }

// whileWaiting adds the text of a door's beat to an error, if there is any.
func whileWaiting(err error, beat any) error {
	if missing, _ := beat.(string); missing != "" {
		return &waitingError{err, missing}
	}
	return err
}
