package libnvm

import (
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/cubind/cubind/highlevel/internal/sys"
)

// registerBytes is the part of the controller's registers that the module maps.
const registerBytes = 0x2000

type node struct{ *os.File }

func openKernel(path string) (kernel, error) {
	file, err := os.OpenFile(path, os.O_RDWR|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || info.Mode()&os.ModeCharDevice == 0 {
		file.Close()
		return nil, &os.PathError{Op: "open", Path: path, Err: syscall.ENODEV}
	}
	return node{file}, nil
}

func (n node) ioctl(request uint32, argument []uint64) error {
	// The kernel reads the argument only during the call.
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, n.Fd(), uintptr(request), uintptr(unsafe.Pointer(&argument[0]))); errno != 0 {
		return os.NewSyscallError("ioctl", errno)
	}
	return nil
}

func (n node) capabilities() (uint64, error) {
	registers, unmap, err := sys.Map(n.File, registerBytes, true)
	if err != nil {
		return 0, err
	}
	// A device register must be read whole, and the mapping is page-aligned.
	register := atomic.LoadUint64((*uint64)(unsafe.Pointer(&registers[0])))
	return register, unmap()
}
