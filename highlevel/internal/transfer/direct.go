package transfer

import (
	"context"
	"runtime"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/poll"
)

// directChunk takes the link about a millisecond, which bounds the wait for a cancellation.
const directChunk = 64 << 20

// CopyPinned is [Engine.Copy] for a slice that is pinned already, which the GPU can copy in place.
//
// The caller cannot leave such a copy behind. So each chunk is queued only just after the
// way has proved clear, and whatever is left when it is not goes through the slots.
func (e *Engine) CopyPinned(ctx context.Context, target Target, host []byte, up bool) error {
	defer runtime.KeepAlive(host)
	for target.Size > 0 {
		clear, err := e.wayIsClear(ctx, up)
		if err != nil {
			return err
		}
		if !clear {
			return e.Copy(ctx, target, host, up)
		}
		size := min(target.Size, directChunk)
		if err := e.copyInPlace(Target{target.Ptr, size, target.Mapped}, host, up); err != nil {
			return err
		}
		target.Ptr, target.Size, host = target.Ptr+cudadrv.DevicePtr(size), target.Size-size, host[size:]
	}
	return nil
}

// wayIsClear reports whether a copy would start at once. If so, the caller has won TryQueue.
func (e *Engine) wayIsClear(ctx context.Context, up bool) (bool, error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	r := e.route(up)
	if e.kernel == 0 {
		return ctx.Done() == nil && e.gpu.TryQueue(), nil
	}
	if !r.recent() || r.suspect.Load() {
		var jammed bool
		var err error
		probed := make(chan struct{})
		e.helpers.Go(func() {
			defer close(probed)
			jammed, err = e.jammed(ctx, up)
		})
		if waitErr := poll.Await(ctx, probed); waitErr != nil {
			return false, waitErr
		}
		if jammed || err != nil || r.suspect.Load() {
			return false, err
		}
	}
	return e.gpu.TryQueue(), nil
}

func (e *Engine) copyInPlace(target Target, host []byte, up bool) error {
	r := e.route(up)
	err := e.queueCopy(target, host, up, r.direct)
	e.gpu.EndQueue()
	wait := func() error { return e.gpu.OnStream(func() error { return driver.StreamSynchronize(r.direct) }) }
	if waitErr := wait(); waitErr != nil {
		_ = wait() // the slice must not go back under a copy; the first error is the one to report
		return errs.Join(err, waitErr)
	}
	if target.Size <= minLarge { // a longer copy leaves others time to jam the queues unseen
		r.trust()
	}
	return err
}
