package ipcwire

import (
	"bytes"
	"encoding/hex"
	"hash/crc32"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/cubind/cubind/internal/testenv/seeded"
)

func id(b byte) ID { return ID(bytes.Repeat([]byte{b}, 16)) }

func sample(kind Kind) Key {
	return Key{Fixed{kind, id(0x11), id(0x22), id(0x33), id(0x44), 1000, 3, 7, 5, 1 << 20, 256, 4096}, "@cubind-sample", false}
}

var messages = []Message{
	{Type: Acquire, Lease: 1, Key: sample(Plain)},
	{Type: Release, Lease: 2},
	{Type: Granted, Lease: 3, Grant: Grant{Memory: 6, Origin: 4096, Pool: 9, Handle: [64]byte{0: 0xaa, 63: 0xbb}, Stripes: []ID{id(0x33), {}}}},
	{Type: Refused, Reason: WrongUser},
	{Type: Revoked, Lease: 5},
	{Type: Recall},
	{Type: GrantedEvent, Lease: 2, Grant: Grant{Seat: 9}},
	{Type: GrantedGrowable, Lease: 3, Grant: Grant{Memory: 6, Origin: 4096, StripeSize: 2 << 20, Stripes: []ID{id(0x33), {}}}},
	{Type: Extend, Lease: 4, Have: 5, Count: 128},
	{Type: Stripes, Lease: 5, Length: 3 << 20, Count: 2},
	{Type: Stripes, Lease: 6, Reason: DriverFailed},
	{Type: Resized, Lease: 7},
}

func readOnly(k Key) Key {
	k.ReadOnly = true
	return k
}

var keys = []Key{
	sample(Plain), sample(Pool), sample(Striped), sample(Event),
	readOnly(sample(Plain)), readOnly(sample(Pool)), readOnly(sample(Striped)), sample(Growable), readOnly(sample(Growable)),
}

func lines(t *testing.T, path string) []string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.Fields(string(data))
}

// These files were written from docs/ipc-protocol.md by a separate encoder.
func TestTheEncodingIsAsDocumented(t *testing.T) {
	golden := lines(t, "testdata/keys.txt")
	require.Len(t, golden, len(keys))
	for i, text := range golden {
		key, err := ParseText([]byte(text))
		require.NoError(t, err)
		assert.Equal(t, keys[i], key)
		assert.Equal(t, text, key.Text())
	}
	golden = lines(t, "testdata/messages.txt")
	require.Len(t, golden, len(messages))
	for i, m := range messages {
		assert.Equal(t, golden[i], hex.EncodeToString(m.Binary()))
		parsed, err := ParseMessage(m.Binary())
		require.NoError(t, err)
		assert.Equal(t, m, parsed)
	}
}

func relabelled(k Key, version byte) []byte {
	data := k.Binary()
	data[4] = version
	return le.AppendUint32(data[:len(data)-4], crc32.ChecksumIEEE(data[:len(data)-4]))
}

func TestBadKeysAreRefusedByCause(t *testing.T) {
	good := sample(Pool).Binary()
	with := func(change func(*Key)) []byte {
		k := sample(Pool)
		change(&k)
		return k.Binary()
	}
	for cause, data := range map[string][]byte{
		"not a cubind key":    []byte("hello, world"),
		"has version 4":       []byte("CBKY\x04\x00"),
		"cannot be read-only": readOnly(sample(Event)).Binary(),
		"has version 1":       relabelled(sample(Pool), 1),
		"has version 2":       relabelled(readOnly(sample(Pool)), 2),
		"oversized by 1":      append(bytes.Clone(good), 0),
		"checksum":            append(bytes.Clone(good[:len(good)-1]), good[len(good)-1]+1),
		"unknown kind 9":      with(func(k *Key) { k.Kind = 9 }),
		"claims 1048576":      with(func(k *Key) { k.Length = k.Size }),
		"claims 18446744073":  with(func(k *Key) { k.Length = math.MaxUint64 - 100 }),
		"absolute path":       with(func(k *Key) { k.Socket = "relative" }),
	} {
		_, err := ParseKey(data)
		require.ErrorContains(t, err, cause)
	}
	for n := range good {
		_, err := ParseKey(good[:n])
		require.ErrorContains(t, err, "cut short")
	}
	_, err := ParseText(make([]byte, 1<<20))
	require.ErrorContains(t, err, "oversized")
	longest := with(func(k *Key) { k.Socket = "/" + strings.Repeat("x", MaxSocket-1) })
	assert.Len(t, longest, 235)
}

// checkDecoders holds for any input: no panic, and what decodes is canonical.
func checkDecoders(t require.TestingT, data []byte) {
	if key, err := ParseKey(data); err == nil {
		require.Equal(t, data, key.Binary())
	}
	if m, err := ParseMessage(data); err == nil {
		require.Equal(t, data, m.Binary())
	}
	if key, err := ParseText(data); err == nil {
		require.NoError(t, key.check())
	}
}

func corpus() [][]byte {
	all := [][]byte{sample(Striped).Binary(), []byte(sample(Event).Text())}
	all = append(all, keys[8].Binary())
	for _, m := range messages {
		all = append(all, m.Binary())
	}
	return all
}

func TestTheDecodersSurviveMutations(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		data := rapid.SampledFrom(corpus()).Draw(t, "start")
		for range rapid.IntRange(0, 4).Draw(t, "changes") {
			data[rapid.IntRange(0, len(data)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "to")
		}
		checkDecoders(t, data)
		body := data[:len(data)-4]
		checkDecoders(t, le.AppendUint32(body, crc32.ChecksumIEEE(body))) // gets past the checksum
		checkDecoders(t, append(data[:rapid.IntRange(0, len(data)).Draw(t, "keep")], rapid.SliceOf(rapid.Byte()).Draw(t, "tail")...))
	})
}

func FuzzDecoders(f *testing.F) {
	for _, data := range corpus() {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) { checkDecoders(t, data) })
}
