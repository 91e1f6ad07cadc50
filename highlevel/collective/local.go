package collective

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cubind/cubind/highlevel"
	"github.com/cubind/cubind/highlevel/collective/internal/team"
	"github.com/cubind/cubind/lib/nccl"
)

// Local makes a group of this process's GPUs, and returns a member for each, whose rank is its index. Close each of them.
func Local(ctx context.Context, devices ...*highlevel.Device) ([]*Member, error) {
	members, err := local(ctx, devices)
	if err != nil {
		return nil, fmt.Errorf("make a group of %d GPUs: %w", len(devices), err)
	}
	return members, nil
}

func local(ctx context.Context, devices []*highlevel.Device) (members []*Member, err error) {
	if len(devices) == 0 {
		return nil, invalid("a group needs at least one")
	}
	if err := prepare(ctx, devices...); err != nil {
		return nil, err
	}
	ranks, gpus := make([]int, len(devices)), make([]int, len(devices))
	for rank, dev := range devices {
		ranks[rank], gpus[rank] = rank, dev.Properties().Ordinal
		if slices.ContainsFunc(devices[:rank], func(other *highlevel.Device) bool { return other.Handle() == dev.Handle() }) {
			return nil, invalid("GPU %d comes twice, and NCCL needs a GPU for each rank", dev.Properties().Ordinal)
		}
	}
	id, err := nccl.GetUniqueID()
	if err != nil {
		return nil, err
	}
	ended, cancel := context.WithCancelCause(context.Background())
	group, name := &localGroup{cancel: cancel}, rand.Text()
	for rank, dev := range devices {
		w := &localWatch{localGroup: group, rank: rank}
		w.ended, w.end = context.WithCancelCause(ended)
		m, err := startMember(dev, id, rank, ranks, w, defaultTimeout)
		if err != nil {
			_ = awaitJoined(ctx, members...) // they fail, and release themselves
			return nil, err
		}
		m.local = &localRank{group: name, gpus: gpus, queued: map[matchKey]int{}}
		members = append(members, m)
	}
	return members, awaitJoined(ctx, members...)
}

// localGroup is what the watches of one local group share.
type localGroup struct {
	cancel   context.CancelCauseFunc
	brokenAt atomic.Pointer[time.Time]
}

func (g *localGroup) Break(cause error) {
	g.brokenAt.CompareAndSwap(nil, new(time.Now()))
	g.cancel(cause)
}

// Trusted reports whether no member can have aborted its kernels yet.
func (g *localGroup) Trusted() bool {
	at := g.brokenAt.Load()
	return at == nil || time.Since(*at) < team.NewsTravels
}

// localWatch is a watch for a member whose group is all in this process.
type localWatch struct {
	*localGroup
	rank int
	// ended ends when the group breaks, or with no cause of its own when the member leaves.
	ended context.Context
	end   context.CancelCauseFunc
}

func (w *localWatch) Done() <-chan struct{} { return w.ended.Done() }
func (w *localWatch) AwaitHub()             {}

func (w *localWatch) Err() error {
	if cause := context.Cause(w.ended); cause != context.Canceled { //nolint:errorlint // a cause may wrap that error
		return cause
	}
	return nil
}

// Leave does not wait, so that one goroutine can close the members in turn. NCCL keeps what they share until the last has gone.
func (w *localWatch) Leave() {
	w.end(nil)
	time.AfterFunc(defaultTimeout, func() { w.Break(fmt.Errorf("rank %d has left", w.rank)) })
}
