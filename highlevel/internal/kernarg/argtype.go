package kernarg

import (
	"reflect"
	"slices"
	"sync"
	"unsafe"

	"github.com/cubind/cubind/highlevel/internal/layout"
	"github.com/cubind/cubind/internal/plaindata"
)

// argType is what a Go type means as a kernel's argument. It is worked out once, by reflection.
type argType struct {
	word   unsafe.Pointer // the first of an interface that holds the type
	form   argForm
	size   int     // in C
	pieces []piece // of the form inPieces
}

type argForm int

const (
	plainValue  argForm = iota // its bytes are C's
	justView                   // the interface's data word is the address of a V, or nil
	justUse                    // it is the address of a U
	nullPointer                // the untyped nil
	inPieces
)

// piece is one field of a C value, and where to find it in the Go value.
type piece struct {
	kind         pieceKind
	offset, size int // in C
	// path leads from an interface's data word to the field. The first offset is added to
	// that word. Each further one follows a pointer, and is added to it.
	path []uintptr
}

type pieceKind int

const (
	plainPiece     pieceKind = iota
	viewPiece                // the path ends at a V
	usePiece                 // at a U
	interfacePiece           // at an M
)

const (
	pointerSize = 8
	// maxArgSize is above what CUDA allows for all of a kernel's parameters together.
	maxArgSize = 64 << 10
	// largeStruct is the size in C above which a pointer to a struct can stand for the struct.
	largeStruct = 64
	// maxEmbedding is how deep a view may be embedded. A type can embed a pointer to itself.
	maxEmbedding = 8
)

var nilType = &argType{form: nullPointer, size: pointerSize}

// Types knows the three types of a [Binder], and remembers what every other type means as an argument.
type Types struct {
	view, use, iface reflect.Type
	known            sync.Map // argKey to *argType
}

// NewTypes is for a package variable. M is an interface type.
func NewTypes[V, U, M any]() *Types {
	return &Types{view: reflect.TypeFor[V](), use: reflect.TypeFor[U](), iface: reflect.TypeFor[M]()}
}

// argKey tells apart the two meanings of a struct that embeds a view and has other
// fields too: it is that view for a pointer's size, and a C struct for any other.
type argKey struct {
	goType     reflect.Type
	forPointer bool
}

// of returns nil for a type that cannot be an argument.
func (ts *Types) of(goType reflect.Type, paramSize int) *argType {
	if goType == nil {
		return nilType
	}
	key := argKey{goType, paramSize == pointerSize}
	if known, ok := ts.known.Load(key); ok {
		return known.(*argType)
	}
	t := new(argType)
	asPointer, isPointer := ts.findMemory(goType)
	var asStruct structBuilder
	switch {
	case plaindata.Is(goType):
		t.size = int(goType.Size())
	case (!isPointer || !key.forPointer) && asStruct.add(ts, goType, []uintptr{0}):
		t.form, t.size, t.pieces = inPieces, asStruct.size, asStruct.pieces
	case !key.forPointer && goType.Kind() == reflect.Pointer && goType.Elem().Kind() == reflect.Struct &&
		asStruct.add(ts, goType.Elem(), []uintptr{0, 0}) && asStruct.size > largeStruct:
		t.form, t.size, t.pieces = inPieces, asStruct.size, asStruct.pieces
	case isPointer:
		t.form, t.size, t.pieces = inPieces, pointerSize, []piece{asPointer}
	default:
		return nil
	}
	if isPointerShaped(goType) && t.form == inPieces { // the data word is the value, and not its address
		for i := range t.pieces {
			t.pieces[i].path = t.pieces[i].path[1:]
		}
	}
	if t.size == pointerSize && len(t.pieces) == 1 && t.pieces[0].kind == viewPiece && slices.Equal(t.pieces[0].path, []uintptr{0}) {
		t.form = justView
	}
	if goType == ts.use {
		t.form = justUse
	}
	t.word, _ = wordsOf(new(reflect.Zero(goType).Interface()))
	ts.known.Store(key, t)
	return t
}

// isPointerShaped reports whether an interface holds values of a type in its data word.
// That word is then nil for the zero value, and otherwise it is never nil.
func isPointerShaped(t reflect.Type) bool {
	_, data := wordsOf(new(reflect.Zero(t).Interface()))
	return data == nil
}

// offsetBy returns the path to a field of what a path leads to.
func offsetBy(path []uintptr, offset uintptr) []uintptr {
	path = slices.Clone(path)
	path[len(path)-1] += offset
	return path
}

// findMemory finds the view, buffer or use that a type is, points to or embeds. Of several
// it takes the least deeply embedded, as Go does for the type's methods.
func (ts *Types) findMemory(t reflect.Type) (found piece, ok bool) {
	for depth := range maxEmbedding + 1 {
		if found, ok = ts.findMemoryWithin(t, []uintptr{0}, depth); ok {
			return found, true
		}
	}
	return found, false
}

func (ts *Types) findMemoryWithin(t reflect.Type, path []uintptr, depth int) (piece, bool) {
	switch {
	case t == ts.use:
		return piece{kind: usePiece, path: path}, true
	case t == ts.iface:
		return piece{kind: interfacePiece, path: path}, true
	case t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Struct:
		return ts.findMemoryWithin(t.Elem(), append(slices.Clone(path), 0), depth)
	case ts.startsWithView(t):
		return piece{kind: viewPiece, path: path}, true
	case t.Kind() != reflect.Struct || depth == 0:
		return piece{}, false
	}
	for field := range t.Fields() {
		if field.Anonymous {
			if found, ok := ts.findMemoryWithin(field.Type, offsetBy(path, field.Offset), depth-1); ok {
				return found, true
			}
		}
	}
	return piece{}, false
}

// startsWithView reports whether t is one of the views or buffers of V's package.
func (ts *Types) startsWithView(t reflect.Type) bool {
	for t.Kind() == reflect.Struct && t.NumField() > 0 && t.PkgPath() == ts.view.PkgPath() {
		if first := t.Field(0); !first.Anonymous && first.Type != ts.view {
			break
		}
		t = t.Field(0).Type
	}
	return t == ts.view
}

// structBuilder lays a Go value out as C would, with a pointer in the place of each view.
type structBuilder struct {
	pieces      []piece
	size, align int
}

// add appends a value of a type, and reports whether it can be part of an argument.
func (b *structBuilder) add(ts *Types, t reflect.Type, path []uintptr) bool {
	if plaindata.Is(t) {
		if t.Size() > 0 {
			b.place(structBuilder{[]piece{{size: int(t.Size()), path: path}}, int(t.Size()), t.Align()})
		}
		return true
	}
	if found, ok := ts.findMemoryWithin(t, path, 0); ok {
		b.place(structBuilder{[]piece{found}, pointerSize, pointerSize})
		return true
	}
	var inner structBuilder
	switch t.Kind() {
	case reflect.Struct:
		for field := range t.Fields() {
			if !inner.add(ts, field.Type, offsetBy(path, field.Offset)) {
				return false
			}
		}
	case reflect.Array:
		for i := range t.Len() {
			if inner.size > maxArgSize || !inner.add(ts, t.Elem(), offsetBy(path, uintptr(i)*t.Elem().Size())) {
				return false
			}
		}
	}
	if len(inner.pieces) == 0 {
		return false
	}
	inner.size = layout.RoundUp(inner.size, inner.align)
	b.place(inner)
	return true
}

func (b *structBuilder) place(field structBuilder) {
	offset := layout.RoundUp(b.size, field.align)
	for _, p := range field.pieces {
		p.offset += offset
		b.pieces = append(b.pieces, p)
	}
	b.size, b.align = offset+field.size, max(b.align, field.align)
}
