package highlevel

import (
	"fmt"
	"reflect"
	"sync/atomic"
	"unsafe"

	"github.com/cubind/cubind"
)

// param is one parameter of a kernel.
type param struct {
	size int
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
			if t, err = p.accept(i, reflect.TypeOf(args[i])); err != nil {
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
			*value, err = uint64(r.ptr), s.useRegion(r, unknown)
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
			if u = *(*Use)(from); u.object != nil {
				return invalid("an object has no address: give its use to LaunchUsing")
			}
			err = s.declare(u)
		case interfacePiece:
			u.r = regionOf(*(*Memory)(from))
			err = s.useRegion(u.r, unknown)
		default:
			u.r = *(*region)(from)
			err = s.useRegion(u.r, unknown)
		}
		if err != nil {
			return err
		}
		*(*uint64)(unsafe.Add(to, p.offset)) = uint64(u.r.ptr)
	}
	return nil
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

func (p *param) accept(index int, goType reflect.Type) (*argType, error) {
	t := argTypeFor(goType, p.size)
	if t == nil {
		return nil, invalid("argument %d is %v, which is no buffer or view (of a Growable, pass its View), and is nil or holds Go pointers", index, goType)
	}
	if t.size != p.size {
		return nil, invalid("argument %d is %v, of %d bytes, but the parameter has %d bytes", index, goType, t.size, p.size)
	}
	p.last.Store(t)
	return t, nil
}
