// Package mangle knows the common part of how C++ spells names in compiled code: namespaces,
// classes and the arguments of templates. It does not read a function's parameters.
package mangle

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Parts returns a symbol's namespaces or classes, and last its own name, each with its template's arguments.
// It leaves out the namespaces that have no name in the source. An argument that repeats an earlier
// type is "_". A C name, or one that it cannot read, is its own only part.
func Parts(symbol string) []string {
	rest, mangled := strings.CutPrefix(symbol, "_Z")
	if !mangled {
		return []string{symbol}
	}
	r := reader{rest: rest}
	parts := slices.DeleteFunc(r.name(), func(part string) bool {
		return strings.HasPrefix(part, "_GLOBAL__N_") || strings.HasPrefix(part, "_INTERNAL_")
	})
	if len(parts) == 0 {
		return []string{symbol}
	}
	return parts
}

// Last returns a symbol's own name.
func Last(symbol string) string {
	parts := Parts(symbol)
	return parts[len(parts)-1]
}

// Plain returns a symbol's name as the source has it, such as "ops::scale", without its own template's arguments.
func Plain(symbol string) string {
	parts := Parts(symbol)
	parts[len(parts)-1], _, _ = strings.Cut(parts[len(parts)-1], "<")
	return strings.Join(parts, "::")
}

// Variable returns the symbol of a variable such as "stats::count". Outside any namespace, that is its name.
func Variable(name string) string {
	if name = strings.TrimPrefix(name, "::"); !strings.Contains(name, "::") {
		return name
	}
	symbol := "_ZN"
	for part := range strings.SplitSeq(name, "::") {
		symbol += fmt.Sprint(len(part), part)
	}
	return symbol + "E"
}

// maxDepth bounds the recursion, since a symbol can come from a damaged file.
const maxDepth = 64

// reader takes a symbol apart from the left. At anything that it does not know, it drops the rest.
type reader struct {
	rest  string
	depth int
}

func (r *reader) accept(prefix string) (found bool) {
	r.rest, found = strings.CutPrefix(r.rest, prefix)
	return found
}

// more reports whether a list goes on, and takes the E that ends it if not.
func (r *reader) more() bool { return r.rest != "" && !r.accept("E") }

func (r *reader) digits() string {
	digits := r.rest[:len(r.rest)-len(strings.TrimLeft(r.rest, "0123456789"))]
	r.rest = r.rest[len(digits):]
	return digits
}

// name reads one name, or N, several and E.
func (r *reader) name() (parts []string) {
	for nested := r.accept("N"); nested && r.more() || !nested && len(parts) == 0; {
		r.accept("L") // it is static
		part := "_"
		if r.accept("S") {
			_, r.rest, _ = strings.Cut(r.rest, "_")
		} else if length, err := strconv.Atoi(r.digits()); err == nil && length <= len(r.rest) {
			part, r.rest = r.rest[:length], r.rest[length:]
		} else {
			r.rest = ""
			break
		}
		if r.accept("I") {
			part += "<" + r.arguments() + ">"
		}
		parts = append(parts, part)
	}
	return parts
}

func (r *reader) arguments() string {
	var list []string
	for r.more() {
		list = append(list, r.argument())
	}
	return strings.Join(list, ",")
}

var builtIn = map[byte]string{
	'v': "void", 'b': "bool", 'c': "char", 'a': "signed char", 'h': "unsigned char", 's': "short", 't': "unsigned short",
	'i': "int", 'j': "unsigned", 'l': "long", 'm': "unsigned long", 'x': "long long", 'y': "unsigned long long",
	'f': "float", 'd': "double", 'w': "wchar_t",
}

// argument reads a type, a value or a pack of them.
func (r *reader) argument() string {
	r.depth++
	defer func() { r.depth-- }()
	switch {
	case r.rest == "" || r.depth > maxDepth:
		r.rest = ""
		return ""
	case r.accept("P"):
		return r.argument() + "*"
	case r.accept("K"):
		return r.argument() + " const"
	case r.accept("J"):
		return r.arguments()
	case r.accept("L"):
		isBool := r.argument() == "bool"
		var value string
		if value, r.rest, _ = strings.Cut(r.rest, "E"); isBool {
			return strconv.FormatBool(value != "0")
		}
		return strings.Replace(value, "n", "-", 1)
	case builtIn[r.rest[0]] != "":
		name := builtIn[r.rest[0]]
		r.rest = r.rest[1:]
		return name
	}
	return strings.Join(r.name(), "::")
}
