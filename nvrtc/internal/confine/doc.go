// Package confine runs C code that was written as a program of its own, so that it cannot
// harm the process. It knows nothing of CUDA.
//
//	thread.go    a thread with a large stack, which Go tells what to call
//	hook.go      C functions that hand their calls to the goroutine which drives that thread
//	imports.go   points a library's imports at hooks, or at nothing
//	crash.go     turns a fatal signal on such a thread into an error
//
// The thread never runs Go code. A callback on a thread that Go did not start would wait
// for package initialisation to end, so a call from an init function would hang.
package confine

import "errors"

// Args holds the first integer arguments of a C call.
type Args [4]uint64

// Reply says how a hooked call goes on: as a call of Func with Args. If Func is 0, it returns Args[0].
type Reply struct {
	Func uintptr
	Args Args
}

// Handler decides a call of a hook. An error stops the thread for good, where it is.
type Handler func(hook Hook, args Args) (Reply, error)

// Hook is a C function whose calls on a confined thread go to that thread's [Handler].
// On any other thread they go to the function that the hook stands for.
type Hook int

// ErrCrashed marks the errors after which the C code must not be called again. Its thread has
// been stopped in the middle of its work, and may hold its locks.
var ErrCrashed = errors.New("crashed")
