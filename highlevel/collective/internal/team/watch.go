package team

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// NewsTravels is how long a member waits between the hub's passing on a failure, and aborting its kernels. An
// aborted kernel can pass wrong data on, so every rank should know by then that its unfinished work is worthless.
// It is two beats, so a rank that is running always has an echo which is newer than this: see [Watch.Trusted].
const NewsTravels = 2 * beatPeriod

// Watch is a group that has formed. It ends when any rank breaks it or dies, or when all have left.
type Watch struct {
	// Members has each rank's number at the meeting. Its index is the rank in this group.
	Members []int
	Rank    int
	Payload []byte

	links   []*link // the hub has one for each other rank, and they have one to the hub
	timeout time.Duration
	done    chan struct{}

	mu      sync.Mutex
	err     error
	endedAt time.Duration // 0 until done is closed
	leaving int           // the hub counts the ranks that have said so
}

func (t *Team) watch(formed message, links []*link) *Watch {
	t.members = formed.Members
	t.door.keepOnly(t.members)
	w := &Watch{
		Members: t.members, Rank: slices.Index(t.members, t.rank), Payload: formed.Payload,
		links: links, timeout: t.door.timeout, done: make(chan struct{}),
	}
	for i, l := range links {
		l.watch.Store(w)
		if w.Rank == 0 {
			go w.listen(l, i+1)
		} else {
			go w.listen(l, 0)
		}
	}
	return w
}

func (w *Watch) listen(l *link, rank int) {
	for m := range l.inbox {
		switch {
		case m.Kind == kindLeaving && w.Rank == 0:
			w.countLeaver()
		case m.Kind == kindLeaving:
			w.end(nil)
		default:
			w.Break(errors.New(m.Text))
		}
	}
	w.Break(fmt.Errorf("rank %d is lost: %w", rank, l.err))
}

// Done is closed when the group has ended.
func (w *Watch) Done() <-chan struct{} { return w.done }

// Err returns why the group broke, or nil.
func (w *Watch) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

// Trusted reports whether it is certain that no rank has aborted its kernels yet. It is not for a
// process that has been stopped, until it has heard from the group again: the others may have given it up.
//
// A rank aborts no sooner than NewsTravels after the hub has learnt of a failure, or has been silent for the timeout.
// So an echo from the hub vouches for NewsTravels from when its beat was sent, and echoes to the hub for the timeout.
func (w *Watch) Trusted() bool {
	w.mu.Lock()
	err, endedAt := w.err, w.endedAt
	w.mu.Unlock()
	at, limit := now(), NewsTravels
	if endedAt != 0 && (err == nil || at-endedAt >= NewsTravels) {
		return err == nil
	}
	if w.Rank == 0 {
		limit = w.timeout
	}
	return !slices.ContainsFunc(w.links, func(l *link) bool { return at-time.Duration(l.echoed.Load()) >= limit })
}

// Break ends the group for every rank, unless it has ended.
func (w *Watch) Break(cause error) { w.end(cause) }

// AwaitHub follows the end of the group. It returns when the hub has passed the news on, or is lost too.
func (w *Watch) AwaitHub() {
	if w.Rank > 0 {
		<-w.links[0].done
	}
}

func (w *Watch) end(cause error) {
	w.mu.Lock()
	select {
	case <-w.done:
		w.mu.Unlock()
		return
	default:
	}
	w.err, w.endedAt = cause, now()
	close(w.done)
	w.mu.Unlock()

	last := message{Kind: kindLeaving}
	if cause != nil {
		last = message{Kind: kindBroken, Text: cause.Error()}
	}
	for _, l := range w.links {
		l.finish(last)
	}
}

func (w *Watch) countLeaver() {
	w.mu.Lock()
	w.leaving++
	all := w.leaving == len(w.Members)
	w.mu.Unlock()
	if all {
		w.end(nil)
	}
}

// Leave says that this rank's work is over, and waits until the group has ended. If the others
// take longer than the timeout, it breaks the group. Call it once.
func (w *Watch) Leave() {
	if w.Rank == 0 {
		w.countLeaver()
	} else {
		w.links[0].send(message{Kind: kindLeaving})
	}
	select {
	case <-w.done:
	case <-time.After(w.timeout):
		w.Break(fmt.Errorf("rank %d has left", w.Rank))
	}
	if w.Rank > 0 || w.Err() != nil {
		return
	}
	// The hub's process may exit next. A rank that had not yet read of the end would take that for a death.
	patience, cancel := context.WithTimeout(context.Background(), NewsTravels)
	defer cancel()
	for _, l := range w.links {
		select {
		case <-l.done:
		case <-patience.Done():
		}
	}
}
