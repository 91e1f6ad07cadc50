package ipcwire

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Type is the type of a message.
type Type uint8

// Acquire, Release and Extend go to the exporter. The others come from it.
const (
	Acquire Type = 1 + iota
	Release
	Granted
	Refused
	Revoked
	Recall
	GrantedEvent
	GrantedGrowable
	Extend
	Stripes
	Resized
)

// Reason says why an Acquire or an Extend was refused.
type Reason uint8

// The reasons.
const (
	UnknownKey Reason = 1 + iota
	WrongUser
	BadMessage
	BadVersion
	TooMany
	DriverFailed
)

// Message is one packet.
type Message struct {
	Type   Type
	Reason Reason // Refused, Stripes
	// Lease is a number that the importer chose. A Refused of lease 0 ends the connection.
	Lease uint64
	Key   Key   // Acquire
	Grant Grant // Granted, GrantedEvent, GrantedGrowable

	// Have is how many stripes an Extend's sender has mapped.
	Have uint32
	// Count is the most stripes that an Extend asks for, and how many a Stripes brings.
	Count uint32
	// Length is a growable buffer's size in bytes, in a Stripes.
	Length uint64
}

// Grant is what an importer needs to map something, besides descriptors.
type Grant struct {
	// Memory is the same for all of a process's keys that can share bytes. Origin is the place of
	// the mapping's first byte in that memory.
	Memory, Origin uint64

	Pool   uint64   // the pool's identity in its process
	Handle [64]byte // the driver's: of plain memory or a pool's pointer
	// Stripes has each stripe's GPU, or zeros for host memory. A growable buffer's stripes take turns over them.
	Stripes    []ID
	StripeSize uint64 // of a growable buffer
	Seat       uint32 // in an event's page
}

const (
	messageMagic = "CBIP"

	// MaxStripes is the most stripes, and so descriptors, in one message.
	MaxStripes = 128
	// MaxMessage is the size limit of a packet.
	MaxMessage = 4096
)

// fields lists the fixed fields of the message's body, in order. It also says whether a list of stripes follows.
func (m *Message) fields() (fields []any, stripes bool) {
	switch g := &m.Grant; m.Type {
	case Granted:
		return []any{&g.Memory, &g.Origin, &g.Pool, g.Handle[:]}, true
	case GrantedEvent:
		return []any{&g.Seat}, false
	case GrantedGrowable:
		return []any{&g.Memory, &g.Origin, &g.StripeSize}, true
	case Extend:
		return []any{&m.Have, &m.Count}, false
	case Stripes:
		return []any{&m.Length, &m.Count}, false
	default:
		return nil, false
	}
}

// Binary encodes the message.
func (m Message) Binary() []byte {
	data := le.AppendUint64(append(header(messageMagic), byte(m.Type), byte(m.Reason)), m.Lease)
	if m.Type == Acquire {
		return append(data, m.Key.Binary()...)
	}
	fields, stripes := m.fields()
	for _, field := range fields {
		data, _ = binary.Append(data, le, field) // each has a fixed size, so this cannot fail
	}
	if stripes {
		data = append(data, byte(len(m.Grant.Stripes)))
		for _, gpu := range m.Grant.Stripes {
			data = append(data, gpu[:]...)
		}
	}
	return data
}

var errShort = errors.New("the message is cut short")

// ParseMessage decodes and checks a packet.
func ParseMessage(data []byte) (Message, error) {
	body, err := afterHeader(data, "message", messageMagic)
	if err != nil {
		return Message{}, err
	}
	if len(body) < 10 {
		return Message{}, errShort
	}
	m := Message{Type: Type(body[0]), Reason: Reason(body[1]), Lease: le.Uint64(body[2:])}
	if m.Type < Acquire || m.Type > Resized {
		return Message{}, fmt.Errorf("the message has the unknown type %d", m.Type)
	}
	if body = body[10:]; m.Type == Acquire {
		m.Key, err = ParseKey(body)
		return m, err
	}
	fields, stripes := m.fields()
	for _, field := range fields {
		n, err := binary.Decode(body, le, field)
		if err != nil {
			return Message{}, errShort
		}
		body = body[n:]
	}
	if stripes {
		if len(body) == 0 || len(body) < 1+len(ID{})*int(body[0]) {
			return Message{}, errShort
		}
		if body[0] > MaxStripes {
			return Message{}, fmt.Errorf("the message has %d stripes, and the limit is %d", body[0], MaxStripes)
		}
		m.Grant.Stripes, body = make([]ID, body[0]), body[1:]
		for i := range m.Grant.Stripes {
			m.Grant.Stripes[i], body = ID(body), body[len(ID{}):]
		}
	}
	if len(body) > 0 {
		return Message{}, fmt.Errorf("the message is oversized by %d bytes", len(body))
	}
	return m, nil
}
