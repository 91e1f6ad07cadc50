package highlevel

import (
	"context"
	"errors"
	"time"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// reclaimLimit is how long an allocation that has run out of memory waits for frees that are still queued.
const reclaimLimit = 5 * time.Second

// allocating runs a call that takes memory. If there is none, it reclaims what has been freed, and tries once more.
func (g *gpu) allocating(ctx context.Context, call func() error) error {
	err := call()
	if !errors.Is(err, cudadrv.ErrOutOfMemory) {
		return err
	}
	found, reclaimErr := g.machine.reclaim(ctx, reclaimLimit)
	if reclaimErr == nil && ctx.Done() == nil { // this can stall, so it is not for a call that may have to leave
		var flushed bool
		flushed, reclaimErr = g.deferred.Flush()
		found = found || flushed
	}
	if reclaimErr != nil || !found {
		return joined(err, reclaimErr)
	}
	return call()
}

// reclaim lets the driver take back the memory that has been freed in stream order, which it
// does only once the free has been waited for. It waits for at most limit, and reports
// whether there was any such memory.
func (m *machine) reclaim(ctx context.Context, limit time.Duration) (found bool, err error) {
	var frees []track.Point
	for _, g := range m.open() {
		frees = append(frees, g.Frees()...)
	}
	if len(frees) == 0 {
		return false, nil
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, p := range frees {
		// Past the limit, a wait still asks once. So a slow stream does not hide the others' frees.
		waitErr := p.Wait(limited)
		if !errors.Is(waitErr, context.DeadlineExceeded) && !errors.Is(waitErr, context.Canceled) && !errors.Is(waitErr, errs.ErrCapturing) {
			err = joined(err, waitErr)
		}
	}
	return true, joined(err, ctx.Err())
}
