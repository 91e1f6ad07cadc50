package cmodel

import (
	"modernc.org/cc/v4"
	"modernc.org/token"
)

// typeOf converts a type. The position is for errors and for new declarations.
func (b *builder) typeOf(t cc.Type, at token.Position) *Type {
	converted := b.unqualified(t, at)
	if t.Attributes().IsConst() && converted.Kind != Pointer {
		qualified := *converted
		qualified.Const = true
		return &qualified
	}
	return converted
}

func (b *builder) unqualified(t cc.Type, at token.Position) *Type {
	if name := t.Typedef(); name != nil && b.typedefs[name.Name()] != nil {
		return b.typedefs[name.Name()].Type
	}
	out := &Type{Size: t.Size(), Align: int64(t.Align())}
	switch t := t.(type) {
	case *cc.PointerType:
		if handle := b.bodies[handleKey(t.Elem())]; handle != nil {
			return handle.Type
		}
		out.Kind, out.Elem = Pointer, b.typeOf(t.Elem(), at)
	case *cc.ArrayType:
		out.Kind, out.Elem, out.Len = Array, b.typeOf(t.Elem(), at), t.Len()
	case *cc.FunctionType:
		if t.IsVariadic() {
			b.failf(at, "a variadic function cannot be bound")
		}
		out.Kind, out.Elem = Function, b.typeOf(t.Result(), at)
		for _, p := range t.Parameters() {
			if p.Type().Kind() != cc.Void {
				out.Params = append(out.Params, Param{p.Name(), b.typeOf(p.Type(), at)})
			}
		}
	case *cc.StructType:
		out.Kind = Struct
		return b.record(out, t, at)
	case *cc.UnionType:
		out.Kind = Union
		return b.record(out, t, at)
	case *cc.EnumType:
		return b.enum(out, t, at)
	default:
		b.scalar(out, t, at)
	}
	return out
}

func (b *builder) scalar(out *Type, t cc.Type, at token.Position) {
	switch {
	case t.Kind() == cc.Void:
		out.Kind = Void
	case t.Kind() == cc.Float || t.Kind() == cc.Double:
		out.Kind = Float
	case cc.IsIntegerType(t) && t.Size() <= 8:
		out.Kind, out.Signed, out.Char = Int, cc.IsSignedInteger(t), t.Kind() == cc.Char
	default:
		b.failf(at, "the type %s cannot be bound", t)
	}
}

// handleKey identifies the pointers to one undefined struct, however they are spelled.
func handleKey(elem cc.Type) string {
	if s, ok := elem.(*cc.StructType); ok && s.IsIncomplete() {
		tag := s.Tag()
		return "*" + tag.SrcStr()
	}
	return "*"
}

type record interface {
	cc.Type
	Tag() cc.Token
	NumFields() int
	FieldByIndex(int) *cc.Field
}

func (b *builder) record(out *Type, t record, at token.Position) *Type {
	if t.IsIncomplete() || t.NumFields() == 0 {
		out.Kind = Opaque
		return out
	}
	tag := t.Tag()
	key := tag.SrcStr()
	if known := b.bodies[key]; known != nil {
		return known.Type
	}
	decl := b.declare(out, at)
	if decl.Tag = key; key != "" {
		b.bodies[key] = decl
	}
	for i := range t.NumFields() {
		field := t.FieldByIndex(i)
		if field.IsBitfield() || field.IsFlexibleArrayMember() && field.Type().IsIncomplete() {
			b.failf(at, "the field %s is a bit-field or has no size, and cannot be bound", field.Name())
		}
		decl.Fields = append(decl.Fields, Field{field.Name(), b.typeOf(field.Type(), at), field.Offset()})
	}
	return out
}

func (b *builder) enum(out *Type, t *cc.EnumType, at token.Position) *Type {
	out.Kind = Enum
	enumerators := t.Enumerators()
	if len(enumerators) == 0 {
		b.failf(at, "%s has no definition: the headers are damaged or from different versions", t)
		return out
	}
	key := "=" + enumerators[0].Token.SrcStr()
	if known := b.bodies[key]; known != nil {
		return known.Type
	}
	tag := t.Tag()
	decl := b.declare(out, at)
	decl.Tag, b.bodies[key] = tag.SrcStr(), decl
	for _, e := range enumerators {
		value, _ := integer(e.Value())
		decl.Enumerators = append(decl.Enumerators, &Constant{Pos: b.pos(e.Position()), Name: e.Token.SrcStr(), Value: value})
	}
	return out
}
