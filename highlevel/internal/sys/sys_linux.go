package sys

import (
	"errors"
	"math"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Nap sleeps the thread. Unlike time.Sleep, it can be much shorter than a millisecond.
func Nap(d time.Duration) {
	spec := syscall.NsecToTimespec(int64(d))
	_ = syscall.Nanosleep(&spec, nil) // waking early is harmless
}

// NapUnseen is Nap without telling Go's scheduler, which cannot use the caller's processor meanwhile.
func NapUnseen(d time.Duration) {
	spec := syscall.NsecToTimespec(int64(d))
	_, _, _ = syscall.RawSyscall(syscall.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&spec)), 0, 0)
}

// Map maps the first size bytes of a file, shared.
func Map(file *os.File, size int, writable bool) (data []byte, unmap func() error, err error) {
	protection := syscall.PROT_READ
	if writable {
		protection |= syscall.PROT_WRITE
	}
	data, err = syscall.Mmap(int(file.Fd()), 0, size, protection, syscall.MAP_SHARED)
	return data, func() error { return syscall.Munmap(data) }, os.NewSyscallError("mmap", err)
}

// ReopenDirect opens the same file again, for reads that bypass the page cache.
func ReopenDirect(file *os.File) (*os.File, error) {
	return os.OpenFile("/proc/self/fd/"+strconv.Itoa(int(file.Fd())), os.O_RDONLY|syscall.O_DIRECT, 0)
}

// Own takes over a descriptor that the driver made, and keeps it from child processes.
func Own(fd int32, name string) *os.File {
	syscall.CloseOnExec(int(fd))
	return os.NewFile(uintptr(fd), name)
}

const fixedSize = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW

// SharedMemory makes a file of zeros that has no name in any folder. Nobody can change its
// size, so no process that is given it can make another's mapping fault.
func SharedMemory(name string, size int) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), name)
	if err = file.Truncate(int64(size)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, fixedSize|unix.F_SEAL_SEAL)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// HasFixedSize reports whether a file has a size, and always will.
func HasFixedSize(file *os.File, size int) bool {
	seals, sealErr := unix.FcntlInt(file.Fd(), unix.F_GET_SEALS, 0)
	info, err := file.Stat()
	return err == nil && sealErr == nil && seals&fixedSize == fixedSize && info.Size() == int64(size)
}

// Duplicate returns a second descriptor of a file.
func Duplicate(file *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	return os.NewFile(uintptr(fd), file.Name()), nil
}

// The operations of futex(2), for a word that only this process has.
const futexWait, futexWake = 128, 129

// SleepOn holds the calling thread while a word has some value, for at most a limit. It can also return early.
func SleepOn(word *atomic.Uint32, value uint32, limit time.Duration) {
	timeout := unix.NsecToTimespec(int64(max(limit, 0)))
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWait, uintptr(value), uintptr(unsafe.Pointer(&timeout)), 0, 0)
}

// WakeAll wakes the threads that are in [SleepOn] for a word.
func WakeAll(word *atomic.Uint32) {
	_, _, _ = unix.Syscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWake, math.MaxInt32)
}

// FileID returns two numbers that are the same for every path to a file.
func FileID(info os.FileInfo) (device, inode uint64) {
	stat := info.Sys().(*syscall.Stat_t)
	return stat.Dev, stat.Ino
}
