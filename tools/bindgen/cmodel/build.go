package cmodel

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"modernc.org/cc/v4"
	"modernc.org/token"
)

// builder turns the parser's tree into a Header.
type builder struct {
	dir      string
	plain    []string
	header   *Header
	typedefs map[string]*Decl
	bodies   map[string]*Decl // records, enums and handles, by what identifies them
	comments comments
	errs     []error
}

func newBuilder(options Options) *builder {
	return &builder{
		dir: options.Dir, plain: options.Plain, header: &Header{Renames: map[string]string{}},
		typedefs: map[string]*Decl{}, bodies: map[string]*Decl{}, comments: comments{},
	}
}

func (b *builder) pos(p token.Position) Pos {
	if rest, ok := strings.CutPrefix(p.Filename, userRoot); ok {
		return Pos{filepath.Join(b.dir, rest), p.Line}
	}
	return Pos{p.Filename, p.Line}
}

func (b *builder) build(ast *cc.AST) (*Header, error) {
	for unit := ast.TranslationUnit; unit != nil; unit = unit.TranslationUnit {
		external := unit.ExternalDeclaration
		file := external.Position().Filename
		if d := external.Declaration; d != nil && (strings.HasPrefix(file, userRoot) || file == mainFile) {
			b.declaration(d)
		}
	}
	b.macros(ast.Macros)
	return b.header, errors.Join(b.errs...)
}

func (b *builder) declaration(d *cc.Declaration) {
	if d.InitDeclaratorList == nil && d.DeclarationSpecifiers != nil {
		b.typeOf(d.DeclarationSpecifiers.Type(), d.Position())
	}
	for list := d.InitDeclaratorList; list != nil; list = list.InitDeclaratorList {
		switch declarator := list.InitDeclarator.Declarator; {
		case declarator.IsTypename():
			b.typedef(d, declarator)
		case declarator.Type().Kind() == cc.Function && !declarator.IsStatic():
			b.function(d, declarator)
		}
	}
}

func sources(n cc.Node) []string {
	var texts []string
	for _, t := range cc.NodeTokens(n) {
		texts = append(texts, t.SrcStr())
	}
	return texts
}

func (b *builder) typedef(d *cc.Declaration, declarator *cc.Declarator) {
	name := declarator.Name()
	if b.typedefs[name] != nil || slices.Contains(b.plain, name) {
		return
	}
	var decl *Decl
	if specifiers := sources(d.DeclarationSpecifiers); len(specifiers) == 2 && len(sources(declarator)) == 1 {
		decl = b.typedefs[specifiers[1]]
	}
	if decl == nil {
		t := b.typeOf(declarator.Type(), declarator.Position())
		if decl = t.Decl; decl == nil {
			decl = b.declare(t, declarator.Position())
			if t.Kind == Pointer && t.Elem.Kind == Opaque {
				b.bodies[handleKey(declarator.Type().(*cc.PointerType).Elem())] = decl
			}
		}
	}
	decl.Typedefs = append(decl.Typedefs, name)
	b.typedefs[name] = decl
}

func (b *builder) declare(t *Type, at token.Position) *Decl {
	t.Decl = &Decl{Pos: b.pos(at), Type: t}
	b.header.Decls = append(b.header.Decls, t.Decl)
	return t.Decl
}

func (b *builder) function(d *cc.Declaration, declarator *cc.Declarator) {
	symbol := declarator.Name()
	if slices.ContainsFunc(b.header.Funcs, func(f *Func) bool { return f.Symbol == symbol }) {
		return
	}
	tokens := sources(d)
	at := declarator.Position()
	t := b.typeOf(declarator.Type(), at)
	f := &Func{
		Pos: b.pos(at), Symbol: symbol, Prototype: spell(tokens), Params: t.Params, Result: t.Elem,
		Supplied: d.Position().Filename == mainFile,
	}
	if !f.Supplied {
		// A renamed function's name token lies in the macro, but its parenthesis does not.
		all := cc.NodeTokens(d)
		f.Pos = b.pos(all[len(all)-1].Position())
		f.Doc = b.comments.before(f.Pos)
		f.Deprecated = f.Deprecated || slices.Contains(tokens, "deprecated")
	}
	b.header.Funcs = append(b.header.Funcs, f)
}

func (b *builder) macros(macros map[string]*cc.Macro) {
	for name, m := range macros {
		if m.IsFnLike || !strings.HasPrefix(m.Position().Filename, userRoot) {
			continue
		}
		list := m.ReplacementList()
		if len(list) == 4 && macros[list[0].SrcStr()] != nil && list[1].SrcStr() == "(" {
			list = list[2:3] // inside the macro that would add a per-thread suffix
		}
		if len(list) == 1 && isName(list[0].SrcStr()) {
			b.header.Renames[name] = list[0].SrcStr()
			continue
		}
		if value, ok := integer(m.Value()); ok {
			c := &Constant{Pos: b.pos(m.Position()), Name: name, Value: value, Type: b.typeOf(m.Type(), m.Position())}
			b.header.Constants = append(b.header.Constants, c)
		}
	}
	slices.SortFunc(b.header.Constants, func(x, y *Constant) int {
		return cmp.Or(cmp.Compare(x.Pos.File, y.Pos.File), cmp.Compare(x.Pos.Line, y.Pos.Line))
	})
}

func integer(v cc.Value) (int64, bool) {
	switch v := v.(type) {
	case cc.Int64Value:
		return int64(v), true
	case cc.UInt64Value:
		return int64(v), true
	}
	return 0, false
}

func (b *builder) failf(at token.Position, format string, args ...any) {
	b.errs = append(b.errs, fmt.Errorf("%s: %s", b.pos(at), fmt.Sprintf(format, args...)))
}
