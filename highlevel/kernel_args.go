package highlevel

import (
	"fmt"
	"reflect"
	"sync"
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

// argType is what a Go type means as an argument.
type argType struct {
	word   unsafe.Pointer // the first of an interface that holds the type
	memory bool
	size   int
}

var argTypes sync.Map // reflect.Type to *argType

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
		if t == nil || t.word != goType {
			var err error
			if t, err = p.accept(i, reflect.TypeOf(args[i])); err != nil {
				return err
			}
		}
		value := &s.values[p.word]
		s.args[i] = cubind.ArgOf(value)
		if !t.memory {
			copyValue(unsafe.Pointer(value), data, t.size)
			continue
		}
		var r region
		if data != nil {
			r = *(*region)(data) // classify has checked that the type starts with one
		}
		if err := s.useRegion(r, ReadOnly); err != nil {
			return fmt.Errorf("argument %d: %w", i, err)
		}
		*value = uint64(r.ptr)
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
	t := classifyArg(goType)
	if t == nil {
		return nil, invalid("argument %d is %v, which is no buffer or view (of a Growable, pass its View), and is nil or holds Go pointers", index, goType)
	}
	if t.size != p.size {
		return nil, invalid("argument %d is %v, of %d bytes, but the parameter has %d bytes", index, goType, t.size, p.size)
	}
	p.last.Store(t)
	return t, nil
}

// classifyArg returns nil for a type that cannot be an argument.
func classifyArg(goType reflect.Type) *argType {
	if known, ok := argTypes.Load(goType); ok {
		return known.(*argType)
	}
	t := new(argType)
	switch {
	case goType == nil:
		return nil
	case startsWithRegion(goType):
		t.memory, t.size = true, 8
	case isPlain(goType):
		t.size = int(goType.Size())
	default:
		return nil
	}
	t.word, _ = wordsOf(new(reflect.Zero(goType).Interface()))
	argTypes.Store(goType, t)
	return t
}

// startsWithRegion reports whether t is this package's view or buffer, or points to one.
func startsWithRegion(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	regionType := reflect.TypeFor[region]()
	for t.Kind() == reflect.Struct && t.NumField() > 0 && t.PkgPath() == regionType.PkgPath() {
		if first := t.Field(0); !first.Anonymous && first.Type != regionType {
			break
		}
		t = t.Field(0).Type
	}
	return t == regionType
}
