package goapi

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cubind/cubind/tools/bindgen/cmodel"
	"github.com/cubind/cubind/tools/bindgen/rules"
)

// entry returns the listing's entry for f, if it still describes f.
func (b *builder) entry(f *cmodel.Func) *rules.Entry {
	if e := b.Listing[f.Symbol]; e != nil && e.Prototype.SameTypes(f.Prototype) {
		return e
	}
	return nil
}

// apiName is the name by which a C program calls f.
func (b *builder) apiName(f *cmodel.Func) string {
	if plain := unversioned(f.Symbol); b.Header.Renames[plain] == f.Symbol {
		return plain
	}
	return f.Symbol
}

// nameFuncs names every function. A listed name stays with its prototype, so
// any other ABI of the same function gets a new name.
func (b *builder) nameFuncs() map[*cmodel.Func]string {
	for symbol, e := range b.Listing {
		for _, name := range e.Names() {
			b.taken[name] = symbol
		}
	}
	names := map[*cmodel.Func]string{}
	for _, f := range b.Header.Funcs {
		name := b.goName(b.apiName(f))
		switch e := b.entry(f); {
		case e != nil:
			names[f] = e.Names()[0]
			continue
		case b.Listing[f.Symbol] != nil:
			name = b.Listing[f.Symbol].Names()[0] + "Raw"
		case b.taken[name] != "" && versionSuffix.MatchString(f.Symbol):
			name = b.goName(f.Symbol)
		case b.taken[name] != "":
			name += "V1"
		}
		names[f] = b.claim(name, f.Symbol, "Raw")
	}
	for _, block := range b.Rules.Funcs {
		if block.Variant != "" && b.taken[block.Variant] == "" {
			b.taken[block.Variant] = block.Words[0]
		}
	}
	return names
}

func applies(block *rules.Func, symbol string) bool {
	return slices.ContainsFunc(block.Words, func(pattern string) bool { return matchesSymbol(pattern, symbol) })
}

func matchesSymbol(pattern, symbol string) bool {
	return rules.Match(pattern, symbol) || rules.Match(pattern, unversioned(symbol))
}

// checkFuncRules finds misspelt rules. The listing counts too, so that the
// result does not depend on the header's version.
func (b *builder) checkFuncRules() {
	params := map[string][]string{}
	for _, f := range b.Header.Funcs {
		params[f.Symbol] = f.Prototype.ParamNames()
	}
	for symbol, e := range b.Listing {
		params[symbol] = e.Prototype.ParamNames()
	}
	for _, block := range b.Rules.Funcs {
		var names []string
		for _, pattern := range block.Words {
			found := false
			for symbol := range params {
				if matchesSymbol(pattern, symbol) {
					found, names = true, append(names, params[symbol]...)
				}
			}
			if !found {
				b.errs = append(b.errs, block.Errorf("no function matches %s", pattern))
			}
		}
		for _, p := range block.Params {
			for pattern := range strings.SplitSeq(p.Pattern, "|") {
				if len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return rules.Match(pattern, name) }) {
					b.errs = append(b.errs, p.Errorf("no parameter of these functions matches %s", pattern))
				}
			}
		}
	}
}

func (b *builder) buildFuncs(names map[*cmodel.Func]string) {
	for _, c := range b.Header.Funcs {
		funcs, err := b.reviewed(c, names[c])
		if err != nil {
			if b.mismatch(err); c.Supplied {
				continue
			}
			names[c] = b.claim(names[c]+"Raw", c.Symbol, "Raw")
		}
		if funcs == nil {
			f, err := b.literal(c, names[c])
			if err != nil {
				b.reportf("%s is not bound: %v", c.Symbol, err)
				continue
			}
			b.reportf("%s is not reviewed, so %s has the literal form", c.Symbol, f.Name)
			funcs = []*Func{f}
		}
		b.pkg.Funcs = append(b.pkg.Funcs, funcs...)
	}
	b.link()
}

// reviewed returns c's Go function and its variants, or nil if c is not reviewed.
func (b *builder) reviewed(c *cmodel.Func, name string) ([]*Func, error) {
	e := b.entry(c)
	if e == nil && (b.Accept == nil || b.Listing[c.Symbol] != nil) {
		return nil, nil
	}
	if e == nil {
		e = &rules.Entry{Pos: c.Pos, Prototype: c.Prototype, Since: b.Accept(c)}
		b.Listing[c.Symbol] = e
	}
	var family, variants []*rules.Func
	for _, block := range b.Rules.Funcs {
		if applies(block, c.Symbol) && block.Variant == "" {
			family = append(family, block)
		} else if applies(block, c.Symbol) {
			variants = append(variants, block)
		}
	}
	var funcs []*Func
	var signatures []string
	for _, variant := range slices.Insert(variants, 0, &rules.Func{Variant: name}) {
		f := &Func{Name: variant.Variant, C: c, Reviewed: true, Variant: len(funcs) > 0, Since: e.Since}
		if err := b.lift(f, e.Prototype.ParamNames(), append(slices.Clip(family), variant)); err != nil {
			return nil, err
		}
		if f.Variant && len(variant.Notes) > 0 {
			f.Notes = variant.Notes
		}
		funcs, signatures = append(funcs, f), append(signatures, f.Signature())
	}
	for _, listed := range e.Signatures {
		if !slices.Contains(signatures, listed) {
			return nil, fmt.Errorf("%s: the listing has\n\t%s\nbut the rules give\n\t%s", e.Pos, listed, strings.Join(signatures, "\n\t"))
		}
	}
	if b.Accept != nil {
		e.Signatures = signatures
	} else if len(signatures) != len(e.Signatures) {
		return nil, fmt.Errorf("%s: a variant of %s is not in the listing: run bindgen -accept", e.Pos, c.Symbol)
	}
	return funcs, nil
}

// literal binds c with no guess about any pointer.
func (b *builder) literal(c *cmodel.Func, name string) (*Func, error) {
	f := &Func{Name: name, C: c}
	b.declareParams(f, c.Prototype.ParamNames())
	for _, p := range f.Params {
		switch t := p.C.Type; {
		case !isData(t):
		case t.Elem.Kind == cmodel.Void || t.Elem.Kind == cmodel.Opaque:
			p.Role = Raw
		default:
			p.Role, p.Type, p.Optional = Ref, b.typeOf(t.Elem), true
		}
	}
	return f, b.finish(f)
}

// isData tells a pointer to data from a handle or a function pointer.
func isData(t *cmodel.Type) bool { return t.Kind == cmodel.Pointer && t.Decl == nil && !isCallback(t) }

func (b *builder) declareParams(f *Func, cNames []string) {
	var taken []string
	for i, c := range f.C.Params {
		c.Name = cmp.Or(cNames[i], fmt.Sprint("arg", i))
		p := &Param{C: c, Name: paramName(b.Words, c.Name, taken), Type: b.typeOf(c.Type)}
		f.Params, taken = append(f.Params, p), append(taken, p.Name)
	}
}

// finish decides the result and places the arguments.
func (b *builder) finish(f *Func) error {
	switch t := f.C.Result; {
	case t.Kind == cmodel.Void:
		f.Void = true
	case f.Reviewed && isData(t) && t.Elem.Char:
		f.Result = new(word("string"))
	case b.typeOf(t).Expr != b.pkg.Status.Name:
		f.Result = new(b.typeOf(t))
	}
	for i, arch := range architectures {
		var err error
		if f.Layouts[i], err = arch.place(f); err != nil {
			return fmt.Errorf("%s: %s: %w", f.C.Pos, f.C.Symbol, err)
		}
	}
	return nil
}

// link fills in what refers to other functions.
func (b *builder) link() {
	byC := map[string]*Func{}
	for _, f := range slices.Backward(b.pkg.Funcs) {
		byC[f.C.Symbol] = f
	}
	for _, f := range b.pkg.Funcs {
		if name := b.apiName(f.C); name != f.C.Symbol {
			byC[name] = byC[f.C.Symbol]
		}
	}
	for _, f := range b.pkg.Funcs {
		group := cmp.Or(f.C.Group, "older")
		f.File = "z" + strings.ToLower(mixedCaps(nil, b.unprefixed(strings.TrimSuffix(group, "_DEPRECATED"))))
		if f.C.Group != "" {
			f.Reference = strings.ReplaceAll(b.Rules.Reference, "{group}", strings.ReplaceAll(group, "_", "__"))
		}
		for _, name := range f.C.Returns {
			if c := b.constants[name]; c != nil && c.Type == b.pkg.Status.Name && c.Value != 0 && c != f.Ready {
				f.Errors = append(f.Errors, c.Name)
			}
		}
		for _, other := range b.pkg.Funcs {
			if other.C == f.C && other != f {
				f.SeeAlso = append(f.SeeAlso, other.Name)
			}
		}
		// Some comments list their whole group, which helps nobody.
		for _, name := range f.C.SeeAlso[:min(len(f.C.SeeAlso), maxRelated)] {
			if other := byC[name]; other != nil && other.C != f.C && !slices.Contains(f.SeeAlso, other.Name) {
				f.SeeAlso = append(f.SeeAlso, other.Name)
			}
		}
		for _, p := range f.Params {
			if p.by != "" {
				b.linkSizer(f, p, byC[p.by])
			}
		}
	}
}

const maxRelated = 12

// linkSizer checks that the function that sizes p takes only what f has, and gives an integer.
func (b *builder) linkSizer(f *Func, p *Param, by *Func) {
	fits := by != nil && len(by.Outputs()) == 2 && strings.Contains(by.Outputs()[0].Type, "int")
	if !fits || slices.ContainsFunc(by.Inputs(), func(v Var) bool { return f.InputOfType(v.Type) == "" }) {
		b.errs = append(b.errs, fmt.Errorf("%s: %s cannot size %s of %s", p.rule, p.by, p.C.Name, f.C.Symbol))
	}
	p.By = by
}
