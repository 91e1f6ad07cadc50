package emit

import (
	"fmt"
	"math"
	"strings"

	"github.com/cubind/cubind/tools/bindgen/goapi"
)

// param adds what one parameter needs before, in and after the call.
func (w *wrapper) param(p *goapi.Param) {
	w.words[p] = "0"
	switch p.Role {
	case goapi.Value, goapi.Indirect:
		w.words[p] = toWord(p.Type, p.Name)
		w.refuseConstant(p, "%s == %s")
	case goapi.Fixed:
		w.words[p] = "uint64(" + p.Constant.Name + ")"
	case goapi.InOut:
		w.words[p] = toWord(p.Type, p.Name)
		w.resultf("%s", fromWord(p.Type, w.slot(p)))
	case goapi.Out:
		w.out(p)
	case goapi.OutString:
		w.resultf("ccall.String(%s)", w.slot(p))
	case goapi.Ref:
		w.ref(p)
	case goapi.Raw:
		w.pass(p, "Address", p.Name)
	case goapi.Count:
		w.count(p)
	case goapi.Function:
		w.callback(p)
	case goapi.UserData:
		w.words[p] = p.Users[0].Name + "Go.ID"
	case goapi.Sizes:
		w.pass(p, "Data", p.Users[0].Name+"Sizes")
	default:
		if p.Input() != "" {
			w.inputArray(p)
		} else {
			w.outputArray(p)
		}
	}
}

func (w *wrapper) refuseConstant(p *goapi.Param, test string) {
	if c := p.Constant; c != nil {
		w.beforef("c.Refuse(%s, %q, %q)", fmt.Sprintf(test, p.Name, c.Name), p.Name, "asks for "+c.Name+", which this form cannot honour")
	}
}

func toWord(t goapi.Type, value string) string {
	if t.Expr == "uint64" {
		return value
	}
	return "uint64(" + value + ")"
}

func fromWord(t goapi.Type, word string) string {
	switch t.Expr {
	case "uint64":
		return word
	case "float32":
		return "math.Float32frombits(uint32(" + word + "))"
	case "float64":
		return "math.Float64frombits(" + word + ")"
	}
	return t.Expr + "(" + word + ")"
}

// pass hands C the address of Go memory, and keeps that memory alive.
func (w *wrapper) pass(p *goapi.Param, how, value string) {
	w.words[p] = fmt.Sprintf("ffi.%s(%s)", how, value)
	w.afterf("runtime.KeepAlive(%s)", value)
}

// passConverted is pass for a copy that has C's form.
func (w *wrapper) passConverted(p *goapi.Param, format string, args ...any) {
	w.beforef("%sC := %s", p.Name, fmt.Sprintf(format, args...))
	w.pass(p, "Data", p.Name+"C")
}

func (w *wrapper) out(p *goapi.Param) {
	if p.Ones {
		w.words[p] = "math.MaxUint64"
	}
	if p.Slot() {
		w.resultf("%s", fromWord(p.Type, w.slot(p)))
		return
	}
	w.beforef("%sOut := new(%s)", p.Name, p.Type.Expr)
	w.words[p] = "ffi.Ref(" + p.Name + "Out)"
	w.resultf("*%sOut", p.Name)
}

func (w *wrapper) ref(p *goapi.Param) {
	if !p.Optional {
		w.beforef(`c.Refuse(%s == nil, %[1]q, "is nil")`, p.Name)
	}
	if p.Type.Align > 8 && w.f.Reviewed {
		w.beforef("c.Aligned(%q, ffi.Ref(%[1]s), %d, %q)", p.Name, p.Type.Align, p.Type.Constructor())
	}
	w.pass(p, "Ref", p.Name)
}

func (w *wrapper) inputArray(p *goapi.Param) {
	if p.Count != nil && p != p.Count.Lead() {
		lead := p.Count.Lead().Name
		want := "len(" + lead + ")"
		if p.Fewer > 0 {
			want += fmt.Sprint("-", p.Fewer)
		}
		check := fmt.Sprintf("c.Length(%q, len(%[1]s), %s, %q)", p.Name, want, lead)
		if p.Optional {
			check = fmt.Sprintf("if len(%s) > 0 {\n %s\n}", p.Name, check)
		}
		w.beforef("%s", check)
	}
	switch p.Role {
	case goapi.String:
		w.passConverted(p, "c.String(%q, %[1]s)", p.Name)
	case goapi.Strings:
		w.passConverted(p, "c.Strings(%q, %[1]s)", p.Name)
	case goapi.Image:
		w.passConverted(p, "c.Image(%q, %[1]s)", p.Name)
	case goapi.Terminated:
		w.passConverted(p, "ffi.Terminated(%s)", p.Name)
	case goapi.Buffers:
		w.beforef("%sC, %[1]sSizes := ffi.Buffers(%[1]s)", p.Name)
		w.pass(p, "Data", p.Name+"C")
	case goapi.Args:
		w.beforef("c.Args(%q, %[1]s)", p.Name)
		w.pass(p, "Data", p.Name)
	default:
		w.refuseConstant(p, "slices.Contains(%s, %s)")
		w.pass(p, "Data", p.Name)
	}
}

func (w *wrapper) outputArray(p *goapi.Param) {
	out := p.Name + "Out"
	switch p.Role {
	case goapi.Borrowed:
		w.resultf("ffi.Clone[%s](%s, %s, err)", p.Type.Expr, w.slot(p), w.slot(p.Count))
	case goapi.List:
		w.between = append(w.between,
			fmt.Sprintf("%s := ffi.Make[%s](&c, %s)", out, p.Type.Expr, w.slot(p.Count)),
			fmt.Sprintf("%s = ffi.Data(%s)", w.slot(p), out))
		w.resultf("ffi.Trim(%s, %s, err)", out, w.slot(p.Count))
	case goapi.Cells:
		w.beforef("%s := ffi.NewCells(len(%s))", out, p.Count.Lead().Name)
		w.words[p] = "ffi.Data(" + out + ")"
		w.resultf("%s.Values(err)", out)
	default: // Fill and Text
		w.beforef("n := %s", w.size(p))
		w.words[p] = "ffi.Buffer(" + out + ")"
		if p.Role == goapi.Text {
			w.beforef("%s := ffi.Make[byte](&c, n+1)", out)
			w.resultf("cubind.Text(ffi.Trim(%s, n, err))", out)
		} else {
			w.beforef("%s := ffi.Make[%s](&c, n)", out, p.Type.Expr)
			w.resultf("ffi.Trim(%s, n, err)", out)
		}
	}
}

// size returns the expression for the number of elements that C fills.
func (w *wrapper) size(p *goapi.Param) string {
	switch {
	case p.By != nil:
		var args []string
		for _, input := range p.By.Inputs() {
			args = append(args, w.f.InputOfType(input.Type))
		}
		return fmt.Sprintf("ffi.Size(&c, func() (%s, error) { return %s(%s) })", p.By.Outputs()[0].Type, p.By.Name, strings.Join(args, ", "))
	case p.Size > 0:
		return fmt.Sprintf("uint64(%d)", p.Size)
	}
	return "uint64(len(" + p.Count.Lead().Name + "))"
}

func (w *wrapper) count(p *goapi.Param) {
	if lead := p.Lead(); lead != nil {
		w.words[p] = "uint64(len(" + lead.Name + "))"
		if limit, narrow := map[string]uint64{"int32": math.MaxInt32, "uint32": math.MaxUint32}[p.Type.Expr]; narrow {
			w.beforef("c.Count(%q, len(%[1]s), %#x)", lead.Name, limit)
		}
	} else if role := p.Users[0].Role; role == goapi.Fill || role == goapi.Text {
		w.words[p] = "n"
	}
	if p.Filled {
		w.beforef(`c.Refuse(len(%s) == 0, %[1]q, "is empty")`, p.Lead().Name)
		w.resultf("%s", fromWord(p.Type, w.slot(p)))
	}
}

func (w *wrapper) callback(p *goapi.Param) {
	var args []string
	for _, arg := range p.Callback.Params {
		register := fmt.Sprintf("r[%d]", arg.Index)
		switch {
		case arg.Text:
			args = append(args, fmt.Sprintf("cubind.Text(ccall.Slice[byte](%s, r[%d]))", register, arg.Index+1))
		case arg.Copied:
			args = append(args, fmt.Sprintf("*ccall.At[%s](%s)", arg.Type.Expr, register))
		default:
			args = append(args, fromWord(arg.Type, register))
		}
	}
	call := p.Name + "(" + strings.Join(args, ", ") + ")"
	body := call + "\nreturn 0"
	if p.Callback.Result != nil {
		body = "return " + toWord(*p.Callback.Result, call)
	}
	data, once := fmt.Sprint(p.Callback.Data), fmt.Sprint(p.Lifetime == goapi.Once)
	if p.Callback.Data < 0 {
		data = "ffi.NoData"
	}
	register := fmt.Sprintf("ffi.NewCallback(%s, %s, func(r ccall.Registers) uint64 {\n%s\n})", data, once, body)
	if p.Stream != nil {
		register = fmt.Sprintf("forStream(%s, %s)", p.Stream.Name, register)
	}
	name := p.Name + "Go"
	if p.Optional {
		w.beforef("var %s ffi.Callback\nif %s != nil {\n%[1]s = %[3]s\n}", name, p.Name, register)
	} else {
		w.beforef(`c.Refuse(%s == nil, %[1]q, "is nil")`, p.Name)
		w.beforef("%s := %s", name, register)
	}
	w.words[p] = name + ".Entry"
	switch p.Lifetime {
	case goapi.DuringCall:
		w.afterf("%s.Release()", name)
	case goapi.Once:
		w.afterf("%s.Queued(err)", name)
	case goapi.Owned:
		w.afterf("%s.Owned(%q, %s, err)", name, p.Owner.Type.Expr, w.slot(p.Owner))
	}
}
