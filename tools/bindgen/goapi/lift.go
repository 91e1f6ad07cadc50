package goapi

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cubind/cubind/tools/bindgen/cmodel"
	"github.com/cubind/cubind/tools/bindgen/rules"
)

// lift gives each parameter its role: by the last rule that matches it, or else
// by its type.
func (b *builder) lift(f *Func, cNames []string, blocks []*rules.Func) error {
	b.declareParams(f, cNames)
	chosen := map[*Param]rules.Param{}
	for _, block := range blocks {
		for _, rule := range block.Params {
			for _, p := range f.Params {
				if rules.Match(rule.Pattern, p.C.Name) {
					chosen[p] = rule
				}
			}
		}
		if err := b.applyBlock(f, block); err != nil {
			return err
		}
	}
	for _, p := range f.Params {
		if rule, ok := chosen[p]; ok {
			p.rule, p.decided = rule.Pos, true
			if err := b.applyRule(f, p, rule); err != nil {
				return rule.Errorf("%s of %s: %v", p.C.Name, f.C.Symbol, err)
			}
		}
	}
	for _, p := range f.Params {
		if !p.decided && !b.applyDefault(p) {
			return fmt.Errorf("%s: no rule in %s decides the pointer %s of %s", f.C.Pos, b.Rules.Pos.File, p.C.Name, f.C.Symbol)
		}
		if p.Role == Count && p.Lead() == nil && slices.ContainsFunc(p.Users, needsLead) {
			return fmt.Errorf("%s: %s of %s needs a required slice of its full length", p.Users[0].rule, p.C.Name, f.C.Symbol)
		}
	}
	return b.finish(f)
}

func needsLead(p *Param) bool {
	return p.Input() != "" || p.Role == Cells || p.Role == Fill && p.by == ""
}

func (b *builder) applyBlock(f *Func, block *rules.Func) error {
	f.Notes = append(f.Notes, block.Notes...)
	if block.Ready {
		if f.Ready = b.constants[b.Rules.NotReady]; f.Ready == nil {
			return block.Errorf("@ready needs a notready line that names a status")
		}
	}
	if block.Release != nil {
		var err error
		if f.Release, err = f.param(block.Release.Words[0]); err != nil {
			return block.Release.Errorf("%v", err)
		}
	}
	return nil
}

// applyDefault decides the parameters whose type leaves little doubt.
func (b *builder) applyDefault(p *Param) bool {
	t := p.C.Type
	if !isData(t) {
		return !isCallback(t)
	}
	switch elem := t.Elem; {
	case elem.Char && elem.Const:
		p.Role = String
	case isRecord(elem) && elem.Const:
		p.Role, p.Type = Ref, b.typeOf(elem)
	case isData(elem) && elem.Elem.Char && elem.Elem.Const:
		p.Role = OutString
	case elem.Const || elem.Char || elem.Kind == cmodel.Void || isData(elem):
		return false
	default:
		p.Role, p.Type = Out, b.typeOf(elem)
	}
	return true
}

// param finds the first parameter that matches a pattern.
func (f *Func) param(pattern string) (*Param, error) {
	for _, p := range f.Params {
		if rules.Match(pattern, p.C.Name) {
			return p, nil
		}
	}
	return nil, fmt.Errorf("%s has no parameter %s", f.C.Symbol, pattern)
}

var pointerRoles = map[string]Role{
	"out": Out, "inout": InOut, "indirect": Indirect, "ref": Ref, "strings": Strings, "slice": Slice, "image": Image,
	"fill": Fill, "text": Text, "list": List, "borrowed": Borrowed, "args": Args, "terminated": Terminated,
	"cells": Cells, "buffers": Buffers,
}

func (b *builder) applyRule(f *Func, p *Param, rule rules.Param) error {
	_, p.Optional = rule.Options["optional"]
	_, p.Kept = rule.Options["kept"]
	_, p.Ones = rule.Options["ones"]
	if name, ok := rule.Options["refuse"]; ok {
		if p.Constant = b.constants[name]; p.Constant == nil {
			return fmt.Errorf("unknown constant %s", name)
		}
	}
	switch rule.Role {
	case "value":
		b.backfill(rule.Args[0], p.Type)
		t, err := b.parseType(rule.Args[0])
		if err == nil && (t.Class != Integer || p.Type.Class != Integer || t.Size > 8) {
			err = errors.New("only an integer or a pointer can take another type")
		}
		// Go has one type for a set of flags, even where C passes it at two widths.
		p.Type = t
		return err
	case "fixed":
		if p.Role, p.Constant = Fixed, b.constants[rule.Args[0]]; p.Constant == nil {
			return fmt.Errorf("unknown constant %s", rule.Args[0])
		}
		return nil
	case "callback":
		return b.applyCallback(f, p, rule)
	}
	if !isData(p.C.Type) {
		return fmt.Errorf("the role %s needs a pointer to data", rule.Role)
	}
	p.Role, p.Type = pointerRoles[rule.Role], b.typeOf(p.C.Type.Elem)
	switch p.Role {
	case Out, InOut, Indirect, Ref:
		return b.applySingle(p, rule)
	default:
		return b.applyArray(f, p, rule)
	}
}

func (b *builder) applySingle(p *Param, rule rules.Param) error {
	if len(rule.Args) > 0 {
		elem := p.C.Type.Elem
		t, err := b.parseType(rule.Args[0])
		if err != nil {
			return err
		}
		if elem.Kind != cmodel.Void && t.Class != Aggregate && t.Class != p.Type.Class {
			return fmt.Errorf("%s cannot stand for %s", t.Expr, p.Type.Expr)
		}
		p.Type = t
	} else if p.C.Type.Elem.Kind == cmodel.Void {
		return errors.New("a void pointer needs a type")
	}
	if (p.Role == InOut || p.Role == Indirect) && p.Type.Class != Integer {
		return fmt.Errorf("the role %s needs an integer", rule.Role)
	}
	return nil
}

func (b *builder) applyArray(f *Func, p *Param, rule rules.Param) error {
	switch p.Role {
	case Args:
		p.Type = word("cubind.Arg")
	case Cells:
		p.Type = b.types["uint64"]
	case Borrowed:
		if !isData(p.C.Type.Elem) {
			return errors.New("the role borrowed needs a pointer to a pointer")
		}
		p.Type = b.typeOf(p.C.Type.Elem.Elem)
	case Buffers:
		sizes, err := f.serve(p, rule.Args[1], Sizes)
		if err != nil || !isData(sizes.C.Type) {
			return errors.Join(err, errors.New("the sizes must be an array"))
		}
	default:
	}
	if err := b.applyOptions(p, rule); err != nil {
		return err
	}
	if p.Role == Text && (p.Size == 0) == (p.by == "") || p.Role == Fill && p.by == "" && len(rule.Args) == 0 {
		return errors.New("the size must come from exactly one place")
	}
	if len(rule.Args) == 0 {
		return nil
	}
	pattern, fewer, hasFewer := strings.Cut(rule.Args[0], "-")
	var err error
	if hasFewer {
		if p.Fewer, err = strconv.Atoi(fewer); err != nil {
			return fmt.Errorf("%q is not a count", rule.Args[0])
		}
	}
	if p.Count, err = f.serve(p, pattern, Count); err != nil {
		return err
	}
	return b.typeCount(p, rule)
}

func (b *builder) typeCount(p *Param, rule rules.Param) error {
	t := p.Count.C.Type
	_, p.Count.Filled = rule.Options["filled"]
	if isData(t) {
		t = t.Elem
	} else if p.Role == List || p.Role == Borrowed || p.Count.Filled {
		return fmt.Errorf("the count %s is not passed by address", p.Count.C.Name)
	}
	if t.Kind != cmodel.Int {
		return fmt.Errorf("the count %s is not an integer", p.Count.C.Name)
	}
	p.Count.Type = b.typeOf(t)
	return nil
}

func (b *builder) applyOptions(p *Param, rule rules.Param) error {
	p.by = rule.Options["by"]
	if text, ok := rule.Options["of"]; ok {
		t, err := b.parseType(text)
		if err != nil || t.Size != p.Type.Size {
			return fmt.Errorf("%s is not a known type of %d bytes", text, p.Type.Size)
		}
		p.Type = t
	}
	if text, ok := rule.Options["size"]; ok {
		var err error
		if p.Size, err = strconv.Atoi(text); err != nil || p.Size < 1 || p.Size > 1<<20 {
			return fmt.Errorf("the size %q is not between 1 and %d", text, 1<<20)
		}
	}
	return nil
}

// serve gives the parameter that matches a pattern a role in support of p.
func (f *Func) serve(p *Param, pattern string, role Role) (*Param, error) {
	helper, err := f.param(pattern)
	if err != nil {
		return nil, err
	}
	if helper.decided && helper.Role != role {
		return nil, fmt.Errorf("%s already has another role", helper.C.Name)
	}
	helper.Role, helper.decided, helper.Users = role, true, append(helper.Users, p)
	return helper, nil
}
