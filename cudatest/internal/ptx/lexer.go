package ptx

import "strings"

type tokenKind uint8

const (
	endToken    tokenKind = iota
	nameToken             // add, %r1, $L__BB0_2
	dotToken              // .param, .u32, .shared::cta
	numberToken           // 12, 0x1f, 0f3F800000, 1.5e-3
	stringToken           // with its quotes
	signToken             // punctuation and operators
)

type token struct {
	kind tokenKind
	text string
	line int
}

// lexer cuts text into tokens, one at a time.
type lexer struct {
	text string
	at   int
	line int
}

var twoSigns = map[string]bool{"<<": true, ">>": true, "<=": true, ">=": true, "==": true, "!=": true, "&&": true, "||": true}

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' || c == '_' || c == '$' }

// byteAt returns 0 past the end of the text.
func (l *lexer) byteAt(i int) byte {
	if i < len(l.text) {
		return l.text[i]
	}
	return 0
}

// skipPast moves past the next end, or to the end of the text.
func (l *lexer) skipPast(end string) {
	skipped, _, _ := strings.Cut(l.text[l.at:], end)
	next := min(l.at+len(skipped)+len(end), len(l.text))
	l.line += strings.Count(l.text[l.at:next], "\n")
	l.at = next
}

// skipBlanks skips white space, comments and the preprocessor's line marks.
func (l *lexer) skipBlanks() {
	for {
		switch c := l.byteAt(l.at); {
		case c == '\n':
			l.line++
			l.at++
		case c == ' ' || '\t' <= c && c <= '\r':
			l.at++
		case c == '#' || c == '/' && l.byteAt(l.at+1) == '/':
			l.skipPast("\n")
		case c == '/' && l.byteAt(l.at+1) == '*':
			l.at += 2
			l.skipPast("*/")
		default:
			return
		}
	}
}

func (l *lexer) skipWord() {
	for isLetter(l.byteAt(l.at)) || isDigit(l.byteAt(l.at)) {
		l.at++
	}
}

func (l *lexer) scan() token {
	l.skipBlanks()
	if l.at == len(l.text) {
		return token{endToken, "", l.line}
	}
	start, first, kind := l.at, l.text[l.at], signToken
	l.at++
	switch second := l.byteAt(l.at); {
	case isLetter(first), first == '%' && (isLetter(second) || isDigit(second)):
		kind = nameToken
		l.skipWord()
	case first == '.':
		kind = dotToken
		for l.skipWord(); strings.HasPrefix(l.text[l.at:], "::"); l.skipWord() {
			l.at += 2
		}
	case isDigit(first):
		kind = numberToken
		l.skipNumber(start)
	case first == '"':
		kind = stringToken
		l.skipString()
	case twoSigns[string([]byte{first, second})]:
		l.at++
	}
	return token{kind, l.text[start:l.at], l.line}
}

func (l *lexer) skipNumber(start int) {
	l.skipWord()
	if l.byteAt(l.at) == '.' && !isLetter(l.byteAt(l.at+1)) {
		l.at++
		l.skipWord()
	}
	hexadecimal := strings.ContainsAny(l.text[start:l.at], "xXfFdD")
	if sign := l.byteAt(l.at); !hexadecimal && l.text[l.at-1]|0x20 == 'e' && (sign == '+' || sign == '-') {
		l.at++
		l.skipWord()
	}
}

func (l *lexer) skipString() {
	for ; l.byteAt(l.at) != '"'; l.at++ {
		if l.byteAt(l.at) == '\\' {
			l.at++
		}
		if l.at >= len(l.text) || l.text[l.at] == '\n' {
			Fail(l.line, "syntax error: a string has no closing quote")
		}
	}
	l.at++
}
