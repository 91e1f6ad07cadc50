package abitest

import (
	"fmt"
	"strings"

	"github.com/cubind/cubind/tools/bindgen/cmodel"
	"github.com/cubind/cubind/tools/bindgen/goapi"
)

// listLen is how many elements C gives where it chooses the number.
const listLen = 5

// countOf is the value that a count must have: distinct for each count of a function.
func countOf(f *goapi.Func, count *goapi.Param) int {
	for i, p := range f.Params {
		if p == count && p.Lead() != nil {
			return 3 + i
		}
	}
	return listLen
}

// lengthOf is the length of the slice for p.
func lengthOf(f *goapi.Func, p *goapi.Param) int {
	if p.Count == nil {
		return 4
	}
	return countOf(f, p.Count) - p.Fewer
}

// narrowOf is the common width of a value whose type a rule has changed to
// another width, or 0.
func narrowOf(f *goapi.Func, p *goapi.Param) int {
	c := p.C.Type
	if p.Role == goapi.Out && c.Elem.Kind != cmodel.Void && p.Type.Class == goapi.Integer {
		c = c.Elem
	} else if p.Role != goapi.Value {
		return 0
	}
	if retyped := strings.HasSuffix(p.Type.Expr, "Flags") || f.Variant; !retyped || c.Size == p.Type.Size {
		return 0
	}
	return int(min(c.Size, p.Type.Size))
}

// librarySource returns C source that defines each of the package's functions.
func librarySource(pkg *goapi.Package, version int) string {
	var c strings.Builder
	fmt.Fprintf(&c, "#include <%s>\n#include \"trace.h\"\n", pkg.Header)
	for i, f := range pkg.Funcs {
		if f.Variant {
			continue
		}
		if f.C.Supplied {
			fmt.Fprintf(&c, "#undef %s\n", f.C.Symbol)
		}
		fmt.Fprintf(&c, "%s {\nbegin(__func__);\n", f.C.Prototype)
		for _, variant := range pkg.Funcs[i+1:] {
			if variant.C == f.C {
				fmt.Fprintf(&c, "if (variant == %d) {\n%s}\n", variantNumber(pkg, variant), body(pkg, variant, version))
			}
		}
		fmt.Fprintf(&c, "%s}\n", body(pkg, f, version))
	}
	c.WriteString("const char *abi_facts(void) {\nabi_take();\n")
	for _, fact := range factsOf(pkg) {
		fmt.Fprintf(&c, "fact(%q, (long long)(%s));\n", fact.name, fact.c)
	}
	c.WriteString("return abi_take();\n}\n")
	return c.String()
}

// variantNumber tells the C function which of its Go forms is calling.
func variantNumber(pkg *goapi.Package, f *goapi.Func) int {
	for i, other := range pkg.Funcs {
		if other == f && f.Variant {
			return i
		}
	}
	return 0
}

// sizes reports whether another wrapper asks f for a size.
func sizes(pkg *goapi.Package, f *goapi.Func) bool {
	for _, other := range pkg.Funcs {
		for _, p := range other.Params {
			if p.By == f {
				return true
			}
		}
	}
	return false
}

func body(pkg *goapi.Package, f *goapi.Func, version int) string {
	var c strings.Builder
	for _, p := range f.Params {
		name := p.C.Name
		fixed := 0
		switch {
		case p.Role != goapi.Out:
		case sizes(pkg, f):
			fixed = listLen
		case strings.HasSuffix(f.Name, "GetVersion"): // the loader asks
			fixed = version
		case f.Name == "Version":
			fixed = version / 1000
		}
		if fixed != 0 {
			fmt.Fprintf(&c, "key(\"%s'\"); *%[1]s = %d; saw(%[1]s, sizeof *%[1]s);\n", name, fixed)
		} else {
			c.WriteString(statement(f, p) + "\n")
		}
	}
	switch {
	case f.Result == nil:
		c.WriteString("key(\".result'\"); saw(\"\\1\", 1); return status;\n")
	case f.Result.Expr == "string":
		c.WriteString("key(\".result'\"); return owned(9);\n")
	default:
		spelled, _, _ := strings.Cut(string(f.C.Prototype), f.C.Symbol)
		fmt.Fprintf(&c, "%s value; key(\".result'\"); fill(&value, sizeof value); return value;\n", spelled)
	}
	return c.String()
}

// statement records one argument and fills it. In its templates @ is the
// parameter, # its number of elements, and $ the size of one.
func statement(f *goapi.Func, p *goapi.Param) string {
	const in, out = `key("@"); `, ` key("@'"); `
	text, size := "", "sizeof *@"
	if t := p.C.Type; t.Kind == cmodel.Pointer && (t.Elem.Kind == cmodel.Void || p.Type.Class == goapi.Aggregate && t.Elem.Decl == nil) {
		size = fmt.Sprint(p.Type.Size) // the prototype does not say
	}
	write := ""
	if written(p) {
		write = out + "fill(@, # * $);"
	}
	count := 1
	switch p.Role {
	case goapi.Value:
		text = in + "saw(&@, sizeof @);"
		if n := narrowOf(f, p); n > 0 {
			text = in + fmt.Sprintf(`narrow("@", (unsigned long long)@, %d);`, n)
		}
	case goapi.Fixed:
		text = `expect(@ == ` + p.Constant.C + `, "@");`
	case goapi.Out:
		text = out + "fill(@, $);"
		if n := narrowOf(f, p); n > 0 {
			text = out + fmt.Sprintf("*@ = 0; fill(@, %d);", n)
		}
	case goapi.InOut:
		text = in + "saw(@, $);" + out + "fill(@, $);"
	case goapi.Indirect, goapi.Ref:
		text = in + "saw(@, $);" + write
	case goapi.String:
		text = in + "saw_text(@);"
	case goapi.OutString:
		text = out + "*@ = owned(7);"
	case goapi.Count:
		text = countStatement(f, p)
	case goapi.Function:
		text = callbackStatement(f, p)
	case goapi.UserData, goapi.Sizes, goapi.Raw:
	default:
		count = lengthOf(f, p)
		if p.Input() == "" && p.Count == nil {
			count = listLen
		}
		text = map[goapi.Role]string{
			goapi.Slice:      in + "saw(@, # * $);" + write,
			goapi.Image:      in + `saw(@, #); expect(((const char *)@)[#] == 0 && (size_t)@ % 8 == 0, "@");`,
			goapi.Strings:    in + "for (int i = 0; i < #; i++) saw_text(@[i]);",
			goapi.Args:       in + "for (int i = 0; i < #; i++) saw(@[i], 8);",
			goapi.Terminated: in + `saw(@, # * $); expect(@[#] == 0, "@");`,
			goapi.Fill:       out + "fill(@, # * $);",
			goapi.List:       out + "fill(@, # * $);",
			goapi.Text:       out + "if (@) { fill(@, 4); @[4] = 0; }",
			goapi.Borrowed:   out + "*@ = owned(# * sizeof **@);",
			goapi.Cells:      out + "for (int i = 0; i < #; i++) fill(@[i], 8);",
			goapi.Buffers:    in + "for (int i = 0; i < #; i++) saw(@[i], %[i]);" + out + "for (int i = 0; i < #; i++) fill(@[i], %[i]);",
		}[p.Role]
	}
	for _, other := range f.Params {
		if other.Role == goapi.Sizes {
			text = strings.ReplaceAll(text, "%[", other.C.Name+"[")
		}
	}
	return strings.NewReplacer("@", p.C.Name, "#", fmt.Sprint(count)).Replace(strings.ReplaceAll(text, "$", size))
}

// written reports whether C overwrites an input, as its prototype allows.
func written(p *goapi.Param) bool {
	// The parser loses the const of a pointer, so arrays of pointers are left alone.
	return p.Role == goapi.Buffers ||
		(p.Role == goapi.Ref || p.Role == goapi.Slice) && !p.C.Type.Elem.Const && p.C.Type.Elem.Kind != cmodel.Pointer
}

func countStatement(f *goapi.Func, p *goapi.Param) string {
	value, want, user := "@", countOf(f, p), p.Users[0]
	if p.Slot() {
		value = "*@"
	}
	switch {
	case user.Role == goapi.List:
		return fmt.Sprintf(`expect(*@ == (%s ? %d : 0), "@"); *@ = %[2]d;`, user.C.Name, want)
	case user.Role == goapi.Borrowed:
		return fmt.Sprintf("*@ = %d;", want)
	case user.Size > 0:
		want = user.Size
	}
	text := fmt.Sprintf(`expect(%s == %d, "@");`, value, want)
	if p.Filled {
		text += ` key("@'"); fill(@, sizeof *@);`
	}
	return text
}

// callbackStatement calls the callback, unless the call is to fail.
func callbackStatement(f *goapi.Func, p *goapi.Param) string {
	text := `if (!status) { key("@"); saw("\xca\x11", 2);`
	signature := p.C.Type.Elem
	args := make([]string, len(signature.Params))
	for i := range args {
		args[i] = "0"
	}
	for _, arg := range p.Callback.Params {
		name, c := fmt.Sprint("v", arg.Index), signature.Params[arg.Index].Type
		switch {
		case arg.Text:
			text += fmt.Sprintf(" char *%s = owned(6);", name)
			args[arg.Index+1] = "6"
		case arg.Copied:
			text += fmt.Sprintf(" %s *%s = owned(sizeof *%[2]s);", c.Elem.Decl.Spelling(), name)
		case c.Decl != nil:
			text += fmt.Sprintf(" %s %s; fill(&%[2]s, sizeof %[2]s);", c.Decl.Spelling(), name)
		default:
			text += fmt.Sprintf(" int %s; fill(&%[1]s, sizeof %[1]s);", name)
		}
		args[arg.Index] = name
	}
	for _, other := range f.Params {
		if other.Role == goapi.UserData {
			args[p.Callback.Data] = other.C.Name
		}
	}
	call := "@(" + strings.Join(args, ", ") + ")"
	if p.Callback.Result != nil {
		call = fmt.Sprintf("__typeof__(%s) got = %[1]s; saw(&got, sizeof got)", call)
	}
	return text + " " + call + "; }"
}
