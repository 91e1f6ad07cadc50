// Package kernarg checks a kernel's arguments, and lays them out as C expects. It allocates nothing
// once it has seen an argument's type, and so has most of highlevel's use of package unsafe.
//
// It knows no stream and makes no driver call. What stands for a pointer is its caller's business: see [Binder].
package kernarg

import (
	"fmt"
	"reflect"
	"sync/atomic"
	"unsafe"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/gpuimage"
)

// Binder turns the three types that can stand for a pointer into addresses. V is a view without its
// element type, which the public views and buffers start with. U is a declared use, and M is an interface.
// The methods take values, since pointers would move every argument to the heap.
type Binder[V, U, M any] interface {
	View(V) (address uint64, err error) // it gets the zero value for a nil buffer
	Use(U) (address uint64, err error)
	Interface(M) (address uint64, err error)
}

// Params is a kernel's parameters. It is safe for concurrent use.
type Params struct {
	types *Types
	list  []param
	words int // of scratch, for all of them
}

// NewParams describes parameters by their sizes. Their kinds are ignored unless there is one for each.
func NewParams(types *Types, sizes []int, kinds []gpuimage.ParamKind) Params {
	params := Params{types: types, list: make([]param, len(sizes))}
	for i, size := range sizes {
		p := &params.list[i]
		p.size, p.word = size, params.words
		params.words += size/8 + 1
		if len(kinds) == len(sizes) {
			p.kind = kinds[i]
		}
	}
	return params
}

type param struct {
	size int
	kind gpuimage.ParamKind
	word int // where its value goes in the scratch
	// last is the type that was last accepted, which the next launch nearly always repeats.
	last atomic.Pointer[argType]
}

// Scratch holds the arguments of one launch at a time. The zero value is ready for use.
type Scratch struct {
	args   []cubind.Arg
	values []uint64
}

func invalid(format string, args ...any) error { return errs.Because(errs.ErrInvalid, format, args...) }

// wordsOf returns the words of an interface: its type, and a pointer itself or the
// address of any other value. Calling a method instead would move every argument to the heap.
func wordsOf(arg *any) (goType, data unsafe.Pointer) {
	words := (*[2]unsafe.Pointer)(unsafe.Pointer(arg))
	return words[0], words[1]
}

// Pack checks the arguments, copies them into the scratch, and returns them in the form that the driver takes.
// V, U and M are those that the parameters' [Types] were made for.
func Pack[V, U, M any, B Binder[V, U, M]](params *Params, s *Scratch, binder B, args []any) ([]cubind.Arg, error) {
	if len(args) != len(params.list) {
		return nil, invalid("it takes %d arguments, and got %d", len(params.list), len(args))
	}
	if len(s.args) < len(args) || len(s.values) < params.words {
		s.args = make([]cubind.Arg, max(len(s.args), len(args), 16))
		s.values = make([]uint64, max(len(s.values), params.words, 64))
	}
	for i := range args {
		p := &params.list[i]
		t := p.last.Load()
		goType, data := wordsOf(&args[i])
		var err error
		if t == nil || t.word != goType {
			if t, err = p.accept(params.types, i, reflect.TypeOf(args[i]), data); err != nil {
				return nil, err
			}
		}
		value := &s.values[p.word]
		s.args[i] = cubind.ArgOf(value)
		switch t.form {
		case plainValue:
			copyValue(unsafe.Pointer(value), data, t.size)
		case justView:
			var view V
			if data != nil {
				view = *(*V)(data)
			}
			*value, err = binder.View(view)
		case justUse:
			*value, err = binder.Use(*(*U)(data))
		case nullPointer:
			*value = 0
		default:
			err = packPieces(binder, unsafe.Pointer(value), data, t)
		}
		if err != nil {
			return nil, fmt.Errorf("argument %d: %w", i, err)
		}
	}
	return s.args[:len(args)], nil
}

// packPieces builds a C value at to from the Go value in an interface's data word.
// The casts hold because the argType was made from that value's type.
func packPieces[V, U, M any, B Binder[V, U, M]](binder B, to, data unsafe.Pointer, t *argType) (err error) {
	clear(unsafe.Slice((*byte)(to), t.size))
	for i := 0; i < len(t.pieces) && err == nil; i++ {
		p := &t.pieces[i]
		from, field := p.find(data), unsafe.Add(to, p.offset)
		switch {
		case from == nil:
			var none V
			_, err = binder.View(none)
		case p.kind == plainPiece:
			copyValue(field, from, p.size)
		case p.kind == usePiece:
			*(*uint64)(field), err = binder.Use(*(*U)(from))
		case p.kind == interfacePiece:
			*(*uint64)(field), err = binder.Interface(*(*M)(from))
		default:
			*(*uint64)(field), err = binder.View(*(*V)(from))
		}
	}
	return err
}

// find follows the piece's path from an interface's data word. It returns nil if it meets a nil pointer.
func (p *piece) find(data unsafe.Pointer) unsafe.Pointer {
	for step, offset := range p.path {
		if step > 0 {
			data = *(*unsafe.Pointer)(data)
		}
		if data == nil {
			return nil
		}
		data = unsafe.Add(data, offset)
	}
	return data
}

// copyValue spares the usual sizes a call.
func copyValue(to, from unsafe.Pointer, size int) {
	switch size {
	case 4:
		*(*[4]byte)(to) = *(*[4]byte)(from)
	case 8:
		*(*[8]byte)(to) = *(*[8]byte)(from)
	default:
		copy(unsafe.Slice((*byte)(to), size), unsafe.Slice((*byte)(from), size))
	}
}

// accept checks a value whose type is not the one that the parameter last had. data is its interface's data word.
func (p *param) accept(types *Types, index int, goType reflect.Type, data unsafe.Pointer) (*argType, error) {
	t := types.of(goType, p.size)
	if t == nil {
		return nil, invalid("argument %d is %v, which is no buffer or view (of a Growable, pass its View), and holds Go pointers", index, goType)
	}
	if t.size != p.size {
		return nil, invalid("argument %d is %v, of %d bytes, but the parameter has %d bytes%s", index, goType, t.size, p.size, p.hint())
	}
	kind := reflect.Pointer
	if t.form == plainValue {
		kind = goType.Kind()
	}
	isFloat, isInteger := kind == reflect.Float32 || kind == reflect.Float64, reflect.Int <= kind && kind <= reflect.Uintptr
	switch {
	case p.kind == gpuimage.Float && kind == reflect.Pointer, p.kind == gpuimage.Float && isInteger && !canBeFloatBits(data, kind, t.size):
		return nil, invalid("argument %d is %v, but the parameter is not an integer or a pointer%s", index, goType, p.hint())
	case p.kind == gpuimage.Integer && isFloat && bitsAt(data, t.size) != 0:
		return nil, invalid("argument %d is %v, but the parameter is an integer or a pointer", index, goType)
	case p.kind == gpuimage.Float && isInteger, p.kind == gpuimage.Integer && isFloat:
		return t, nil // this value will do, but the next has to be looked at too
	}
	p.last.Store(t)
	return t, nil
}

func (p *param) hint() string {
	if p.kind == gpuimage.Float {
		return fmt.Sprintf(": pass a float%d", 8*p.size)
	}
	return ""
}

func bitsAt(data unsafe.Pointer, size int) (bits uint64) {
	copyValue(unsafe.Pointer(&bits), data, size)
	return bits
}

// canBeFloatBits reports whether an integer can have been meant for a float. Zero is the same in
// both, and an unsigned one can be from math.Float32bits, unless it is as small as a count is.
func canBeFloatBits(data unsafe.Pointer, kind reflect.Kind, size int) bool {
	bits, smallestNormal := bitsAt(data, size), uint64(1)<<52
	if size == 4 {
		smallestNormal = 1 << 23
	}
	return bits == 0 || kind >= reflect.Uint && bits >= smallestNormal
}
