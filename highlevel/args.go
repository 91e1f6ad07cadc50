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
	goType reflect.Type
	memory bool
	size   int
}

var argTypes sync.Map // reflect.Type to *argType

// dataOf returns the data word of an interface: a pointer itself, or the address
// of any other value. Calling a method instead would move every argument to the heap.
func dataOf(arg *any) unsafe.Pointer { return (*[2]unsafe.Pointer)(unsafe.Pointer(arg))[1] }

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
		if goType := reflect.TypeOf(args[i]); t == nil || t.goType != goType {
			var err error
			if t, err = p.accept(i, goType); err != nil {
				return err
			}
		}
		data, value := dataOf(&args[i]), &s.values[p.word]
		s.args[i] = cubind.ArgOf(value)
		if !t.memory {
			copy(unsafe.Slice((*byte)(unsafe.Pointer(value)), t.size), unsafe.Slice((*byte)(data), t.size))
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
	t := &argType{goType: goType}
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
