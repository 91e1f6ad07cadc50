package transfer

import (
	"context"
	"runtime"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/poll"
)

// CopyPinned is [Engine.Copy] for a slice that is pinned already, which the GPU can copy in
// place. Such a copy cannot be left behind, so it is only for a caller whose context cannot end.
func (e *Engine) CopyPinned(ctx context.Context, target Target, host []byte, up bool) error {
	defer runtime.KeepAlive(host)
	r := e.route(up)
	if e.needsQueue(target.Size, up) {
		if jammed, err := e.jammed(ctx, up); err != nil {
			return err
		} else if jammed {
			return e.Copy(ctx, target, host, up)
		}
	}
	err := e.queueCopy(target, host, up, r.direct)
	if waitErr := e.awaitDirect(ctx, r); waitErr != nil {
		// The slice must not go back under a copy. The first error is the one to report.
		_ = e.gpu.OnStream(func() error { return driver.StreamSynchronize(r.direct) })
		return errs.Join(err, waitErr)
	}
	r.trust()
	return err
}

// awaitDirect waits for the copies on a route's direct stream.
func (e *Engine) awaitDirect(ctx context.Context, r *route) error {
	r.directMu.Lock()
	defer r.directMu.Unlock()
	if err := e.gpu.OnStream(func() error { return cudadrv.EventRecord(r.directDone, r.direct) }); err != nil {
		return err
	}
	return poll.Until(ctx, func() (bool, error) { return e.gpu.EventDone(r.directDone) })
}
