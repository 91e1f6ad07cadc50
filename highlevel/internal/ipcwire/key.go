// Package ipcwire encodes IPC keys and the messages of their socket. docs/ipc-protocol.md
// specifies both. It is pure: it touches no socket and no GPU.
package ipcwire

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
)

// Kind is what a key shares.
type Kind uint8

// The kinds.
const (
	Plain Kind = 1 + iota
	Pool
	Striped
	Event
	Growable
)

// readOnlyBit is set in the byte that holds the kind.
const readOnlyBit = 0x80

// Version is the one version of keys and of messages that this code writes and reads.
const Version = 3

// ID is a random or unique identity.
type ID [16]byte

// Key names something that a process has exported.
type Key struct {
	Fixed
	Socket   string
	ReadOnly bool
}

// Fixed is the part of a key that has a fixed size, in the order of its encoding.
type Fixed struct {
	Kind     Kind
	Host     ID // of the running kernel
	Process  ID
	GPU      ID
	Token    ID
	UID      uint32
	Exporter uint64 // in its process
	Serial   uint64 // of the export, in its process
	Object   uint64 // the allocation or event, in its process; never reused
	// Size is the allocation's; Offset and Length are the view's, in bytes.
	Size, Offset, Length uint64
}

const (
	keyMagic   = "CBKY"
	textPrefix = "cubind:"

	// MaxSocket is the longest address that a Unix socket can have.
	MaxSocket = 107
	// MaxSize is the largest allocation.
	MaxSize = 1 << 48
	// maxText leaves room for later versions, and for white space.
	maxText = 4096

	fixedSize = 1 + 4*16 + 4 + 6*8
)

var le = binary.LittleEndian

// ErrVersion is a key or message of a version that this code does not know.
var ErrVersion = errors.New("unknown version")

func header(magic string) []byte {
	return le.AppendUint16(append(make([]byte, 0, 256), magic...), Version)
}

// afterHeader checks the magic and version, which every version starts with.
func afterHeader(data []byte, what, magic string) (body []byte, err error) {
	n := len(magic)
	if !strings.HasPrefix(magic, string(data[:min(n, len(data))])) {
		return nil, fmt.Errorf("it is not a cubind %s", what)
	}
	if len(data) < n+2 {
		return nil, fmt.Errorf("the %s is cut short", what)
	}
	if version := le.Uint16(data[n:]); version != Version {
		return nil, fmt.Errorf("%w: the %s has version %d, and this program reads only version %d: build both sides with the same cubind",
			ErrVersion, what, version, Version)
	}
	return data[n+2:], nil
}

// Binary encodes the key.
func (k Key) Binary() []byte {
	fixed := k.Fixed
	if k.ReadOnly {
		fixed.Kind |= readOnlyBit
	}
	data, _ := binary.Append(header(keyMagic), le, &fixed) // it has a fixed size, so this cannot fail
	data = append(append(data, byte(len(k.Socket))), k.Socket...)
	return le.AppendUint32(data, crc32.ChecksumIEEE(data))
}

// ParseKey decodes and checks a key.
func ParseKey(data []byte) (Key, error) {
	body, err := afterHeader(data, "key", keyMagic)
	if err != nil {
		return Key{}, err
	}
	if len(body) <= fixedSize || len(body) < fixedSize+1+int(body[fixedSize])+4 {
		return Key{}, errors.New("the key is cut short")
	}
	socket, rest := body[fixedSize+1:][:body[fixedSize]], body[fixedSize+1+int(body[fixedSize]):]
	if len(rest) > 4 {
		return Key{}, fmt.Errorf("the key is oversized by %d bytes", len(rest)-4)
	}
	if le.Uint32(rest) != crc32.ChecksumIEEE(data[:len(data)-4]) {
		return Key{}, errors.New("the key is damaged: its checksum is wrong")
	}
	k := Key{Socket: string(socket)}
	if _, err := binary.Decode(body, le, &k.Fixed); err != nil {
		return Key{}, err
	}
	k.Kind, k.ReadOnly = k.Kind&^readOnlyBit, k.Kind&readOnlyBit != 0
	if err := k.check(); err != nil {
		return Key{}, err
	}
	return k, nil
}

func (k Key) check() error {
	switch {
	case k.Kind < Plain || k.Kind > Growable:
		return fmt.Errorf("the key has the unknown kind %d", k.Kind)
	case k.Kind == Event && k.ReadOnly:
		return errors.New("the key is of an event, which cannot be read-only")
	case k.Size > MaxSize || k.Offset > k.Size || k.Length > k.Size-k.Offset:
		return fmt.Errorf("the key claims %d bytes at offset %d of an allocation of %d", k.Length, k.Offset, k.Size)
	}
	return CheckSocket(k.Socket)
}

// CheckSocket refuses an address that cannot stand in a key.
func CheckSocket(socket string) error {
	if len(socket) < 2 || len(socket) > MaxSocket || socket[0] != '/' && socket[0] != '@' || strings.Contains(socket, "\x00") {
		return fmt.Errorf("the socket %.200q is not an absolute path or an @name of at most %d bytes", socket, MaxSocket)
	}
	return nil
}

// Text encodes the key in characters that are safe in URLs, JSON and shells.
func (k Key) Text() string { return textPrefix + base64.RawURLEncoding.EncodeToString(k.Binary()) }

// ParseText decodes and checks the text form. It ignores white space around it.
func ParseText(text []byte) (Key, error) {
	if len(text) > maxText {
		return Key{}, fmt.Errorf("the key is oversized: it has %d characters, and the limit is %d", len(text), maxText)
	}
	encoded, ok := strings.CutPrefix(strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff")), textPrefix)
	if !ok {
		return Key{}, fmt.Errorf("it is not a cubind key: it does not start with %q", textPrefix)
	}
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil {
		return Key{}, fmt.Errorf("the key is cut short or damaged: %w", err)
	}
	return ParseKey(data)
}
