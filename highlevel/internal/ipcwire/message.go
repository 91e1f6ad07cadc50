package ipcwire

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Type is the type of a message.
type Type uint8

// The first two go to the exporter, the others come from it.
const (
	Acquire Type = 1 + iota
	Release
	Granted
	Refused
	Revoked
	Recall
)

// Reason says why an Acquire was refused.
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
	Reason Reason // Refused
	// Lease is a number that the importer chose. A Refused of lease 0 ends the connection.
	Lease uint64
	Key   Key   // Acquire
	Grant Grant // Granted
}

// Grant is what an importer needs to map something, besides descriptors.
type Grant struct {
	Pool   uint64   // the pool's identity in its process
	Handle [64]byte // the driver's: of plain memory, a pool's pointer or an event
	// Stripes has each stripe's GPU, or zeros for host memory.
	Stripes []ID
}

const (
	messageMagic   = "CBIP"
	messageVersion = 1

	// MaxStripes is the most stripes, and so descriptors, in one message.
	MaxStripes = 128
	// MaxMessage is the size limit of a packet.
	MaxMessage = 4096

	grantSize = 8 + 64 + 1
)

// Binary encodes the message.
func (m Message) Binary() []byte {
	data := le.AppendUint64(append(header(messageMagic, messageVersion), byte(m.Type), byte(m.Reason)), m.Lease)
	switch m.Type {
	case Acquire:
		data = append(data, m.Key.Binary()...)
	case Granted:
		data = append(append(le.AppendUint64(data, m.Grant.Pool), m.Grant.Handle[:]...), byte(len(m.Grant.Stripes)))
		for _, gpu := range m.Grant.Stripes {
			data = append(data, gpu[:]...)
		}
	default:
	}
	return data
}

var errShort = errors.New("the message is cut short")

// ParseMessage decodes and checks a packet.
func ParseMessage(data []byte) (Message, error) {
	body, err := afterHeader(data, "message", messageMagic, messageVersion)
	if err != nil {
		return Message{}, err
	}
	if len(body) < 10 {
		return Message{}, errShort
	}
	m := Message{Type: Type(body[0]), Reason: Reason(body[1]), Lease: le.Uint64(body[2:])}
	switch body = body[10:]; m.Type {
	case Acquire:
		m.Key, err = ParseKey(body)
		return m, err
	case Granted:
		if len(body) < grantSize || len(body) < grantSize+len(ID{})*int(body[grantSize-1]) {
			return Message{}, errShort
		}
		m.Grant = Grant{Pool: le.Uint64(body), Handle: [64]byte(body[8:]), Stripes: make([]ID, body[grantSize-1])}
		n, err := binary.Decode(body[grantSize:], le, m.Grant.Stripes)
		if err != nil || len(m.Grant.Stripes) > MaxStripes {
			return Message{}, fmt.Errorf("the message has %d stripes, and the limit is %d", len(m.Grant.Stripes), MaxStripes)
		}
		body = body[grantSize+n:]
	case Release, Refused, Revoked, Recall:
	default:
		return Message{}, fmt.Errorf("the message has the unknown type %d", m.Type)
	}
	if len(body) > 0 {
		return Message{}, fmt.Errorf("the message is oversized by %d bytes", len(body))
	}
	return m, nil
}
