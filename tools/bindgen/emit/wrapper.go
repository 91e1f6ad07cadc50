package emit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dave/jennifer/jen"

	"github.com/cubind/cubind/tools/bindgen/goapi"
)

// wrapper is the body of one function, for one layout of its arguments. In it, a
// holds the argument words, c the checks and n a size.
type wrapper struct {
	f       *goapi.Func
	layout  goapi.Layout
	before  []string
	words   map[*goapi.Param]string
	between []string // between the two calls of a list
	after   []string
	results []string
}

func (e *emitter) function(f *goapi.Func) {
	file := e.file(f.File)
	if !f.Variant {
		since := ""
		if f.Since != "" {
			since = fmt.Sprintf(", Since: %q", f.Since)
		}
		file.Add(code("var %s = ffi.Proc{API: &api, Symbol: %q%s}", proc(f), f.C.Symbol, since)).Line()
	}
	amd64, arm64 := f.Layouts[goapi.AMD64], f.Layouts[goapi.ARM64]
	body := newWrapper(f, amd64).statements()
	if !amd64.Equal(arm64) {
		body = slices.Insert(body, 0, jen.Code(jen.If(code(`runtime.GOARCH == "arm64"`)).Block(newWrapper(f, arm64).statements()...)))
	}
	file.Add(doc(funcDoc(f)...)).Add(code("%s", f.Signature())).Block(body...).Line()
}

// proc names the variable that resolves f's symbol.
func proc(f *goapi.Func) string { return strings.ToLower(f.C.Symbol[:1]) + f.C.Symbol[1:] }

func newWrapper(f *goapi.Func, layout goapi.Layout) *wrapper {
	w := &wrapper{f: f, layout: layout, words: map[*goapi.Param]string{}}
	for _, p := range f.Params {
		w.param(p)
	}
	if p := f.Release; p != nil {
		w.beforef("owned := ffi.OwnedBy(%q, uint64(%s))", p.Type.Expr, p.Name)
		w.afterf("owned.ReleaseOwned(%q, uint64(%s), err)", p.Type.Expr, p.Name)
	}
	return w
}

func (w *wrapper) beforef(format string, args ...any) {
	w.before = append(w.before, fmt.Sprintf(format, args...))
}

func (w *wrapper) afterf(format string, args ...any) {
	w.after = append(w.after, fmt.Sprintf(format, args...))
}

func (w *wrapper) resultf(format string, args ...any) {
	w.results = append(w.results, fmt.Sprintf(format, args...))
}

// slot is p's word after the call.
func (w *wrapper) slot(p *goapi.Param) string { return fmt.Sprintf("a[%d]", w.layout.Index(p)) }

func (w *wrapper) statements() []jen.Code {
	words, outs := w.arguments()
	target := proc(w.f)
	checked := slices.ContainsFunc(slices.Concat(w.before, w.between), usesChecks)
	if checked {
		w.before = slices.Insert(w.before, 0, "c := ffi.Checked{Proc: &"+target+"}")
		target = "c"
	}
	call := w.call(target, outs)
	lines := append(slices.Clip(w.before), "a := [...]uint64{"+strings.Join(words, ", ")+"}")
	switch {
	case len(w.between) > 0:
		lines = slices.Concat(lines, []string{"_ = " + call + " // the second call returns any error"}, w.between)
	case w.f.Ready != nil || len(w.after)+len(w.results) == 0 && !w.f.Void:
		return block(append(lines, "return "+call))
	}
	assign := "err := "
	if w.f.Outputs()[0].Name != "" {
		assign = "err = "
	}
	if r := w.f.Result; r != nil && r.Class != goapi.Aggregate {
		assign = "ret, err := "
	} else if r != nil || w.f.Void {
		assign = "_, " + assign
	}
	return block(slices.Concat(lines, []string{assign + call}, w.after, []string{"return " + strings.Join(append(w.results, "err"), ", ")}))
}

func usesChecks(line string) bool {
	return strings.HasPrefix(line, "c.") || strings.Contains(line, " c.") || strings.Contains(line, "&c,")
}

func block(lines []string) []jen.Code {
	out := make([]jen.Code, len(lines))
	for i, line := range lines {
		out[i] = code("%s", line)
	}
	return out
}

// arguments returns the expression of each word, and the mask of the slots.
func (w *wrapper) arguments() (words []string, outs uint64) {
	for i, word := range w.layout.Words {
		p := word.Param
		switch {
		case word.Result:
			words = append(words, "ffi.Ref(resultOut)")
		case p == nil:
			words = append(words, "0")
		case word.Copy:
			w.beforef("%sCopy := ffi.Copy(%[1]s)", p.Name)
			w.afterf("runtime.KeepAlive(%sCopy)", p.Name)
			words = append(words, "ffi.Ref("+p.Name+"Copy)")
		case p.Role == goapi.Value && p.Type.Class == goapi.Aggregate:
			if word.Part == 0 {
				w.beforef("%sWords := ffi.Words(%[1]s)", p.Name)
			}
			words = append(words, fmt.Sprintf("%sWords[%d]", p.Name, word.Part))
		default:
			words = append(words, w.words[p])
			if p.Slot() {
				outs |= 1 << i
			}
		}
	}
	return words, outs
}

// call returns the expression that calls C, and arranges for a result that is no status.
func (w *wrapper) call(target string, outs uint64) string {
	var fields []string
	if len(w.layout.Floats) > 0 {
		var floats []string
		for _, p := range w.layout.Floats {
			floats = append(floats, fmt.Sprintf("uint64(math.Float%dbits(%s))", p.Type.Size*8, p.Name))
		}
		fields = append(fields, "Floats: [8]uint64{"+strings.Join(floats, ", ")+"}")
	}
	switch r := w.f.Result; {
	case r == nil:
	case r.Class == goapi.Aggregate:
		w.beforef("resultOut := new(%s)", r.Expr)
		w.results = slices.Insert(w.results, 0, "*resultOut")
		fields = append(fields, "Result: ffi.Ref(resultOut)")
	case r.Expr == "string":
		w.results = slices.Insert(w.results, 0, "ccall.String(ret)")
	default:
		w.results = slices.Insert(w.results, 0, r.Expr+"(ret)")
	}
	mask, extra := "0", "nil"
	if outs != 0 {
		mask = fmt.Sprintf("%#b", outs)
	}
	if len(fields) > 0 {
		extra = "&ccall.Extra{" + strings.Join(fields, ", ") + "}"
	}
	switch {
	case w.f.Ready != nil:
		return fmt.Sprintf("%s.Poll(a[:], int32(%s))", target, w.f.Ready.Name)
	case w.f.Result != nil || w.f.Void:
		return fmt.Sprintf("%s.Result(a[:], %s, %s)", target, mask, extra)
	case len(fields) > 0:
		return fmt.Sprintf("%s.CallExtra(a[:], %s, %s)", target, mask, extra)
	}
	return fmt.Sprintf("%s.Call(a[:], %s)", target, mask)
}
