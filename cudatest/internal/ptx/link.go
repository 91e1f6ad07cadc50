package ptx

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Unit is a module that is to be linked with others.
type Unit struct {
	module       *Module
	declarations []declared
	linkage      map[string]string // of each name that it defines: ".visible", ".weak", ".common" or ""
}

// declared is the text of one thing outside any function.
type declared struct {
	text    string
	defines []string
}

// ParseUnit reads a module for [Link].
func ParseUnit(text string) (u *Unit, err error) {
	defer Catch(&err)
	p := newParser(text)
	u = &Unit{module: p.module, linkage: map[string]string{}}
	position := func() int { return p.at - len(p.ahead.text) }
	for p.preamble(); p.ahead.kind != endToken; {
		start, first, linkage := position(), p.ahead.text, ""
		if p.accept(".visible") || p.accept(".weak") || p.accept(".common") {
			linkage = first
		}
		p.defined = nil
		p.declaration()
		for _, name := range p.defined {
			u.linkage[name] = linkage
		}
		if first != ".section" && first != ".address_size" {
			u.declarations = append(u.declarations, declared{text[start:position()], p.defined})
		}
	}
	return u, nil
}

// Clashes fails if u and one of the others both define a name, and neither gives way.
func (u *Unit) Clashes(others []*Unit) error {
	for _, name := range slices.Sorted(maps.Keys(u.linkage)) {
		for _, other := range others {
			if u.linkage[name] == ".visible" && other.linkage[name] == ".visible" {
				return fmt.Errorf("Multiple definition of '%s'", name) //nolint:staticcheck // it is a line of the linker's log
			}
		}
	}
	return nil
}

// Link returns the text of one module that holds all the units. supplied tells of the functions that none need define.
func Link(units []*Unit, target int, supplied func(name string) bool) (string, error) {
	owners := map[string]*Unit{} // of each name that units share, the one whose definition counts
	for _, u := range units {
		for name, linkage := range u.linkage {
			if linkage == ".visible" || linkage != "" && owners[name] == nil {
				owners[name] = u
			}
		}
	}
	var text strings.Builder
	version, files, private := 10, 0, map[string]bool{}
	for i, u := range units {
		for _, name := range u.needs() {
			if owners[name] == nil && !supplied(name) {
				return "", fmt.Errorf("Undefined reference to '%s'", name) //nolint:staticcheck // it is a line of the linker's log
			}
		}
		renamed := map[string]string{}
		for name, linkage := range u.linkage {
			if linkage == "" && (private[name] || owners[name] != nil) {
				renamed[name] = fmt.Sprint(name, "$", i)
			}
			private[name] = private[name] || linkage == ""
		}
		for _, d := range u.declarations {
			if len(d.defines) == 0 || u.linkage[d.defines[0]] == "" || owners[d.defines[0]] == u {
				rewrite(&text, d.text, renamed, files)
			}
		}
		version = max(version, u.module.Version)
		files += slices.Max(append(slices.Collect(maps.Keys(u.module.Files)), 0))
	}
	return fmt.Sprintf(".version %d.%d\n.target sm_%d\n%s", version/10, version%10, target, text.String()), nil
}

// needs lists what the unit declares and does not define. Shared memory of that kind is the dynamic one.
func (u *Unit) needs() (names []string) {
	for _, f := range u.module.Functions {
		if f.Scopes == nil && u.module.byName[f.Name] == f {
			names = append(names, f.Name)
		}
	}
	for _, v := range u.module.Scope.Variables {
		if v.External && v.Space != Shared {
			names = append(names, v.Name)
		}
	}
	return names
}

// rewrite copies text with some names changed, and firstFile added to the number of each source file.
func rewrite(to *strings.Builder, text string, renamed map[string]string, firstFile int) {
	l, copied, before := lexer{text: text}, 0, ""
	for t := l.scan(); t.kind != endToken; before, t = t.text, l.scan() {
		replacement := renamed[t.text]
		if before == ".file" || before == ".loc" || before == "inlined_at" {
			number, _ := strconv.Atoi(t.text) // the parser has read it as one
			replacement = strconv.Itoa(firstFile + number)
		}
		if replacement != "" {
			to.WriteString(text[copied:l.at-len(t.text)] + replacement)
			copied = l.at
		}
	}
	to.WriteString(text[copied:] + "\n")
}
