//go:build !linux

package sys

import (
	"errors"
	"os"
	"sync/atomic"
	"time"
)

// Nap sleeps.
func Nap(d time.Duration) { time.Sleep(d) }

// NapUnseen sleeps.
func NapUnseen(d time.Duration) { time.Sleep(d) }

// Map fails on this system.
func Map(*os.File, int, bool) ([]byte, func() error, error) { return nil, nil, errors.ErrUnsupported }

// ReopenDirect fails on this system.
func ReopenDirect(*os.File) (*os.File, error) { return nil, errors.ErrUnsupported }

// Own takes over a descriptor.
func Own(fd int32, name string) *os.File { return os.NewFile(uintptr(fd), name) }

// SharedMemory fails on this system.
func SharedMemory(string, int) (*os.File, error) { return nil, errors.ErrUnsupported }

// HasFixedSize is false on this system.
func HasFixedSize(*os.File, int) bool { return false }

// Duplicate fails on this system.
func Duplicate(*os.File) (*os.File, error) { return nil, errors.ErrUnsupported }

// SleepOn only sleeps for a moment on this platform.
func SleepOn(*atomic.Uint32, uint32, time.Duration) { time.Sleep(time.Millisecond) }

// WakeAll has nothing to do on this platform.
func WakeAll(*atomic.Uint32) {}

// FileID is never needed on this system, where Map fails.
func FileID(os.FileInfo) (device, inode uint64) { return 0, 0 }
