package abitest

import (
	"fmt"
	"strings"

	"github.com/cubind/cubind/tools/bindgen/goapi"
)

const module = "github.com/cubind/cubind"

var variables = map[string]string{
	"cudadrv": "CUBIND_DRIVER_LIBRARY", "cudart": "CUBIND_RUNTIME_LIBRARY", "nvrtc": "CUBIND_NVRTC_LIBRARY",
}

// fact is one number, as an expression in each language.
type fact struct{ name, c, golang string }

func factsOf(pkg *goapi.Package) []fact {
	var facts []fact
	constants := pkg.Constants
	for _, enum := range pkg.Enums {
		constants = append(constants[:len(constants):len(constants)], enum.Values...)
		if enum.C != "" {
			facts = append(facts, fact{enum.Name + " size", "sizeof(" + enum.C + ")", fmt.Sprintf("caller.Size(new(%s.%s))", pkg.Name, enum.Name)})
		}
	}
	for _, c := range constants {
		facts = append(facts, fact{c.Name, c.C, fmt.Sprintf("int64(%s.%s)", pkg.Name, c.Name)})
	}
	for _, r := range pkg.Records {
		value := pkg.Name + r.Expr
		facts = append(facts,
			fact{r.Expr + " size", "sizeof(" + r.C + ")", "caller.Size(" + value + ")"},
			fact{r.Expr + " C alignment", "_Alignof(" + r.C + ")", fmt.Sprint(r.Align)},
			fact{r.Expr + " alignment", fmt.Sprintf("_Alignof(%s) < 8 ? _Alignof(%[1]s) : 8", r.C), "int64(unsafe.Alignof(*" + value + "))"})
		for _, f := range append(r.Fields[:len(r.Fields):len(r.Fields)], r.Members...) {
			member := "&" + value + "." + f.Name
			if f.C == "" {
				continue
			} else if f.Storage != "" {
				member = member[1:] + "()"
			}
			facts = append(facts,
				fact{r.Expr + "." + f.Name + " offset", fmt.Sprintf("offsetof(%s, %s)", r.C, f.C), fmt.Sprintf("caller.Offset(%s, %s)", value, member)},
				fact{r.Expr + "." + f.Name + " size", fmt.Sprintf("sizeof(((%s *)0)->%s)", r.C, f.C), "caller.Size(" + member + ")"})
		}
	}
	return facts
}

// programSource returns a Go program that checks every package. With the argument
// "unloaded" it expects no library to load.
func programSource(pkgs []*goapi.Package) string {
	var decls, main strings.Builder
	imports := fmt.Sprintf("%q\n%q\n%q\n", "os", "unsafe", module+"/internal/testenv/abitest/caller")
	for _, pkg := range pkgs {
		imports += fmt.Sprintf("%q\n", module+"/"+pkg.Name)
		fmt.Fprintf(&main, "if len(os.Args) > 1 { caller.CheckUnloaded(%sFuncs) } else { caller.Check(%q, %[1]sFuncs, %[1]sFacts()) }\n", pkg.Name, variables[pkg.Name])
		fmt.Fprintf(&decls, "var %sFuncs = []caller.Func{\n", pkg.Name)
		for _, f := range pkg.Funcs {
			decls.WriteString(funcEntry(pkg, f))
		}
		decls.WriteString("}\n")
		for _, r := range pkg.Records {
			fmt.Fprintf(&decls, "var %s%s = new(%[1]s.%[2]s)\n", pkg.Name, r.Expr)
		}
		fmt.Fprintf(&decls, "func %sFacts() []caller.Fact { return []caller.Fact{\n", pkg.Name)
		for _, fact := range factsOf(pkg) {
			fmt.Fprintf(&decls, "{%q, %s},\n", fact.name, fact.golang)
		}
		decls.WriteString("}}\n")
	}
	return fmt.Sprintf("package main\nimport (\n%s)\n%s\nfunc main() {\n%scaller.Exit()\n}\n", imports, &decls, &main)
}

func funcEntry(pkg *goapi.Package, f *goapi.Func) string {
	in, out := "", ""
	if f.Result != nil || f.Ready != nil {
		out = `{C: ".result"},`
	}
	for _, p := range f.Params {
		entry := fmt.Sprintf("{%q, %d, %d, %t},", p.C.Name, lengthOf(f, p), narrowOf(f, p), written(p))
		if p.Input() != "" {
			in += entry
		}
		if p.Output() != "" {
			out += entry
		}
	}
	return fmt.Sprintf("{%q, %q, %s.%[1]s, []caller.Param{%[4]s}, []caller.Param{%s}, %t, %d},\n",
		f.Name, f.C.Symbol, pkg.Name, in, out, f.Result == nil, variantNumber(pkg, f))
}
