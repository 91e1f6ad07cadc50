package emit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dave/jennifer/jen"

	"github.com/cubind/cubind/tools/bindgen/goapi"
)

func (e *emitter) types() {
	for _, s := range e.pkg.Scalars {
		e.file("ztypes").Add(doc(s.Name + " is " + s.Doc).Type().Id(s.Name).Add(code("%s", s.Underlying)))
	}
	for _, a := range e.pkg.Aliases {
		e.file("ztypes").Add(doc(a.Name + " is C's " + a.C + ".").Type().Id(a.Name).Op("=").Id(a.Target))
	}
	for _, cb := range e.pkg.Callbacks {
		e.callbackType(cb)
	}
	if len(e.pkg.Constants) > 0 {
		e.file("zconstants").Add(constants(e.pkg.Constants, false))
	}
	for _, enum := range e.pkg.Enums {
		e.enum(enum)
	}
	for _, r := range e.pkg.Records {
		e.record(r)
	}
	if len(e.pkg.Records) > 0 {
		e.layoutAssertions()
	}
}

func constants(list []*goapi.Constant, hex bool) jen.Code {
	return jen.Const().DefsFunc(func(g *jen.Group) {
		for _, c := range list {
			text := c.Name + " is " + c.C
			if c.Meaning != "" {
				text += ": " + c.Meaning
			}
			format := "%s %s = %d"
			if hex {
				format = "%s %s = %#x"
			}
			g.Add(doc(text + ".").Add(code(format, c.Name, c.Type, c.Value)))
		}
	})
}

func (e *emitter) enum(enum *goapi.Enum) {
	file, text, format := e.file("zenums"), enum.Name+" is C's "+enum.C+".", "EnumString"
	if enum == e.pkg.Status {
		file, text = e.file("zstatus"), text+" A failed call returns a [cubind.CallError] that wraps one."
	}
	if enum.C == "" {
		text = enum.Name + " is a set of flags that C defines as macros."
	}
	if enum.Bits {
		format = "FlagsString"
	}
	file.Add(doc(text).Type().Id(enum.Name).Id(enum.Underlying))
	if len(enum.Values) > 0 {
		file.Add(constants(enum.Values, enum.Bits))
	}
	names := e.file("zenumnames")
	names.Add(doc("String returns the C name of the value.").
		Add(code("func (v %s) String() string", enum.Name)).
		Block(code("return ffi.%s(namesOf%s, %q, int64(v))", format, enum.Name, enum.Name))).Line()
	names.Var().Id("namesOf" + enum.Name).Op("=").Add(code("[]ffi.Name")).BlockFunc(func(g *jen.Group) {
		for _, c := range enum.Values {
			g.Add(code("{Value: %d, C: %q},", c.Value, c.C))
		}
	})
}

func (e *emitter) status() {
	file, status := e.file("zstatus"), e.pkg.Status
	file.Add(doc("Error returns the C name of the status and, for the common ones, what it means.")).
		Add(code("func (v %s) Error() string", status.Name)).Block(
		jen.Switch(jen.Id("v")).BlockFunc(func(g *jen.Group) {
			for _, c := range status.Values {
				if c.Meaning != "" {
					g.Case(jen.Id(c.Name)).Block(jen.Return(jen.Lit(c.C + ": " + c.Meaning)))
				}
			}
		}),
		code("return v.String()"),
	).Line()
	installation := []string{}
	for _, c := range status.Values {
		if c.Installation {
			installation = append(installation, "v == "+c.Name)
		}
	}
	if len(installation) == 0 {
		installation = []string{"false"}
	}
	file.Add(code("func describe(code int32) (aboutLibrary bool, err error)")).Block(
		code("v := %s(code)", status.Name),
		code("return %s, v", strings.Join(installation, " ||\n")),
	).Line()
	file.Add(code("var api = ffi.API{Library: library, Status: describe}"))
}

func (e *emitter) callbackType(cb *goapi.Callback) {
	var params []string
	for _, p := range cb.Params {
		params = append(params, p.Name+" "+p.Type.Expr)
	}
	result := ""
	if cb.Result != nil {
		result = cb.Result.Expr
	}
	e.file("ztypes").Add(doc(cb.Name + " is the Go form of " + cb.C + ". It runs on a goroutine of its own while the " +
		"library's thread waits, and must not call the library. A panic in it is logged.").
		Add(code("type %s func(%s) %s", cb.Name, strings.Join(params, ", "), result)))
}

func (e *emitter) record(r *goapi.Record) {
	file := e.file("zstructs")
	text := []string{r.Expr + " is " + r.Doc + "."}
	if len(r.Members) > 0 {
		text[0] += " Its methods give the members of a union, which share their memory."
	}
	constructed := r.Align > 8 && e.passedByAddress(r)
	if constructed {
		text = append(text, fmt.Sprintf("C aligns it to %d bytes, which Go cannot: make one with [%s].", r.Align, r.Constructor()))
	} else if r.Align > 8 {
		text = append(text, fmt.Sprintf("C aligns it to %d bytes, Go only to 8: pad a struct that holds one by hand.", r.Align))
	}
	file.Add(doc(text...)).Type().Id(r.Expr).StructFunc(func(g *jen.Group) {
		g.Add(code("_ structs.HostLayout"))
		for _, f := range r.Fields {
			g.Add(code("%s %s", f.Name, f.Type.Expr))
		}
	})
	if constructed {
		file.Add(doc(fmt.Sprintf("%s returns a zeroed %s that is aligned as in C.", r.Constructor(), r.Expr))).
			Add(code("func %s() *%s { return ffi.NewAligned[%[2]s](%d)}", r.Constructor(), r.Expr, r.Align))
	}
	for _, m := range r.Members {
		address := fmt.Sprintf("unsafe.Pointer(&u.%s)", m.Storage)
		storage := r.Fields[slices.IndexFunc(r.Fields, func(f goapi.Field) bool { return f.Name == m.Storage })]
		if m.Offset != storage.Offset {
			address = fmt.Sprintf("unsafe.Add(%s, %d)", address, m.Offset-storage.Offset)
		}
		file.Add(doc(m.Name + " points to the union member " + m.C + ".")).
			Add(code("func (u *%s) %s() *%s", r.Expr, m.Name, m.Type.Expr)).Block(code("return (*%s)(%s)", m.Type.Expr, address))
	}
}

func (e *emitter) passedByAddress(r *goapi.Record) bool {
	return slices.ContainsFunc(e.pkg.Funcs, func(f *goapi.Func) bool {
		return slices.ContainsFunc(f.Params, func(p *goapi.Param) bool { return p.Role == goapi.Ref && p.Type.Expr == r.Expr })
	})
}

func (e *emitter) layoutAssertions() {
	file := e.file("zlayout")
	file.HeaderComment("//go:build linux && (amd64 || arm64)")
	file.Add(doc("An index error here means that a Go type does not have its C layout.")).Func().Id("_").Params().BlockFunc(func(g *jen.Group) {
		g.Add(code("var x [1]struct{}"))
		for _, r := range e.pkg.Records {
			g.Line().Add(code("_ = x[unsafe.Sizeof(%s{})-%d]", r.Expr, r.Size))
			g.Add(code("_ = x[unsafe.Alignof(%s{})-%d]", r.Expr, min(r.Align, 8)))
			for _, f := range r.Fields {
				if f.Name != "_" {
					g.Add(code("_ = x[unsafe.Offsetof(%s{}.%s)-%d]", r.Expr, f.Name, f.Offset))
				}
			}
			for _, m := range r.Members {
				g.Add(code("_ = x[unsafe.Sizeof(*new(%s).%s())-%d]", r.Expr, m.Name, m.Type.Size))
			}
		}
	})
}
