package highlevel

import (
	"sync/atomic"

	"github.com/cubind/cubind/highlevel/internal/track"
)

// resource is a [track.Resource] on a GPU.
type resource struct {
	track.Resource
	gpu *gpu
	id  atomic.Uint64 // its identity in keys, or 0
}

// open makes a resource on a device. It runs build with the context current, and
// undoes the steps that build added if it fails.
func (r *resource) open(dev *Device, build func() error) (err error) {
	if r.gpu, err = dev.retain(); err != nil {
		return err
	}
	r.Steps.Add(r.gpu.release)
	if err := r.gpu.ctx.Do(build); err != nil {
		return r.Steps.Fail(err)
	}
	return nil
}

// onRelease adds a release step that needs the context.
func (r *resource) onRelease(step func() error) {
	r.Steps.Add(func() error { return r.gpu.ctx.CleanUp(step) })
}

// settleRisks is a release step, for what work can fail with.
func (r *resource) settleRisks() error {
	r.SettleRisks(r.gpu.Machine)
	return nil
}
