package ipcsock

import (
	"errors"
	"io"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

func controlSpace(files int) []byte {
	if files == 0 {
		return nil
	}
	return make([]byte, unix.CmsgSpace(4*files))
}

// trySend does not block.
func trySend(fd uintptr, data []byte, files []*os.File) error {
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	return unix.Sendmsg(int(fd), data, rights, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

// allRead reports whether the peer has read all that was sent. Where the kernel does not say, it assumes so.
func allRead(fd uintptr) bool {
	n, err := unix.IoctlGetUint32(int(fd), unix.SIOCOUTQ)
	return err != nil || n == 0
}

func readable(fd uintptr) bool {
	// With no time to wait it cannot block, so the scheduler need not hear of it.
	request, noWait := unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}, unix.Timespec{}
	n, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&request)), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
	return n > 0 || errno != 0
}

// watch is an epoll instance that holds one socket. Asking it costs little more than the
// system call itself, and much less than asking the socket.
type watch struct {
	fd   int
	once sync.Once
}

func newWatch(socket uintptr) (*watch, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	w := &watch{fd: fd}
	if err := unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, int(socket), &unix.EpollEvent{Events: unix.EPOLLIN}); err != nil {
		w.close()
		return nil, os.NewSyscallError("epoll_ctl", err)
	}
	return w, nil
}

func (w *watch) quiet() bool {
	var event unix.EpollEvent
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(w.fd), uintptr(unsafe.Pointer(&event)), 1, 0, 0, 0)
	return n == 0 && errno == 0
}

func (w *watch) close() {
	if w != nil {
		w.once.Do(func() { _ = unix.Close(w.fd) }) // nothing can be lost
	}
}

// Receive returns the next packet, or nil if there is none now. The bytes are
// valid until the next call. If the process is out of descriptors, files are missing.
func (c *Conn) Receive() (data []byte, files []*os.File, err error) {
	var n, controlLen int
	var recvErr error
	if err := c.raw.Control(func(fd uintptr) {
		n, controlLen, _, _, recvErr = unix.Recvmsg(int(fd), c.data, c.control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	}); err != nil {
		return nil, nil, err
	}
	if errors.Is(recvErr, unix.EAGAIN) {
		return nil, nil, nil
	} else if recvErr != nil {
		return nil, nil, recvErr
	}
	messages, _ := unix.ParseSocketControlMessage(c.control[:controlLen]) // the kernel wrote it
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i]) // any other kind of message holds none
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "received"))
		}
	}
	if n == 0 {
		CloseFiles(files)
		return nil, nil, io.EOF
	}
	return c.data[:n], files, nil
}

// Peer returns the process at the other end, as it was when it connected or listened.
func (c *Conn) Peer() (Peer, error) {
	var credentials *unix.Ucred
	var err error
	controlErr := c.raw.Control(func(fd uintptr) { credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(controlErr, err); err != nil {
		return Peer{}, err
	}
	return Peer{int(credentials.Pid), int(credentials.Uid)}, nil
}
