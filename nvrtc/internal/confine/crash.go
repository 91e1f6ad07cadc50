//go:build linux && (amd64 || arm64)

package confine

import (
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// fatalSignals are those that faulty code brings on its own thread. While a confined thread runs,
// the handler of each is a hook that stands for the one before it, which is nearly always Go's.
var fatalSignals = [...]unix.Signal{unix.SIGSEGV, unix.SIGBUS, unix.SIGILL, unix.SIGFPE, unix.SIGTRAP, unix.SIGABRT}

func signalHook(i int) Hook { return Hook(Hooks + i) }

// signalError describes the signal that a hook handles. It is nil for a caller's hook.
func signalError(hook Hook) error {
	if int(hook) < Hooks {
		return nil
	}
	return fmt.Errorf("%s", unix.SignalName(fatalSignals[int(hook)-Hooks]))
}

// action is the kernel's struct sigaction. Going round the C library keeps all but the handler as it is.
type action struct{ handler, flags, restorer, mask uintptr }

func sigaction(signal unix.Signal, set *action) (before action) {
	// It fails only for a bad signal or address.
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(&before)), 8, 0, 0)
	return before
}

// crashWatch knows the threads that are running, and whether any has crashed.
type crashWatch struct {
	mu      sync.Mutex
	running map[*thread]bool
	err     error
}

var crashes = crashWatch{running: map[*thread]bool{}}

func (w *crashWatch) first() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

func (w *crashWatch) watch(t *thread) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return w.err
	}
	w.running[t] = true
	const ignored = 1 // SIG_IGN; SIG_DFL is 0. Neither is a function that a hook could stand for.
	for i, signal := range fatalSignals {
		hook, now := signalHook(i), sigaction(signal, nil)
		// A handler other than the one that was first found may call this hook in turn, so it is left alone.
		if now.handler > ignored && (hook.Target() == 0 || hook.Target() == now.handler) {
			now.handler, _ = hook.For(now.handler) // a thread has started, so this cannot fail
			sigaction(signal, &now)
		}
	}
	return nil
}

// unwatch puts the handlers back after the last thread. After a crash they stay, since
// the threads that were given up may still fault, and t is one of those.
func (w *crashWatch) unwatch(t *thread) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return w.err
	}
	delete(w.running, t)
	for i, signal := range fatalSignals {
		if hook, now := signalHook(i), sigaction(signal, nil); len(w.running) == 0 && now.handler == hookPCs[hook] {
			now.handler = hook.Target()
			sigaction(signal, &now)
		}
	}
	return nil
}

// stopAll records a crash, and returns the first. It wakes the goroutines of the other
// threads, which may be waiting for a lock that will never be let go.
func (w *crashWatch) stopAll(err error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		w.err = err
		for t := range w.running {
			post(&t.toGo)
		}
	}
	return w.err
}
