package goapi

import (
	"errors"
	"fmt"
	"slices"
)

// Layout places a function's arguments on one architecture.
type Layout struct {
	// Words fill the integer registers, and then the stack.
	Words  []Word
	Floats []*Param
}

// Word is one 8-byte argument. The zero Word is an unused register.
type Word struct {
	Param  *Param
	Part   int  // which word of a struct that is passed by value
	Copy   bool // the address of a copy of the struct
	Result bool // the address of the result
}

// Equal reports whether two layouts need the same code.
func (l Layout) Equal(other Layout) bool { return slices.Equal(l.Words, other.Words) }

// Index returns the position of p's first word.
func (l Layout) Index(p *Param) int {
	return slices.IndexFunc(l.Words, func(w Word) bool { return w.Param == p })
}

// architecture is what differs between System V on amd64 and AAPCS64.
type architecture struct {
	registers int
	// copies: a struct over 16 bytes goes by the address of a copy, not on the stack.
	copies bool
	// backfills: later arguments may use registers that a struct did not fit in.
	backfills bool
	// resultWord: the address of a large result is the first argument.
	resultWord bool
}

// The indexes of Func.Layouts.
const (
	AMD64 = iota
	ARM64
)

var architectures = [2]architecture{
	AMD64: {registers: 6, backfills: true, resultWord: true},
	ARM64: {registers: 8, copies: true},
}

// The limits of the trampoline and of ffi.Words.
const (
	maxWords       = 24
	maxFloats      = 8
	maxStructWords = 8
)

func (a architecture) place(f *Func) (Layout, error) {
	var layout Layout
	var registers, stack []Word
	if r := f.Result; r != nil && (r.Class == Floating || r.Class == Aggregate && (r.Size <= 16 || r.Floats)) {
		return layout, errors.New("a result in floating-point or paired registers is not supported")
	} else if r != nil && r.Class == Aggregate && a.resultWord {
		registers = append(registers, Word{Result: true})
	}
	for _, p := range f.Params {
		words := []Word{{Param: p}}
		switch t := p.Type; {
		case p.Role != Value || t.Class == Integer:
		case t.Class == Floating:
			layout.Floats = append(layout.Floats, p)
			continue
		case t.Floats || t.Align > 8 || t.Size > 8*maxStructWords:
			return layout, fmt.Errorf("passing %s by value is not supported", t.Expr)
		case t.Size > 16 && a.copies:
			words[0].Copy = true
		default:
			for part := 1; int64(part)*8 < t.Size; part++ {
				words = append(words, Word{Param: p, Part: part})
			}
		}
		if len(words) <= 2 && len(registers)+len(words) <= a.registers && (a.backfills || len(stack) == 0) {
			registers = append(registers, words...)
		} else {
			stack = append(stack, words...)
		}
	}
	if len(stack) > 0 {
		registers = append(registers, make([]Word, a.registers-len(registers))...)
	}
	layout.Words = slices.Concat(registers, stack)
	if len(layout.Words) > maxWords || len(layout.Floats) > maxFloats {
		return layout, fmt.Errorf("more than %d argument words or %d floats", maxWords, maxFloats)
	}
	return layout, nil
}
