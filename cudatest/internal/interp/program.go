package interp

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cubind/cubind/cudatest/internal/ptx"
)

// Program is a module that is ready to run, once [Program.Link] has been called.
type Program struct {
	Kernels map[string]*Kernel
	// Globals has the variables in global and constant memory, for the caller to allocate.
	Globals []*ptx.Variable

	module    *ptx.Module
	functions []*function // in the order of module.Functions
	decoded   map[*ptx.Function]*function
	// indirect has the functions whose address is taken, which any indirect call may reach.
	indirect []*function
	// sites has each instruction that touches memory, so that a race can name the earlier access.
	sites       []*ptx.Instruction
	jumpTargets int // of all indexed branches

	constants         map[uint64]*vec
	addresses         map[*ptx.Variable]uint64
	constantVariables []*ptx.Variable
	// unlinked has the constants that are to hold the address of a global.
	unlinked map[symbolOffset]*vec
	// sharedSlots has the slot of each shared variable; see sharedSlotBits.
	sharedSlots map[*ptx.Variable]int
}

type symbolOffset struct {
	variable *ptx.Variable
	offset   uint64
}

// Kernel is an entry point.
type Kernel struct {
	Params          []Param
	Shared          int    // static shared memory, in bytes
	MaxThreads      int    // 0 if it declares no bound
	RequiredThreads [3]int // zero if any block will do
	NeedsCluster    bool   // it must be launched in clusters
	RequiredCluster [3]int // zero if the launch chooses
	// Lacking says why the kernel cannot be interpreted, or is "" if it can.
	Lacking string

	program *Program
	entry   *function
	// sharedSizes has the size of each shared variable that the kernel can reach, by slot.
	sharedSizes map[int]int
}

// Param is a parameter's place in a launch's arguments.
type Param struct{ Offset, Size int }

// Decode prepares a module. It fails with a [ptx.Error] if the PTX is not valid.
// PTX that is valid but cannot be interpreted sets [Kernel.Lacking] instead.
func Decode(m *ptx.Module) (_ *Program, err error) {
	defer ptx.Catch(&err)
	p := &Program{
		Kernels: map[string]*Kernel{}, module: m, decoded: map[*ptx.Function]*function{},
		constants: map[uint64]*vec{}, unlinked: map[symbolOffset]*vec{}, sharedSlots: map[*ptx.Variable]int{},
	}
	for i, source := range m.Functions {
		f := newFunction(source, i)
		p.functions, p.decoded[source] = append(p.functions, f), f
	}
	p.placeVariables()
	for _, f := range p.functions {
		p.decodeBody(f)
	}
	for _, f := range p.functions {
		if f.source.Kernel && f.defined() {
			p.Kernels[f.source.Name] = p.newKernel(f)
		}
	}
	return p, nil
}

// placeVariables lists the globals, and gives each shared variable a slot.
func (p *Program) placeVariables() {
	place := func(scopes []*ptx.Scope, slot int) int {
		for _, scope := range scopes {
			for _, v := range scope.Variables {
				switch {
				case v.Space == ptx.Shared && v.External:
					p.sharedSlots[v] = dynamicSlot
				case v.Space == ptx.Shared && slot == maxSharedSlots:
					ptx.Fail(v.Line, "the simulator handles at most %d shared variables", maxSharedSlots-firstStaticSlot)
				case v.Space == ptx.Shared:
					p.sharedSlots[v] = slot
					slot++
				case (v.Space == ptx.Global || v.Space == ptx.Const) && !v.External:
					p.addGlobal(v)
				}
			}
		}
		return slot
	}
	slot := place([]*ptx.Scope{p.module.Scope}, firstStaticSlot)
	for _, f := range p.module.Functions {
		if !f.Kernel {
			slot = place(f.Scopes, slot)
		}
	}
	// No kernel sees another's own variables, so they all use the same slots.
	for _, f := range p.module.Functions {
		if f.Kernel {
			place(f.Scopes, slot)
		}
	}
}

func (p *Program) addGlobal(v *ptx.Variable) {
	p.Globals = append(p.Globals, v)
	if v.Space == ptx.Const {
		p.constantVariables = append(p.constantVariables, v)
	}
	for _, r := range v.References {
		if f := p.module.Function(r.Symbol); f != nil {
			p.takeAddress(f)
		} else if target, _ := p.module.Scope.Find(r.Symbol); target == nil {
			ptx.Fail(v.Line, "unknown symbol '%s'", r.Symbol)
		}
	}
}

// Target returns the architecture that the PTX was written for, such as 90.
func (p *Program) Target() int { return p.module.Target }

// Link tells the program the address of each of its Globals.
func (p *Program) Link(addresses map[*ptx.Variable]uint64) {
	p.addresses = addresses
	for symbol, constant := range p.unlinked {
		constant.fill(addresses[symbol.variable] + symbol.offset)
	}
}

// Initialize stores a global's initial value in its memory. Link comes first.
func (p *Program) Initialize(v *ptx.Variable, memory []byte) {
	clear(memory[copy(memory, v.Initial):])
	for _, r := range v.References {
		target, _ := p.module.Scope.Find(r.Symbol)
		address := p.addresses[target]
		if f := p.module.Function(r.Symbol); f != nil {
			address = p.decoded[f].address()
		}
		copy(memory[r.At:], binary.LittleEndian.AppendUint64(nil, (address+r.Offset)>>r.Shift)[:r.Size])
	}
}

// takeAddress returns a function's address, and notes that an indirect call may reach it.
func (p *Program) takeAddress(source *ptx.Function) uint64 {
	f := p.decoded[source]
	if !f.addressTaken {
		f.addressTaken, p.indirect = true, append(p.indirect, f)
	}
	return f.address()
}

func (p *Program) constant(x uint64) *vec {
	if p.constants[x] == nil {
		p.constants[x] = new(vec)
		p.constants[x].fill(x)
	}
	return p.constants[x]
}

// reachable returns a kernel and all the functions that it can call.
func (p *Program) reachable(entry *function) []*function {
	list, seen, anyIndirect := []*function{entry}, map[*function]bool{entry: true}, false
	for i := 0; i < len(list); i++ {
		callees := list[i].callees
		if list[i].callsIndirectly && !anyIndirect {
			anyIndirect = true
			callees = slices.Concat(callees, p.indirect)
		}
		for _, f := range callees {
			if !seen[f] {
				list, seen[f] = append(list, f), true
			}
		}
	}
	return list
}

func (p *Program) newKernel(entry *function) *Kernel {
	source := entry.source
	k := &Kernel{
		MaxThreads: source.MaxThreads, RequiredThreads: source.RequiredThreads,
		NeedsCluster: source.ClusterDirective != "", RequiredCluster: source.RequiredCluster,
		program: p, entry: entry, sharedSizes: map[int]int{},
	}
	for _, v := range source.Params {
		k.Params = append(k.Params, Param{entry.places[v].offset, v.Size})
	}
	for _, f := range p.reachable(entry) {
		if k.Lacking == "" {
			k.Lacking = f.lacking
		}
		for _, v := range f.shared {
			if _, counted := k.sharedSizes[p.sharedSlots[v]]; !counted && !v.External {
				k.sharedSizes[p.sharedSlots[v]] = v.Size
				k.Shared = alignUp(k.Shared, v.Align) + v.Size
			}
		}
		if f.usesReservedShared {
			k.sharedSizes[reservedSlot] = reservedSharedBytes
		}
	}
	switch {
	case source.ClusterDirective != "":
		k.Lacking = fmt.Sprintf("%s at PTX line %d is not interpreted", source.ClusterDirective, source.Line)
	case p.module.AddressBits != 64:
		k.Lacking = "PTX with 32-bit addresses is not interpreted"
	}
	return k
}
