package cudadrv

import (
	"github.com/cubind/cubind"
	"github.com/cubind/cubind/internal/ffi"
)

// HostCallback is a Go function in the form that a graph's host node needs.
// Copy its fields into the node's parameters.
type HostCallback struct {
	Fn       cubind.FuncPtr
	UserData UserData
}

// NewHostCallback lets C call fn any number of times, until Release.
func NewHostCallback(fn HostFn) HostCallback {
	callback := ffi.NewHostFunc(fn)
	return HostCallback{cubind.FuncPtr(callback.Entry), UserData(callback.ID)}
}

// Release lets the function be collected. A node that runs afterwards does nothing.
func (c HostCallback) Release() { ffi.Callback{ID: uint64(c.UserData)}.Release() }

// capturing reports whether work queued on stream goes into a graph.
func capturing(stream Stream) bool {
	status, err := StreamIsCapturing(stream)
	return err == nil && status != StreamCaptureStatusNone
}
