package ptx

import (
	"cmp"
	"strings"
)

// function reads what follows .entry or .func: a declaration, or a definition.
func (p *parser) function(kernel bool) {
	f, scope := &Function{Kernel: kernel, Line: p.last.line}, &Scope{Parent: p.module.Scope}
	if p.accept(".attribute") {
		p.attribute()
	}
	if !kernel {
		f.Results = p.parameters(scope)
	}
	f.Name = p.take(nameToken)
	f.Params = p.parameters(scope)
	p.directives(f)

	known := p.module.byName[f.Name]
	if known == nil {
		known = f
		p.module.byName[f.Name] = f
		p.module.Functions = append(p.module.Functions, f)
	}
	if p.accept(";") {
		return
	}
	p.expect("{")
	if known.Scopes != nil {
		Fail(f.Line, "%s is defined twice", f.Name)
	}
	p.source, p.defined = nil, append(p.defined, f.Name)
	p.block(f, scope)
	*known = *f
}

func (p *parser) parameters(scope *Scope) (list []*Variable) {
	if p.accept("(") {
		p.each(")", func() {
			word := p.next()
			p.check(word == ".param" || word == ".reg")
			v := p.variable(p.typeOf(spaceOf(word)))
			p.declare(scope, v)
			list = append(list, v)
		})
	}
	return list
}

// directives reads what stands between a function's parameters and its body.
func (p *parser) directives(f *Function) {
	for p.ahead.kind == dotToken {
		word := p.next()
		if word == ".pragma" {
			p.skipTo(";")
			continue
		}
		size := [3]int{1, 1, 1}
		for i := 0; p.ahead.kind == numberToken; i++ {
			p.check(i < len(size))
			size[i] = min(p.count(), 1<<10)
			p.accept(",")
		}
		switch word {
		case ".maxntid":
			f.MaxThreads = size[0] * size[1] * size[2]
		case ".reqntid":
			f.MaxThreads, f.RequiredThreads = size[0]*size[1]*size[2], size
		case ".reqnctapercluster", ".explicitcluster", ".blocksareclusters":
			f.ClusterDirective = cmp.Or(f.ClusterDirective, word)
			if word == ".reqnctapercluster" {
				f.RequiredCluster = size
			}
		}
	}
}

// block reads statements up to the brace that closes a scope.
func (p *parser) block(f *Function, scope *Scope) {
	p.enter()
	f.Scopes = append(f.Scopes, scope)
	for !p.accept("}") {
		p.statement(f, scope)
	}
	p.leave()
}

func (p *parser) statement(f *Function, scope *Scope) {
	external := p.accept(".extern")
	switch word := p.next(); word {
	case ";":
	case "{":
		p.block(f, &Scope{Parent: scope})
	case ".loc":
		p.location()
	case ".file":
		p.file()
	case ".pragma":
		p.skipTo(";")
	case ".reg", ".param", ".local", ".shared", ".global", ".const":
		p.variables(scope, spaceOf(word), external)
	case "@":
		guard := &Operand{Not: p.accept("!"), Name: p.take(nameToken)}
		p.take(nameToken)
		p.instruction(f, scope, guard)
	default:
		p.check(p.last.kind == nameToken)
		if p.accept(":") {
			p.label(f, scope, word)
		} else {
			p.instruction(f, scope, nil)
		}
	}
}

func (p *parser) label(f *Function, scope *Scope, name string) {
	if _, twice := scope.labels[name]; twice {
		Fail(p.last.line, "the label %s is defined twice", name)
	}
	label := Label{Index: len(f.Body)}
	switch {
	case p.accept(".branchtargets"), p.accept(".calltargets"):
		p.each(";", func() { label.Targets = append(label.Targets, p.take(nameToken)) })
	case p.accept(".callprototype"):
		p.skipTo(";")
	}
	if scope.labels == nil {
		scope.labels = map[string]Label{}
	}
	scope.labels[name] = label
}

// instruction reads the rest of an instruction whose name was the last token.
func (p *parser) instruction(f *Function, scope *Scope, guard *Operand) {
	in := Instruction{Guard: guard, Scope: scope, Line: p.last.line, Source: p.source}
	name := p.last.text
	in.Opcode = name + p.suffix()
	p.each(";", func() { in.Operands = append(in.Operands, p.operand()) })
	f.Body = append(f.Body, in)
}

// suffix reads a run of words that start with a dot.
func (p *parser) suffix() string {
	var text strings.Builder
	for p.ahead.kind == dotToken {
		text.WriteString(p.next())
	}
	return text.String()
}
