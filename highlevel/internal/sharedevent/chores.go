package sharedevent

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/highlevel/internal/poll"
)

// A chore is something that the CPU must write for another process, or for a mirror, once some
// condition holds. It reports whether it is done, and does not block.
type chore struct {
	try    func() (done bool)
	signal *Signal
}

// chores holds those of the whole process, the oldest first. One goroutine polls them while there are any.
var chores struct {
	any atomic.Bool

	mu      sync.Mutex
	list    []chore
	restart func() // not nil while the goroutine runs
}

func (s *Signal) later(try func() (done bool)) {
	chores.mu.Lock()
	defer chores.mu.Unlock()
	if try() {
		return
	}
	s.chores.Add(1)
	chores.list = append(chores.list, chore{try, s})
	chores.any.Store(true)
	if chores.restart != nil {
		chores.restart() // a wait that has lasted long asks only now and then
		return
	}
	chores.restart = func() {}
	go runChores()
}

func runChores() {
	for {
		chores.mu.Lock()
		if len(chores.list) == 0 {
			chores.restart = nil
			chores.mu.Unlock()
			return
		}
		ctx, cancel := context.WithCancel(context.Background())
		chores.restart = cancel
		chores.mu.Unlock()
		_ = poll.Until(ctx, func() (bool, error) { return Flush(), nil }) // only a restart fails it
		cancel()
	}
}

// Flush does the chores that can be done now, and reports whether none is left. A wait calls
// it before it returns, since the process may exit next.
func Flush() (none bool) {
	if !chores.any.Load() {
		return true
	}
	chores.mu.Lock()
	defer chores.mu.Unlock()
	chores.list = slices.DeleteFunc(chores.list, func(c chore) bool {
		done := c.try()
		if done {
			c.signal.chores.Done()
		}
		return done
	})
	chores.any.Store(len(chores.list) > 0)
	return len(chores.list) == 0
}
