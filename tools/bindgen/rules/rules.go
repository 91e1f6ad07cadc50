// Package rules reads what the generator is told: the rules of an API, the word
// list and the listing of reviewed signatures. docs/generator.md has the formats.
package rules

import (
	"fmt"
	"go/token"
	"path"
	"slices"
	"strings"

	"github.com/cubind/cubind/tools/bindgen/cmodel"
)

// API is one rules file.
type API struct {
	Package string
	Pos     cmodel.Pos

	Header    string
	Version   string // the macro that holds the CUDA version, if any
	Typedefs  string // the header that dates each function, if any
	Status    string // the C type of a status
	NotReady  string
	Errors    string // the prefix of the failure codes
	Reference string // a URL; {group} stands for the function's group

	Prefixes     []string
	Plain        []string
	Installation []Line // one status code each

	Renames  []Line // C name, Go name
	NewTypes []Line // name, underlying type, description
	Flags    []Line // name, underlying type, macro patterns
	Fields   []Line // Record.field pattern, type
	Meanings []Line // code, text
	Older    []cmodel.Prototype
	Funcs    []*Func
}

// Line is the words of one line, after any keyword.
type Line struct {
	Pos   cmodel.Pos
	Words []string
}

// Errorf returns an error that starts with the file and line.
func (l Line) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s", l.Pos, fmt.Sprintf(format, args...))
}

// Text returns the words from the i-th on.
func (l Line) Text(i int) string { return strings.Join(l.Words[i:], " ") }

// Func is a block of rules for a family of functions.
type Func struct {
	Line           // the patterns
	Variant string // if set, the block adds a Go function of this name
	Params  []Param
	Ready   bool
	Release *Line // the parameter whose callback the function ends
	Notes   []string
}

// Param is the rule for the parameters that match a pattern.
type Param struct {
	Line
	Pattern string
	Role    string
	Args    []string
	Options map[string]string // a flag such as "optional" has the value ""
}

// Match reports whether name fits a pattern: alternatives separated by |, with * for any text.
func Match(pattern, name string) bool {
	for alternative := range strings.SplitSeq(pattern, "|") {
		if ok, _ := path.Match(alternative, name); ok { // the parser has checked the syntax
			return true
		}
	}
	return false
}

// Read parses the rules file of a package.
func Read(file, pkg string) (*API, error) {
	api := &API{Package: pkg, Pos: cmodel.Pos{File: file, Line: 1}}
	var block *Func
	err := scan(file, func(line Line, indented bool) error {
		switch {
		case !indented:
			var err error
			block, err = api.directive(line.Words[0], Line{line.Pos, line.Words[1:]})
			return err
		case block == nil:
			return line.Errorf("an indented line must follow a func or variant line")
		}
		return block.add(line)
	})
	if err != nil {
		return nil, err
	}
	if api.Header == "" || api.Status == "" {
		return nil, Line{Pos: api.Pos}.Errorf("the rules need a header line and a status line")
	}
	return api, nil
}

// directive applies an unindented line, and returns the block that it opens, if any.
func (a *API) directive(keyword string, line Line) (*Func, error) {
	if len(line.Words) == 0 {
		return nil, line.Errorf("%q needs a value", keyword)
	}
	settings := map[string]*string{
		"header": &a.Header, "version": &a.Version, "typedefs": &a.Typedefs, "status": &a.Status,
		"notready": &a.NotReady, "errors": &a.Errors, "reference": &a.Reference,
	}
	if setting := settings[keyword]; setting != nil {
		if len(line.Words) > 1 || *setting != "" {
			return nil, line.Errorf("%q takes one value, once", keyword)
		}
		*setting = line.Words[0]
		return nil, nil
	}
	switch keyword {
	case "prefix":
		a.Prefixes = append(a.Prefixes, line.Words...)
	case "plain":
		a.Plain = append(a.Plain, line.Words...)
	case "installation":
		for _, code := range line.Words {
			a.Installation = append(a.Installation, Line{line.Pos, []string{code}})
		}
	case "older":
		prototype, err := cmodel.ParsePrototype(line.Text(0))
		if err != nil {
			return nil, line.Errorf("%v", err)
		}
		a.Older = append(a.Older, prototype)
	case "func", "variant":
		return a.open(keyword, line)
	default:
		return nil, a.table(keyword, line)
	}
	return nil, nil
}

func (a *API) table(keyword string, line Line) error {
	table, ok := map[string]struct {
		lines    *[]Line
		form     string
		min, max int
		goName   int // which word is a Go name, from 1
	}{
		"rename":  {&a.Renames, "C-NAME GO-NAME", 2, 2, 2},
		"newtype": {&a.NewTypes, "NAME TYPE DESCRIPTION", 3, maxWords, 1},
		"flags":   {&a.Flags, "NAME TYPE MACRO...", 3, maxWords, 1},
		"field":   {&a.Fields, "RECORD.FIELD TYPE", 2, 2, 0},
		"meaning": {&a.Meanings, "CODE TEXT", 2, maxWords, 0},
	}[keyword]
	switch {
	case !ok:
		return line.Errorf("unknown keyword %q", keyword)
	case len(line.Words) < table.min || len(line.Words) > table.max:
		return line.Errorf("the form is: %s %s", keyword, table.form)
	case table.goName > 0 && !exported(line.Words[table.goName-1]):
		return line.Errorf("%q is not an exported Go name", line.Words[table.goName-1])
	}
	*table.lines = append(*table.lines, line)
	return nil
}

func exported(name string) bool { return token.IsIdentifier(name) && token.IsExported(name) }

func (a *API) open(keyword string, line Line) (*Func, error) {
	block := &Func{Line: line}
	if keyword == "variant" {
		if len(line.Words) != 2 || !exported(line.Words[0]) {
			return nil, line.Errorf("the form is: variant GO-NAME C-FUNCTION")
		}
		block.Variant, block.Words = line.Words[0], line.Words[1:]
	}
	a.Funcs = append(a.Funcs, block)
	return block, checkPatterns(line, block.Words...)
}

func checkPatterns(line Line, patterns ...string) error {
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			return line.Errorf("%q is not a valid pattern", pattern)
		}
	}
	return nil
}

// roles gives each role's number of arguments and its options.
var roles = map[string]struct {
	min, max int
	options  string
}{
	"value":      {1, 1, "kept refuse="},
	"fixed":      {1, 1, ""},
	"out":        {0, 1, "ones"},
	"inout":      {0, 1, ""},
	"indirect":   {0, 1, ""},
	"ref":        {0, 1, "optional"},
	"strings":    {1, 1, ""},
	"slice":      {1, 1, "optional filled of= refuse="},
	"image":      {0, 1, ""},
	"fill":       {0, 1, "by= of="},
	"text":       {0, 1, "by= size="},
	"list":       {1, 1, ""},
	"borrowed":   {1, 1, ""},
	"args":       {0, 0, ""},
	"terminated": {0, 0, ""},
	"cells":      {1, 1, ""},
	"buffers":    {2, 2, ""},
	"callback":   {1, 1, "optional data= owner= stream="},
}

func (f *Func) add(line Line) error {
	switch head := line.Words[0]; {
	case head == "@ready" && len(line.Words) == 1:
		f.Ready = true
	case head == "@release" && len(line.Words) == 2:
		f.Release = &Line{line.Pos, line.Words[1:]}
	case head == "@note" && len(line.Words) > 1:
		f.Notes = append(f.Notes, line.Text(1))
	case head[0] == '@' || len(line.Words) < 2:
		return line.Errorf("the forms are: PARAMETER ROLE ..., @ready, @release PARAMETER, @note TEXT")
	default:
		return f.addParam(line)
	}
	return nil
}

func (f *Func) addParam(line Line) error {
	p := Param{Line: line, Pattern: line.Words[0], Role: line.Words[1], Options: map[string]string{}}
	role, ok := roles[p.Role]
	if !ok {
		return line.Errorf("unknown role %q", p.Role)
	}
	options := strings.Fields(role.options)
	for _, word := range line.Words[2:] {
		key, value, hasValue := strings.Cut(word, "=")
		switch {
		case hasValue && (value == "" || !slices.Contains(options, key+"=")):
			return line.Errorf("the role %s has no option %q", p.Role, word)
		case hasValue || slices.Contains(options, word):
			p.Options[key] = value
		default:
			p.Args = append(p.Args, word)
		}
	}
	if len(p.Args) < role.min || len(p.Args) > role.max {
		return line.Errorf("the role %s takes %d to %d arguments, not %q", p.Role, role.min, role.max, p.Args)
	}
	f.Params = append(f.Params, p)
	return checkPatterns(line, p.Pattern)
}
