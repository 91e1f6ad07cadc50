package goapi

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cubind/cubind/tools/bindgen/cmodel"
	"github.com/cubind/cubind/tools/bindgen/rules"
)

func recordType(d *cmodel.Decl) Type {
	return Type{Class: Aggregate, Size: d.Type.Size, Align: d.Type.Align, Floats: hasFloats(d.Type)}
}

func hasFloats(t *cmodel.Type) bool {
	if t.Kind == cmodel.Array {
		return hasFloats(t.Elem)
	}
	return t.Kind == cmodel.Float ||
		isRecord(t) && slices.ContainsFunc(t.Decl.Fields, func(f cmodel.Field) bool { return hasFloats(f.Type) })
}

// record lays out a struct or union that already has its Go name.
func (b *builder) record(d *cmodel.Decl, c, doc string) {
	r := &Record{Type: b.named[d], C: c, Doc: doc}
	b.pkg.Records = append(b.pkg.Records, r)
	if d.Type.Kind == cmodel.Union {
		b.union(r, d, 0)
	} else {
		b.fields(r, d, 0)
	}
	r.pad()
}

func (b *builder) fields(r *Record, d *cmodel.Decl, base int64) {
	for _, f := range d.Fields {
		switch {
		case f.Name != "":
			r.Fields = append(r.Fields, b.field(r, f, base))
		case f.Type.Kind == cmodel.Union && len(f.Type.Decl.Fields) > 1:
			b.union(r, f.Type.Decl, base+f.Offset)
		default: // an anonymous struct, or a union of one
			b.fields(r, f.Type.Decl, base+f.Offset)
		}
	}
}

// union adds a field for a union's storage, and its members.
func (b *builder) union(r *Record, d *cmodel.Decl, offset int64) {
	unit := min(d.Type.Align, 8)
	storage := Field{Name: "union", Type: arrayOf(d.Type.Size/unit, b.types[fmt.Sprint("uint", unit*8)]), Offset: offset}
	if len(r.Members) > 0 {
		storage.Name += fmt.Sprint(offset)
	}
	r.Fields = append(r.Fields, storage)
	var add func(d *cmodel.Decl, base int64)
	add = func(d *cmodel.Decl, base int64) {
		for _, f := range d.Fields {
			if f.Name == "" {
				add(f.Type.Decl, base+f.Offset)
				continue
			}
			member := b.field(r, f, base)
			member.Storage = storage.Name
			r.Members = append(r.Members, member)
		}
	}
	add(d, offset)
}

func (b *builder) field(r *Record, f cmodel.Field, base int64) Field {
	name := mixedCaps(b.Words, f.Name)
	for slices.ContainsFunc(slices.Concat(r.Fields, r.Members), func(other Field) bool { return other.Name == name }) {
		name += "Field"
	}
	inner, path := f.Type, f.Name
	for inner.Kind == cmodel.Array {
		inner, path = inner.Elem, path+"[0]"
	}
	if _, named := b.named[inner.Decl]; isRecord(inner) && !named {
		t := recordType(inner.Decl)
		t.Expr = b.claim(r.Expr+name, r.C+"."+f.Name, "Type")
		b.named[inner.Decl], b.types[t.Expr] = t, t
		b.record(inner.Decl, fmt.Sprintf("__typeof__(((%s *)0)->%s)", r.C, path), fmt.Sprintf("the type of [%s.%s]", r.Expr, name))
	}
	field := Field{Name: name, C: f.Name, Type: b.typeOf(f.Type), Offset: base + f.Offset}
	for _, line := range b.Rules.Fields {
		if !rules.Match(line.Words[0], r.Expr+"."+name) {
			continue
		}
		b.used[line.Pos] = true
		if t, err := b.parseType(line.Words[1]); err != nil || t.Size != field.Type.Size {
			b.mismatch(line.Errorf("%s is not a known type of %d bytes, as %s.%s needs", line.Words[1], field.Type.Size, r.Expr, name))
		} else {
			field.Type = t
		}
	}
	return field
}

// pad makes every gap a blank field, so that the layout does not depend on Go's
// alignment rules, and raises the alignment as far as Go can.
func (r *Record) pad() {
	var fields []Field
	end, align := int64(0), int64(1)
	gap := func(until int64) {
		if until > end {
			fields = append(fields, Field{Name: "_", Type: arrayOf(until-end, Type{Expr: "byte", Size: 1}), Offset: end})
		}
	}
	for _, f := range r.Fields {
		gap(f.Offset)
		fields, end = append(fields, f), f.Offset+f.Type.Size
		if !strings.HasSuffix(f.Type.Expr, "byte") {
			align = max(align, f.Type.Align)
		}
	}
	gap(r.Size)
	if want := min(r.Align, 8); align < want {
		fields = slices.Insert(fields, 0, Field{Name: "_", Type: Type{Expr: fmt.Sprint("[0]uint", want*8)}})
	}
	r.Fields = fields
}
