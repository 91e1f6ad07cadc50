package interp

import (
	"github.com/cubind/cubind/cudatest/internal/ptx"
)

// register is an index into a frame's registers.
type register int32

// source is an input: a constant, or else a register.
type source struct {
	fixed    *vec
	register register
}

// predicate is an index into a frame's predicates, and whether to read it inverted.
type predicate struct {
	index  int32
	invert mask
}

var always = predicate{falsePredicate, allLanes}

func (w *warp) read(s source) *vec {
	if s.fixed != nil {
		return s.fixed
	}
	return &w.registers[s.register]
}

func (w *warp) write(to register, lanes mask, values *vec) {
	out := &w.registers[to]
	if lanes == w.live {
		*out = *values
		return
	}
	for i := range lanes.each {
		out[i] = values[i]
	}
}

// broadcast gives some lanes of a register one value.
func (w *warp) broadcast(to register, lanes mask, value uint64) {
	out := &w.registers[to]
	if lanes == w.live {
		out.fill(value)
		return
	}
	for i := range lanes.each {
		out[i] = value
	}
}

func (w *warp) test(p predicate) mask { return w.predicates[p.index] ^ p.invert }

func (w *warp) setPredicate(to predicate, lanes, values mask) {
	w.predicates[to.index] = w.predicates[to.index]&^lanes | values&lanes
}

const sink = "_"

// variable returns what an operand names, or nil if that is no variable.
func (d *decoder) variable(o ptx.Operand) (*ptx.Variable, int) {
	if o.Kind != ptx.Name {
		return nil, 0
	}
	v, n := d.in.Scope.Find(o.Name)
	if v != nil && v.Space == ptx.Register && (v.Vector || v.Size > 8) {
		panic(lacking(d.in.Opcode + " with the vector or 128-bit register " + o.Name))
	}
	return v, n
}

// declared returns the index of a register or of a predicate.
func (d *decoder) declared(o ptx.Operand, isPredicate bool) int32 {
	v, n := d.variable(o)
	switch {
	case v == nil && o.Kind == ptx.Name:
		d.invalid("unknown symbol '%.60s'", o.Name)
	case v == nil || v.Space != ptx.Register || v.Predicate != isPredicate || o.Suffix != "":
		d.mismatch()
	}
	return d.function.number(v, n)
}

func (d *decoder) refuseElement(o ptx.Operand) {
	if o.Kind == ptx.Element {
		panic(lacking("the array operand " + o.Name + "[...]"))
	}
}

func (d *decoder) mismatch() { d.invalid("the operands do not fit '%s'", d.in.Opcode) }

// register returns an operand that an instruction writes.
func (d *decoder) register(o ptx.Operand) register {
	if o.Name == sink {
		return sinkRegister
	}
	return register(d.declared(o, false))
}

// predicateOf returns a predicate that an instruction reads.
func (d *decoder) predicateOf(o ptx.Operand) predicate {
	var p predicate
	if o.Kind == ptx.Integer {
		o.Not = o.Value != 0
	} else {
		d.refuseClusterRegister(o)
		p.index = d.declared(o, true)
	}
	if o.Not {
		p.invert = allLanes
	}
	return p
}

// predicateTarget returns a predicate that an instruction writes.
func (d *decoder) predicateTarget(o ptx.Operand) predicate {
	if o.Name == sink {
		return predicate{index: sinkPredicate}
	}
	return predicate{index: d.declared(o, true)}
}

// split returns the two sides of "a|b". Without a second, that one is a sink.
func split(o ptx.Operand) (first, second ptx.Operand) {
	if o.Kind == ptx.Pair {
		return o.Items[0], o.Items[1]
	}
	return o, ptx.Operand{Name: sink}
}

// elements returns the n operands in braces. A single one needs no braces.
func (d *decoder) elements(o ptx.Operand, n int) []ptx.Operand {
	items := o.Items
	if o.Kind != ptx.Vector {
		items = []ptx.Operand{o}
	}
	if len(items) != n {
		d.mismatch()
	}
	return items
}

// immediate returns an operand that must be an integer constant.
func (d *decoder) immediate(o ptx.Operand) uint64 {
	if o.Kind != ptx.Integer {
		d.mismatch()
	}
	return o.Value
}

// source returns an input of a type: a constant, a register, or the address of a symbol.
func (d *decoder) source(o ptx.Operand, t *dataType) source {
	d.refuseElement(o)
	switch o.Kind {
	case ptx.Integer, ptx.Float32, ptx.Float64:
		if t.is(floatClass) {
			o.Value = o.FloatBits(t.bits)
		}
		return source{fixed: d.constant(o.Value)}
	case ptx.Name:
	default:
		d.mismatch()
	}
	v, _ := d.variable(o)
	switch {
	case v != nil && v.Space != ptx.Register:
		return d.addressOf(v, o.Value)
	case v == nil && d.module.Function(o.Name) != nil:
		return source{fixed: d.constant(d.takeAddress(d.module.Function(o.Name)))}
	case v == nil:
		return d.special(o)
	}
	from := source{register: d.register(o)}
	if o.Value == 0 {
		return from
	}
	return d.computed(func(w *warp, out *vec) {
		for i, x := range w.read(from) {
			out[i] = x + o.Value
		}
	})
}

// computed emits a step that fills a temporary register, for the instruction at hand to read.
func (d *decoder) computed(fill func(w *warp, out *vec)) source {
	if d.usedTemporaries == len(d.temporaries) {
		d.temporaries = append(d.temporaries, d.function.registers)
		d.function.registers++
	}
	to := register(d.temporaries[d.usedTemporaries])
	d.usedTemporaries++
	d.emit(func(w *warp, _ mask) { fill(w, &w.registers[to]) })
	return source{register: to}
}

// addressOf returns a variable's address within its state space, plus an offset.
func (d *decoder) addressOf(v *ptx.Variable, offset uint64) source {
	f, place := d.function, d.function.places[v]
	switch {
	case v.Space == ptx.Shared:
		f.shared = append(f.shared, v)
		return source{fixed: d.constant(sharedAddress(d.sharedSlots[v]) + offset)}
	case place != nil && place.argument:
		return source{fixed: d.constant(uint64(place.offset) + offset)}
	case place != nil:
		offset += uint64(f.addressOf(place))
		return d.computed(func(w *warp, out *vec) { out.fill(uint64(w.frame.localBase) + offset) })
	case v.External || v.Space == ptx.Local:
		panic(lacking("the variable " + v.Name + ", which has no memory in this module,"))
	}
	symbol := symbolOffset{v, offset}
	if d.unlinked[symbol] == nil {
		d.unlinked[symbol] = new(vec)
	}
	return source{fixed: d.unlinked[symbol]}
}
