// Package source supplies the compiler with text: it undoes what editors do to files,
// finds the toolkit's headers, and stands in for the C headers that NVRTC lacks.
package source

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"unicode/utf16"
)

const (
	// MaxBytes bounds one source or header.
	MaxBytes = 256 << 20
	// MaxNesting bounds open brackets. Each takes the compiler about 3 KiB of its stack.
	MaxNesting = 100_000
)

// Clean returns text as NVRTC reads it rightly: in UTF-8 if it was UTF-16, with no byte order mark and
// no DOS end-of-file mark, and with \n ending each line. NVRTC takes a file of lines that end
// in \r for one line, which a comment then swallows.
func Clean(text string) (string, error) {
	if len(text) > MaxBytes {
		return "", fmt.Errorf("has more than %d MiB", MaxBytes>>20)
	}
	switch {
	case strings.HasPrefix(text, "\xff\xfe"):
		text = fromUTF16(text, binary.LittleEndian)
	case strings.HasPrefix(text, "\xfe\xff"):
		text = fromUTF16(text, binary.BigEndian)
	}
	text = strings.TrimRight(strings.TrimPrefix(text, "\ufeff"), "\x1a")
	text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
	text = strings.ReplaceAll(text, "\n\ufeff", "\n") // where files were joined
	if i := strings.IndexByte(text, 0); i >= 0 {
		return "", fmt.Errorf("has a NUL at byte %d, so it is not text, or is UTF-16 with no byte order mark", i)
	}
	return text, checkNesting(text)
}

func fromUTF16(text string, order binary.ByteOrder) string {
	data, units := []byte(text), make([]uint16, len(text)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}

// checkNesting counts brackets in comments and strings too, which the limit leaves room for.
func checkNesting(text string) error {
	if len(text) <= MaxNesting {
		return nil
	}
	depth := 0
	for i := range len(text) {
		switch text[i] {
		case '(', '[', '{':
			if depth++; depth > MaxNesting {
				return fmt.Errorf("has brackets more than %d deep at line %d", MaxNesting, 1+strings.Count(text[:i], "\n"))
			}
		case ')', ']', '}':
			depth = max(depth-1, 0)
		}
	}
	return nil
}

// Read returns a header as it is stored. What is not a regular file counts as missing, since
// a pipe would block the compiler for ever.
func Read(path string) (text string, found bool, err error) {
	if name, ok := strings.CutPrefix(path, StandardDir+"/"); ok {
		return standardHeader, standardNames[name], nil
	}
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || err == nil && !info.Mode().IsRegular() {
		return "", false, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return "", false, err
	}
	defer file.Close()
	var content strings.Builder
	if info != nil {
		content.Grow(int(min(info.Size(), MaxBytes)))
	}
	_, err = io.Copy(&content, io.LimitReader(file, MaxBytes+1))
	return content.String(), true, err
}
