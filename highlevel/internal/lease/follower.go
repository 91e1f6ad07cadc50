package lease

import (
	"context"
	"os"
	"time"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
)

// Follower is how the importer of a growable buffer talks to its exporter. Calls of Extend and Keep must not overlap.
type Follower struct{ lease *lease }

// Changed returns a channel that is closed when the lease ends, or when the buffer is resized after the next Extend.
func (f Follower) Changed() <-chan struct{} { return f.lease.changed.Next() }

// Extend asks for the stripes after the first have. It returns the buffer's length in bytes,
// and the descriptors of the next few stripes, if the length needs any.
func (f Follower) Extend(ctx context.Context, have int) (length uint64, files []*os.File, err error) {
	l := f.lease
	if err := f.ask(have, ipcwire.MaxStripes); err != nil {
		return 0, nil, err
	}
	limit := time.NewTimer(answerLimit)
	defer limit.Stop()
	select {
	case a := <-l.answer:
		if m := a.message; m.Reason != 0 {
			err = refusal(m.Reason)
		} else if err = CheckFiles(a.files, int(m.Count)); err == nil {
			return m.Length, a.files, nil
		}
		ipcsock.CloseFiles(a.files)
		return 0, nil, err
	case <-l.revoked:
		return 0, nil, l.err
	case <-limit.C:
		return 0, nil, errNoAnswer
	case <-ctx.Done():
		return 0, nil, ctx.Err()
	}
}

// Keep tells the exporter that only the first have stripes are still mapped. It does not wait.
func (f Follower) Keep(have int) {
	_ = f.ask(have, 0) // the next request, or the end of the lease, says the same
}

func (f Follower) ask(have, count int) error {
	l := f.lease
	l.link.importer.mu.Lock()
	defer l.link.importer.mu.Unlock()
	if l.err != nil {
		return l.err
	}
	if err := l.link.checkBacklog(); err != nil {
		return err
	}
	l.dropAnswer()
	l.owed++
	l.link.conn.Send(ipcwire.Message{Type: ipcwire.Extend, Lease: l.number, Have: uint32(have), Count: uint32(count)}.Binary())
	return nil
}

// CheckFiles fails unless the right number of descriptors has arrived.
func CheckFiles(files []*os.File, want int) error {
	if len(files) != want {
		return errs.Because(errs.ErrNoExporter, "%d descriptors arrived, not %d; this process may be out of them", len(files), want)
	}
	return nil
}
