package sys

import (
	"os"
	"strconv"
	"syscall"
	"time"
	"unsafe"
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
