package goapi

import (
	"maps"
	"slices"
	"strings"

	"github.com/cubind/cubind/tools/bindgen/cmodel"
	"github.com/cubind/cubind/tools/bindgen/rules"
)

func (b *builder) buildConstants() {
	for _, d := range b.Header.Decls {
		for _, c := range d.Enumerators {
			b.constant(c.Name, c.Value, b.named[d].Expr)
		}
	}
	for _, c := range b.Header.Constants {
		if b.public(c.Name) {
			b.constant(c.Name, c.Value, b.macroType(c))
		}
	}
	for _, macro := range b.renamesInOrder() {
		if target := b.constants[b.Header.Renames[macro]]; target != nil {
			b.constant(macro, target.Value, target.Type)
		}
	}
	b.describeStatuses(b.Rules.Meanings, func(c *Constant, line rules.Line) { c.Meaning = line.Text(1) })
	b.describeStatuses(b.Rules.Installation, func(c *Constant, _ rules.Line) { c.Installation = true })
}

// public tells the API's macros from include guards and the like.
func (b *builder) public(macro string) bool {
	return slices.ContainsFunc(b.Rules.Prefixes, func(prefix string) bool { return strings.HasPrefix(macro, prefix) })
}

func (b *builder) renamesInOrder() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(b.Header.Renames)), func(macro string) bool { return !b.public(macro) })
}

func (b *builder) macroType(c *cmodel.Constant) string {
	for _, line := range b.Rules.Flags {
		if slices.ContainsFunc(line.Words[2:], func(pattern string) bool { return rules.Match(pattern, c.Name) }) {
			b.used[line.Pos] = true
			return b.types[line.Words[0]].Expr
		}
	}
	if c.Type.Decl != nil || c.Type.Kind == cmodel.Pointer {
		return b.typeOf(c.Type).Expr
	}
	return ""
}

func (b *builder) constant(c string, value int64, typeName string) {
	constant := &Constant{Name: b.claim(b.goName(c), c, "Value"), C: c, Type: typeName, Value: value}
	b.constants[c] = constant
	if i := slices.IndexFunc(b.pkg.Enums, func(e *Enum) bool { return e.Name == typeName }); i >= 0 {
		b.pkg.Enums[i].Values = append(b.pkg.Enums[i].Values, constant)
	} else {
		b.pkg.Constants = append(b.pkg.Constants, constant)
	}
}

func (b *builder) describeStatuses(lines []rules.Line, describe func(*Constant, rules.Line)) {
	for _, line := range lines {
		if c := b.constants[line.Words[0]]; c != nil {
			b.used[line.Pos] = true
			describe(c, line)
		}
	}
}
