package main

import (
	"fmt"
	"go/token"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

var (
	escapedLetter = regexp.MustCompile(`\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}`)
	// numberSuffix is as in the template argument 256UL.
	numberSuffix = regexp.MustCompile(`\b(\d+)[uUlL]+\b`)
	signWords    = strings.NewReplacer("*", " ptr ", ",-", " minus ", "<-", " minus ", ", -", " minus ")
)

// words splits a C name, which may have a template's arguments, at all that Go allows in no name.
func words(name string) []string {
	name = escapedLetter.ReplaceAllStringFunc(name, func(escape string) string {
		letter, _ := strconv.Unquote(`"` + escape + `"`) // a bad one is dropped
		return letter
	})
	name = signWords.Replace(numberSuffix.ReplaceAllString(name, "$1"))
	return strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// mixedCaps turns add_bias, addBias and ADD_BIAS into AddBias. One word in capitals, such as RGB, stays as it is.
func mixedCaps(name string) string {
	var text strings.Builder
	list := words(name)
	for _, word := range list {
		if len(list) > 1 && name == strings.ToUpper(name) {
			word = strings.ToLower(word)
		}
		letters := []rune(word)
		letters[0] = unicode.ToUpper(letters[0])
		text.WriteString(string(letters))
	}
	return text.String()
}

// exported is mixedCaps, with an X before what would not be an exported name.
func exported(name string) string {
	if name = mixedCaps(name); !token.IsExported(name) {
		return "X" + name
	}
	return name
}

// enumeratorName is mixedCaps that also turns RED into Red.
func enumeratorName(name string) string {
	if name == strings.ToUpper(name) {
		name = strings.ToLower(name)
	}
	return mixedCaps(name)
}

// unexported turns Name into name, and RGB into rgb. It gives "" for what cannot be a name.
func unexported(name string) string {
	if name == strings.ToUpper(name) {
		name = strings.ToLower(name)
	}
	letters := []rune(name)
	if len(letters) == 0 || !unicode.IsLetter(letters[0]) {
		return ""
	}
	letters[0] = unicode.ToLower(letters[0])
	return string(letters)
}

// scope is a set of Go names that must differ.
type scope map[string]bool

func newScope(reserved ...string) scope {
	s := scope{}
	for _, name := range reserved {
		s[name] = true
	}
	return s
}

// claim takes the first of the candidates that is free, or else the first with a number after it.
func (s scope) claim(candidates ...string) string {
	for i := 0; ; i++ {
		name := fmt.Sprint(candidates[0], i-len(candidates)+2)
		if i < len(candidates) {
			name = candidates[i]
		}
		if !s[name] && !token.IsKeyword(name) {
			s[name] = true
			return name
		}
	}
}

// claimAll names several things, each from its own list of ever longer candidates. A thing takes the
// first candidate that no other has in that place, so neither of two overloads gets the plain name.
func (s scope) claimAll(candidates [][]string) []string {
	names := make([]string, len(candidates))
	for level, more := 0, true; more; level++ {
		more = false
		wanted := map[string]int{}
		for i, list := range candidates {
			if names[i] == "" && level < len(list) {
				wanted[list[level]]++
			}
		}
		for i, list := range candidates {
			if names[i] == "" && level < len(list) {
				if more = true; wanted[list[level]] == 1 && !s[list[level]] {
					names[i] = s.claim(list[level])
				}
			}
		}
	}
	for i, list := range candidates {
		if names[i] == "" {
			names[i] = s.claim(list[0])
		}
	}
	return names
}

// inComment makes a user's text safe on one line of a comment.
func inComment(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, text)
}
