//go:build !linux

package ipcsock

import (
	"errors"
	"os"
)

func controlSpace(int) []byte                   { return nil }
func trySend(uintptr, []byte, []*os.File) error { return errors.ErrUnsupported }
func allRead(uintptr) bool                      { return true }
func readable(uintptr) bool                     { return true }

type watch struct{}

func newWatch(uintptr) (*watch, error) { return nil, errors.ErrUnsupported }
func (*watch) quiet() bool             { return false }
func (*watch) close()                  {}

// Receive fails on this system.
func (c *Conn) Receive() ([]byte, []*os.File, error) { return nil, nil, errors.ErrUnsupported }

// Peer fails on this system.
func (c *Conn) Peer() (Peer, error) { return Peer{}, errors.ErrUnsupported }
