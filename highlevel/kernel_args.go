package highlevel

import (
	"fmt"
	"reflect"
	"sync/atomic"
	"unsafe"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/highlevel/internal/gpuimage"
)

// param is one parameter of a kernel.
type param struct {
	size int
	kind gpuimage.ParamKind
	word int // where its value goes in a stream's scratch
	// last is the type that was last accepted, which the next launch nearly always repeats.
	last atomic.Pointer[argType]
}

// wordsOf returns the words of an interface: its type, and a pointer itself or the
// address of any other value. Calling a method instead would move every argument to the heap.
func wordsOf(arg *any) (goType, data unsafe.Pointer) {
	words := (*[2]unsafe.Pointer)(unsafe.Pointer(arg))
	return words[0], words[1]
}

// pack checks the arguments, and copies them into the stream's scratch.
func (k *Kernel) pack(s *Stream, args []any) error {
	if len(args) != len(k.params) {
		return invalid("it takes %d arguments, and got %d", len(k.params), len(args))
	}
	if len(s.args) < len(args) || len(s.values) < k.words {
		s.args, s.values = make([]cubind.Arg, max(len(s.args), len(args), 16)), make([]uint64, max(len(s.values), k.words, 64))
	}
	for i := range args {
		p := &k.params[i]
		t := p.last.Load()
		goType, data := wordsOf(&args[i])
		var err error
		if t == nil || t.word != goType {
			if t, err = p.accept(i, reflect.TypeOf(args[i]), data); err != nil {
				return err
			}
		}
		value := &s.values[p.word]
		s.args[i] = cubind.ArgOf(value)
		switch t.form {
		case plainValue:
			copyValue(unsafe.Pointer(value), data, t.size)
		case ourMemory:
			var r region
			if data != nil {
				r = *(*region)(data)
			}
			*value, err = uint64(r.ptr), s.useArgument(r, unknown)
		case ourUse:
			u := (*Use)(data)
			if *value = uint64(u.r.ptr); u.object == nil && u.r.a != nullMemory {
				err = s.useRegion(u.r, u.intent())
			} else {
				err = s.declareArgument(u)
			}
		case nullPointer:
			*value = 0
		default:
			err = s.packPieces(unsafe.Pointer(value), data, t)
		}
		if err != nil {
			return fmt.Errorf("argument %d: %w", i, err)
		}
	}
	return nil
}

// packPieces builds a C value at to from the Go value in an interface's data word.
// The casts hold because the argType was made from that value's type.
func (s *Stream) packPieces(to, data unsafe.Pointer, t *argType) error {
	clear(unsafe.Slice((*byte)(to), t.size))
	for i := range t.pieces {
		p := &t.pieces[i]
		from := data
		for step, offset := range p.path {
			if step > 0 {
				from = *(*unsafe.Pointer)(from)
			}
			if from == nil {
				return errNoMemory
			}
			from = unsafe.Add(from, offset)
		}
		var u Use
		var err error
		switch p.kind {
		case plainPiece:
			copyValue(unsafe.Add(to, p.offset), from, p.size)
			continue
		case usePiece:
			u = *(*Use)(from)
			err = s.declareArgument(&u)
		case interfacePiece:
			u.r = regionOf(*(*Memory)(from))
			err = s.useArgument(u.r, unknown)
		default:
			u.r = *(*region)(from)
			err = s.useArgument(u.r, unknown)
		}
		if err != nil {
			return err
		}
		*(*uint64)(unsafe.Add(to, p.offset)) = uint64(u.r.ptr)
	}
	return nil
}

func (s *Stream) useArgument(r region, intent intent) error {
	if r.a == nullMemory {
		return nil
	}
	return s.useRegion(r, intent)
}

func (s *Stream) declareArgument(u *Use) error {
	if u.object != nil {
		return invalid("an object has no address: give its use to LaunchUsing")
	}
	return s.useArgument(u.r, u.intent())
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
func (p *param) accept(index int, goType reflect.Type, data unsafe.Pointer) (*argType, error) {
	t := argTypeFor(goType, p.size)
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
