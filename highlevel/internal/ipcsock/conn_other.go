//go:build !linux

package ipcsock

import (
	"errors"
	"os"
)

func controlSpace(int) []byte      { return nil }
func trySend(uintptr, packet) bool { return true }
func readable(uintptr) bool        { return true }

// Receive fails on this system.
func (c *Conn) Receive() ([]byte, []*os.File, error) { return nil, nil, errors.ErrUnsupported }

// PeerUID fails on this system.
func (c *Conn) PeerUID() (uint32, error) { return 0, errors.ErrUnsupported }
