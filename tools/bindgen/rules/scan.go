package rules

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cubind/cubind/tools/bindgen/cmodel"
)

// The limits are about a hundred times what the real files need.
const (
	maxFile  = 16 << 20
	maxWords = 4096
)

// scan visits the lines of a file that are neither blank nor comments.
func scan(file string, visit func(line Line, indented bool) error) error {
	if info, err := os.Stat(file); err == nil && (!info.Mode().IsRegular() || info.Size() > maxFile) {
		return fmt.Errorf("%s:1: not a regular file of at most %d bytes", file, maxFile)
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	number := 0
	for text := range strings.Lines(strings.TrimPrefix(string(data), "\ufeff")) {
		number++
		line := Line{cmodel.Pos{File: file, Line: number}, strings.Fields(text)}
		first, _ := utf8.DecodeRuneInString(text)
		switch {
		case strings.Contains(strings.TrimRight(text, "\r\n"), "\r"):
			return line.Errorf("lines must end with LF or CRLF")
		case len(line.Words) == 0 || line.Words[0][0] == '#':
		case !utf8.ValidString(text) || strings.ContainsAny(text, "\x00\ufeff"):
			return line.Errorf("the line is not UTF-8 text")
		case len(line.Words) > maxWords:
			return line.Errorf("more than %d words", maxWords)
		default:
			if err := visit(line, unicode.IsSpace(first)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Words maps a word in capitals to its spelling in Go names.
type Words map[string]string

var wordPattern = regexp.MustCompile(`^(?:([A-Z0-9]+)=)?([A-Z0-9][A-Za-z0-9]*)$`)

// ReadWords parses the word list.
func ReadWords(file string) (Words, error) {
	words := Words{}
	return words, scan(file, func(line Line, _ bool) error {
		for _, word := range line.Words {
			match := wordPattern.FindStringSubmatch(word)
			if match == nil {
				return line.Errorf("%q is neither Spelling nor WORD=Spelling, in letters and digits", word)
			}
			words[strings.ToUpper(cmp.Or(match[1], match[2]))] = match[2]
		}
		return nil
	})
}
