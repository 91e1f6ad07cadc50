package highlevel

import (
	"fmt"
	"log/slog"
	"unique"

	"github.com/cubind/cubind/highlevel/internal/ipcwire"
)

// Key lets another process on this host import memory or an event. It is a short,
// comparable value that goes through any channel as bytes or text.
//
// A key holds a secret token, which its marshalled forms contain but which
// printing and logging leave out.
type Key struct {
	// Behind a pointer, the token stays hidden even where fmt cannot call a method.
	wire unique.Handle[ipcwire.Key]
}

func (k Key) open() (ipcwire.Key, error) {
	if k == (Key{}) {
		return ipcwire.Key{}, because(ErrBadKey, "it is the zero value")
	}
	return k.wire.Value(), nil
}

// ParseKey reads the text form of a key. White space around it is ignored.
func ParseKey(text string) (Key, error) {
	var k Key
	err := k.UnmarshalText([]byte(text))
	return k, err
}

// Size returns the number of bytes that the key shares. For a growable buffer it is the capacity.
func (k Key) Size() int {
	wire, _ := k.open() // the zero key shares none
	return int(wire.Length)
}

// ReadOnly reports whether the key's importers may only read.
func (k Key) ReadOnly() bool {
	wire, _ := k.open() // the zero key is not
	return wire.ReadOnly
}

// GPU returns the GPU that holds what the key shares, for [OpenUUID]. For striped
// memory it is the first.
func (k Key) GPU() UUID {
	wire, _ := k.open() // the zero key has the zero UUID
	return UUID(wire.GPU)
}

// String describes the key, without its token. It cannot be parsed.
func (k Key) String() string {
	wire, err := k.open()
	if err != nil {
		return "Key(none)"
	}
	kind := [...]string{ipcwire.Plain: "plain", ipcwire.Pool: "pool", ipcwire.Striped: "striped", ipcwire.Event: "event", ipcwire.Growable: "growable"}[wire.Kind]
	if wire.ReadOnly {
		kind += ", read-only"
	}
	return fmt.Sprintf("Key(%s, %d bytes on %v, at %q)", kind, wire.Length, UUID(wire.GPU), wire.Socket)
}

// Format prints [Key.String], whatever the verb.
func (k Key) Format(state fmt.State, _ rune) { fmt.Fprint(state, k.String()) }

// LogValue keeps the token out of log/slog, which would otherwise marshal the key.
func (k Key) LogValue() slog.Value { return slog.StringValue(k.String()) }

// MarshalBinary returns the key's bytes, at most 235.
func (k Key) MarshalBinary() ([]byte, error) {
	wire, err := k.open()
	if err != nil {
		return nil, wrap("marshal a key", nil, 0, err)
	}
	return wire.Binary(), nil
}

// MarshalText returns the key as one word that needs no quoting.
func (k Key) MarshalText() ([]byte, error) {
	wire, err := k.open()
	if err != nil {
		return nil, wrap("marshal a key", nil, 0, err)
	}
	return []byte(wire.Text()), nil
}

// UnmarshalBinary reads what MarshalBinary returned.
func (k *Key) UnmarshalBinary(data []byte) error { return k.set(ipcwire.ParseKey(data)) }

// UnmarshalText reads what MarshalText returned. White space around it is ignored.
func (k *Key) UnmarshalText(text []byte) error { return k.set(ipcwire.ParseText(text)) }

func (k *Key) set(wire ipcwire.Key, err error) error {
	if err != nil {
		return wrap("read a key", nil, 0, because(ErrBadKey, "%w", err))
	}
	k.wire = unique.Make(wire)
	return nil
}
