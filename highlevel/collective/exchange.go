package collective

import (
	"sync/atomic"
	"time"

	"github.com/cubind/cubind/highlevel"
	"github.com/cubind/cubind/highlevel/collective/internal/team"
)

// exchange is one member's ops in one call. It implements [highlevel.Exchange].
type exchange struct {
	m           *Member
	collectives uint64
	sends       []int // the peers
	receives    []int
}

func (m *Member) exchangeOf(ops []Op) *exchange {
	e := &exchange{m: m}
	for i := 0; i < len(ops) && m.counts != nil; i++ {
		switch op := &ops[i]; op.kind {
		case send:
			e.sends = append(e.sends, op.peer)
		case recv:
			e.receives = append(e.receives, op.peer)
		default:
			e.collectives++
		}
	}
	return e
}

func (e *exchange) Trusted() bool { return e.m.watch.Trusted() }

func (e *exchange) Break(cause error) time.Duration {
	e.m.fail(cause)
	if e.m.Size() == 1 {
		return 0
	}
	return team.NewsTravels
}

// opCounts is how many ops one rank of a local group has queued. The nth of a kind meets its peer's nth.
type opCounts struct {
	gpu            int
	collectives    atomic.Uint64
	sent, received []atomic.Uint64 // by peer
}

func newOpCounts(devices []*highlevel.Device) []opCounts {
	counts := make([]opCounts, len(devices))
	for rank, dev := range devices {
		c := &counts[rank]
		c.gpu, c.sent, c.received = dev.Properties().Ordinal, make([]atomic.Uint64, len(devices)), make([]atomic.Uint64, len(devices))
	}
	return counts
}

// Queued counts the ops. The ranks of other processes need no count, since no stream there can wait for one here.
func (e *exchange) Queued() (missing func() []int) {
	all, rank := e.m.counts, e.m.rank
	if len(all) < 2 {
		return nil
	}
	type match struct {
		gpu   int
		count *atomic.Uint64
		least uint64
	}
	var matches []match
	own := &all[rank]
	if e.collectives > 0 {
		n := own.collectives.Add(e.collectives)
		for peer := range all {
			matches = append(matches, match{all[peer].gpu, &all[peer].collectives, n})
		}
	}
	for _, peer := range e.sends {
		matches = append(matches, match{all[peer].gpu, &all[peer].received[rank], own.sent[peer].Add(1)})
	}
	for _, peer := range e.receives {
		matches = append(matches, match{all[peer].gpu, &all[peer].sent[rank], own.received[peer].Add(1)})
	}
	return func() (gpus []int) {
		for _, m := range matches {
			if m.count.Load() < m.least {
				gpus = append(gpus, m.gpu)
			}
		}
		return gpus
	}
}
