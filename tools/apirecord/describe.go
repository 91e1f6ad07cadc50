package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// load type-checks the module's public packages.
func load(root string) ([]*types.Package, error) {
	list := exec.Command("go", "list", "-export", "-deps", "-trimpath", "-f", "{{.ImportPath}} {{.DepOnly}} {{.Export}}",
		".", "./nvrtc", "./glue", "./cudatest", "./highlevel/...")
	list.Dir, list.Stderr, list.Env = root, os.Stderr, append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH=amd64")
	out, err := list.Output()
	if err != nil {
		return nil, err
	}
	exports := map[string]string{}
	from := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	var packages []*types.Package
	for line := range strings.Lines(string(out)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 3)
		if exports[fields[0]] = fields[2]; fields[1] == "false" && !strings.Contains(fields[0], "/internal/") {
			pkg, err := from.Import(fields[0])
			if err != nil {
				return nil, err
			}
			packages = append(packages, pkg)
		}
	}
	return packages, nil
}

// paramName is the name in "name type", which a caller does not depend on.
var paramName = regexp.MustCompile(`(\(|, )[a-z_]\w* ([^ ])`)

// describe returns one sorted line for each thing that a program can rely on.
func describe(pkg *types.Package) (lines []string) {
	spell := func(t types.Type) string {
		text := types.TypeString(t, func(other *types.Package) string {
			if other == pkg {
				return ""
			}
			return other.Name()
		})
		return paramName.ReplaceAllString(text, "$1$2")
	}
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	for _, name := range slices.DeleteFunc(pkg.Scope().Names(), func(name string) bool { return !token.IsExported(name) }) {
		switch object := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			add("const %s %s = %s", name, spell(object.Type()), object.Val().ExactString())
		case *types.Var:
			add("var %s %s", name, spell(object.Type()))
		case *types.Func:
			add("func %s%s", name, strings.TrimPrefix(spell(object.Type()), "func"))
		case *types.TypeName:
			describeType(object, spell, add)
		}
	}
	slices.Sort(lines)
	return lines
}

func describeType(object *types.TypeName, spell func(types.Type) string, add func(string, ...any)) {
	t, name := object.Type(), object.Name()
	if object.IsAlias() {
		add("type %s = %s", name, spell(types.Unalias(t)))
		return
	}
	record, isStruct := t.Underlying().(*types.Struct)
	if !isStruct {
		add("type %s %s", spell(t), spell(t.Underlying()))
	} else {
		add("type %s struct", spell(t))
		exported := 0
		for field := range record.Fields() {
			if field.Exported() {
				exported++
				add("field %s.%s %s", name, field.Name(), spell(field.Type()))
			}
		}
		// Values of a plain struct get compared. Objects are used by pointer.
		if types.Comparable(t) && (exported > 0 && exported == record.NumFields() || name == "Key") {
			add("type %s is comparable", name)
		}
	}
	onValue := types.NewMethodSet(t)
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if fn, receiver := method.Obj(), "*"+name; fn.Exported() {
			if onValue.Lookup(fn.Pkg(), fn.Name()) != nil {
				receiver = name
			}
			add("method (%s) %s%s", receiver, fn.Name(), strings.TrimPrefix(spell(fn.Type()), "func"))
		}
	}
}
