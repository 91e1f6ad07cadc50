package highlevel

import "github.com/cubind/cubind/highlevel/internal/track"

// Resource gives another library's object, such as a handle, a plan or a communicator,
// the lifetime of a buffer: it is not released while work that declared it is queued.
type Resource struct {
	r      resource
	closer track.Closer
}

// NewResource returns a resource that keeps the GPU open. Its Close calls release, once,
// with the GPU's context current. If NewResource fails, it does not call release.
func (d *Device) NewResource(release func() error) (*Resource, error) {
	const op = "create a resource"
	if release == nil {
		return nil, wrap(op, nil, 0, errNilFunction)
	}
	g, err := d.retain()
	if err != nil {
		return nil, wrap(op, nil, 0, err)
	}
	r := &Resource{r: resource{gpu: g}}
	r.r.Steps.Add(g.release)
	r.r.onRelease(release)
	r.r.Steps.Add(r.r.destroyGraphs)
	return r, nil
}

// Use declares that work needs the object.
func (r *Resource) Use() Use {
	return Use{object: &r.r}
}

// Fail says that the object has broken, so that its queued work will end without doing its job. Call it
// before you make the library give up that work. It does not wait, and only the first call counts. It reports whether there was any such work.
//
// New uses then fail with cause, and so do the launches of graphs that use the object. A stream that still
// had such work, or that follows one through events, reports cause from its next Wait. Until then, so does a
// download of anything that the stream writes. The resource still needs its Close.
func (r *Resource) Fail(cause error) (abandoned bool) {
	return cause != nil && r.r.Fail(cause)
}

// Close refuses new uses, waits for the work and the holds that declared the object, and releases it.
// The graphs that use it can never run again, so it first destroys the driver's copies of them: some
// libraries do not release an object while a graph refers to it.
func (r *Resource) Close() error {
	if r == nil || r.r.gpu == nil {
		return nil
	}
	return wrap("close a resource", r.r.gpu, 0, r.closer.Run(func(bool) (bool, error) { return r.r.Close() }))
}

// destroyGraphs runs once r is unused.
func (r *resource) destroyGraphs() (err error) {
	for _, graph := range r.Recordings() {
		err = joined(err, graph.Destroy())
	}
	return err
}

// useObject is [track.Queue.Use] for a [Resource].
func (s *Stream) useObject(r *resource) error {
	if err := s.q.Use(&r.Resource, true); err != nil {
		return r.FailureOr(err)
	}
	return nil
}
