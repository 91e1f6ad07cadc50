package transfer

import (
	"context"
	"runtime"

	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/errs"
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
	wait := func() error { return e.gpu.OnStream(func() error { return driver.StreamSynchronize(r.direct) }) }
	if waitErr := wait(); waitErr != nil {
		_ = wait() // the slice must not go back under a copy; the first error is the one to report
		return errs.Join(err, waitErr)
	}
	r.trust()
	return err
}
