package testenv

import (
	"encoding/binary"
	"strings"
	"unicode/utf16"
)

// AsEditorsSave returns a text, which has only Latin-1 characters, in the forms that files really come in.
func AsEditorsSave(text string) map[string]string {
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	var little, big, latin []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + windows)) {
		little, big = binary.LittleEndian.AppendUint16(little, unit), binary.BigEndian.AppendUint16(big, unit)
	}
	for _, r := range text {
		latin = append(latin, byte(r))
	}
	return map[string]string{
		"CRLF":             windows,
		"CR":               strings.ReplaceAll(text, "\n", "\r"),
		"byte order mark":  "\ufeff" + windows,
		"UTF-16LE":         string(little),
		"UTF-16BE":         string(big),
		"Latin-1":          string(latin),
		"no last newline":  strings.TrimSuffix(text, "\n"),
		"end-of-file mark": windows + "\x1a",
	}
}
