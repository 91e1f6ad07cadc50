package cudart

import (
	"errors"
	"runtime"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
)

// WithDevice runs fn with device current, and keeps the goroutine on its thread
// meanwhile. Calls may nest. A goroutine that fn starts needs its own WithDevice.
//
// Afterwards the thread's earlier device is current again, unless the process
// has never used that GPU: selecting it would take memory there.
func WithDevice(device int32, fn func() error) (err error) {
	if fn == nil {
		return &cubind.ArgumentError{Func: "WithDevice", Param: "fn", Reason: "is nil"}
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before, err := GetDevice()
	if err != nil {
		return err
	}
	if err := SetDevice(device); err != nil {
		return err
	}
	if before != device && !unused(before) {
		defer func() { err = errors.Join(err, SetDevice(before)) }()
	}
	return fn()
}

// unused reports whether the driver is sure that a GPU has no primary context.
func unused(ordinal int32) bool {
	device, err := cudadrv.DeviceGet(ordinal)
	if err != nil {
		return false
	}
	_, active, err := cudadrv.DevicePrimaryCtxGetState(device)
	return err == nil && active == 0
}
