package team

import (
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"strconv"
	"strings"
)

// MaxRanks is the size of the largest group. The meeting and the hub need a socket for each rank.
const MaxRanks = 16384

const (
	idPrefix = "cubind-group"
	version  = 2 // of the id and the messages
	maxID    = 4096
)

// ID says where a meeting is.
type ID struct {
	Address string // host:port
	Size    int
	Secret  string
}

// String returns text of letters, digits, '.', '-' and '_'.
func (id ID) String() string {
	encode := base64.RawURLEncoding.EncodeToString
	text := fmt.Sprintf("%s.%d.%d.%s.%s", idPrefix, version, id.Size, encode([]byte(id.Address)), id.Secret)
	return text + checksum(text)
}

func checksum(text string) string { return fmt.Sprintf(".%08x", crc32.ChecksumIEEE([]byte(text))) }

// ParseID reads what String wrote. It ignores white space, a byte order mark and quotes, which files and shells add.
func ParseID(text string) (ID, error) {
	if len(text) > maxID {
		return ID{}, fmt.Errorf("the id has %d bytes, and none has more than %d", len(text), maxID)
	}
	text = strings.Trim(strings.Join(strings.Fields(text), ""), "\ufeff\"'")
	parts := strings.Split(text, ".")
	if len(parts) < 2 || parts[0] != idPrefix {
		return ID{}, fmt.Errorf("the id does not start with %q: pass the text of Meeting.ID", idPrefix+".")
	}
	if n, err := strconv.Atoi(parts[1]); err == nil && n != version {
		return ID{}, fmt.Errorf("the id has version %d, and this program knows %d: build all ranks with one release of cubind", n, version)
	}
	damaged := errors.New("the id is damaged or cut short")
	if len(parts) != 6 || checksum(strings.Join(parts[:5], ".")) != "."+parts[5] {
		return ID{}, damaged
	}
	size, sizeErr := strconv.Atoi(parts[2])
	address, addressErr := base64.RawURLEncoding.DecodeString(parts[3])
	_, _, splitErr := net.SplitHostPort(string(address))
	if errors.Join(sizeErr, addressErr, splitErr, CheckSize(size)) != nil {
		return ID{}, damaged
	}
	return ID{string(address), size, parts[4]}, nil
}

// CheckSize fails for a number of ranks that no group can have.
func CheckSize(size int) error {
	if size < 1 || size > MaxRanks {
		return fmt.Errorf("a group has from 1 to %d ranks, and not %d", MaxRanks, size)
	}
	return nil
}
