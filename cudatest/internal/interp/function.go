package interp

import (
	"fmt"

	"github.com/cubind/cubind/cudatest/internal/ptx"
)

// function is a decoded kernel or device function.
type function struct {
	source *ptx.Function
	index  int // in Program.functions
	code   []instruction
	// starts has the index in code of each instruction in source.Body, and of the end.
	starts []int32

	// A register gets a number when it is first used, so unused ones cost nothing.
	registers, predicates int32
	numbers               map[registerName]int32

	// places has the local variables and the parameters, of this function and of its calls.
	places map[*ptx.Variable]*place
	// addressable has those that an address can point to, in the order of their addresses.
	addressable []*place
	frameBytes  int // of memory, for each thread
	addressSpan int // of the local addresses that its variables take up

	parameters, results []slot // of a device function

	callees            []*function
	callsIndirectly    bool
	addressTaken       bool
	shared             []*ptx.Variable // those that it declares or names
	usesReservedShared bool
	lacking            string // the first thing in it that cannot be interpreted
}

type registerName struct {
	variable *ptx.Variable
	number   int
}

// place is where a local variable or a parameter lies.
type place struct {
	*ptx.Variable
	argument bool // it is a kernel's parameter, which all threads share
	offset   int  // in a thread's part of the frame's memory, or in a kernel's arguments
	address  int  // from the start of the frame's local addresses; 0 until it needs one
}

// instruction is one step of a function's code.
type instruction struct {
	run    func(w *warp, lanes mask)
	guard  predicate
	flow   flow
	rank   int32 // see rankCode
	target int32 // of a jump
	source *ptx.Instruction
}

// flow says what becomes of the lanes that execute an instruction.
type flow uint8

const (
	onward flow = iota // they go on to the next one
	jump               // they go to its target
	pause              // its run takes them over, and they come to the next one later
	depart             // its run takes them over, and they never come to the next one
)

const (
	// Register 0 takes results that nobody wants, as does predicate 1. Predicate 0 is always false.
	sinkRegister   = 0
	falsePredicate = 0
	sinkPredicate  = 1

	// localGap separates the addresses of local variables, so that an overrun meets nothing.
	localGap = 4096
	// callParamUnit pads the parameters of calls, which compilers move in whole words.
	callParamUnit = 16

	functionAddressStep = 16
)

func (f *function) defined() bool   { return f.source.Scopes != nil }
func (f *function) address() uint64 { return codeWindow + functionAddressStep*uint64(f.index) }

func newFunction(source *ptx.Function, index int) *function {
	f := &function{
		source: source, index: index, registers: sinkRegister + 1, predicates: sinkPredicate + 1,
		numbers: map[registerName]int32{}, places: map[*ptx.Variable]*place{},
	}
	if source.Kernel {
		end := 0
		for _, v := range source.Params {
			f.places[v] = &place{Variable: v, argument: true, offset: alignUp(end, v.Align)}
			if end = f.places[v].offset + v.Size; end > maxArgumentBytes {
				ptx.Fail(v.Line, "the parameters of %s take more than %d bytes", source.Name, maxArgumentBytes)
			}
		}
	}
	// Scopes that stand side by side, as each call's does, use the same memory.
	ends := map[*ptx.Scope]int{}
	for _, scope := range source.Scopes {
		end := ends[scope.Parent]
		for _, v := range scope.Variables {
			if v.Space == ptx.Shared {
				f.shared = append(f.shared, v)
			}
			if (v.Space == ptx.Local || v.Space == ptx.Param) && f.places[v] == nil {
				f.places[v] = &place{Variable: v, offset: end}
				end = min(end+alignUp(v.Size, callParamUnit), maxLocalBytes+1)
			}
		}
		ends[scope], f.frameBytes = end, max(f.frameBytes, end)
	}
	if f.frameBytes > maxLocalBytes {
		f.lacking = fmt.Sprintf("%s at PTX line %d has more than %d bytes of local memory", source.Name, source.Line, maxLocalBytes)
	}
	return f
}

// addressOf returns a variable's offset from the start of its frame's local addresses.
func (f *function) addressOf(p *place) int {
	if p.address == 0 {
		p.address = alignUp(f.addressSpan+localGap, p.Align)
		f.addressSpan, f.addressable = p.address+p.Size, append(f.addressable, p)
	}
	return p.address
}

// number returns the index of a register, or of a predicate, in a frame.
func (f *function) number(v *ptx.Variable, n int) int32 {
	number, known := f.numbers[registerName{v, n}]
	if !known {
		next := &f.registers
		if v.Predicate {
			next = &f.predicates
		}
		number, f.numbers[registerName{v, n}] = *next, *next
		*next++
	}
	return number
}

func (p *Program) decodeBody(f *function) {
	if !f.defined() {
		return
	}
	f.parameters, f.results = f.slots(f.source.Params), f.slots(f.source.Results)
	d := &decoder{Program: p, function: f}
	for i := range f.source.Body {
		f.starts = append(f.starts, int32(len(f.code)))
		d.decode(&f.source.Body[i])
	}
	f.starts = append(f.starts, int32(len(f.code)))
	d.decode(&ptx.Instruction{Opcode: "ret", Line: f.source.Line})
	for i := range f.code {
		if in := &f.code[i]; in.flow == jump {
			in.target = f.starts[in.target]
		}
	}
	rankCode(f.code, func(pc int) (targets []int32) {
		for _, index := range d.jumpTables[pc] {
			targets = append(targets, f.starts[index])
		}
		return targets
	})
	if f.registers > maxRegisters && f.lacking == "" {
		f.lacking = fmt.Sprintf("%s at PTX line %d uses more than %d registers", f.source.Name, f.source.Line, maxRegisters)
	}
}
