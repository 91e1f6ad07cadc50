package interp

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cubind/cubind/cudatest/internal/floats"
	"github.com/cubind/cubind/cudatest/internal/ptx"
)

// decoder turns the instructions of one function into code. Each op_*.go file adds the
// methods for a family. Such a method takes the modifiers that it understands, reads
// the operands, and emits a closure. A modifier that is left over fails the instruction.
type decoder struct {
	*Program
	function *function
	// jumpTables has the labels of each indexed branch, by its place in the code.
	jumpTables map[int][]int
	// mentions counts how often the function names each register, once a vector load has asked.
	mentions map[registerName]int
	// temporaries are registers for operands that have to be computed, such as %tid.x.
	temporaries []int32

	// These describe the instruction at hand.
	in              *ptx.Instruction
	name            string   // its opcode without modifiers
	modifiers       []string // those that have not been taken yet
	guard           predicate
	usedTemporaries int
}

// lacking unwinds the decoding of an instruction that is valid but not interpreted.
// It holds the name of what is lacking.
type lacking string

func (d *decoder) decode(in *ptx.Instruction) {
	words := strings.Split(in.Opcode, ".")
	d.in, d.name, d.modifiers, d.guard, d.usedTemporaries = in, words[0], words[1:], always, 0
	start := len(d.function.code)
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case lacking:
			d.function.code = d.function.code[:start]
			delete(d.jumpTables, start)
			d.emitLacking(string(cause))
		default:
			panic(cause)
		}
	}()
	if in.Guard != nil {
		d.guard = d.predicateOf(*in.Guard)
	}
	family := families[d.name]
	switch {
	case family != nil:
		family(d)
	case !uninterpreted[d.name] && d.module.Version <= newestKnownVersion:
		d.invalid("unknown instruction '%.60s'", in.Opcode)
	default:
		panic(lacking(in.Opcode))
	}
	d.require(len(d.modifiers) == 0)
}

// seldomReached matches what NVIDIA's headers put in branches that few kernels take. With -G those
// branches stay: a cooperative group might be a cluster, and an asynchronous copy a bulk one.
var seldomReached = regexp.MustCompile(`cluster|expect_tx|async\.bulk`)

// emitLacking stands in for an instruction that is not interpreted. As a rule that stops any launch
// that could reach it. In a device function, a seldom reached one fails only when a thread gets to it.
func (d *decoder) emitLacking(what string) {
	if d.function.lacking == "" && (d.function.source.Kernel || !seldomReached.MatchString(what)) {
		d.function.lacking = fmt.Sprintf("%s at %s is not interpreted", what, d.describe(d.in))
	}
	d.emit(func(w *warp, lanes mask) {
		w.fail(Lacking, lanes.first(), "reaches %s, which is not interpreted", what)
	})
}

func (d *decoder) invalid(format string, args ...any) { ptx.Fail(d.in.Line, format, args...) }

// require gives up on an instruction whose modifiers make no form that is interpreted.
// It counts as damaged if they are not all PTX's, and otherwise as lacking.
func (d *decoder) require(ok bool) {
	if ok {
		return
	}
	words := strings.Split(d.in.Opcode, ".")[1:]
	if len(words) == 0 {
		d.invalid("the instruction '%s' needs a type", d.name)
	}
	for _, word := range words {
		if !isModifier(word) && d.module.Version <= newestKnownVersion {
			d.invalid("unknown modifier '.%.40s' in '%.60s'", word, d.in.Opcode)
		}
	}
	panic(lacking(d.in.Opcode))
}

// choice takes the first modifier that is among the words. It returns "" if there is none.
func (d *decoder) choice(words ...string) string {
	for i, modifier := range d.modifiers {
		if slices.Contains(words, modifier) {
			d.modifiers = slices.Delete(d.modifiers, i, i+1)
			return modifier
		}
	}
	return ""
}

// flag takes a modifier, and reports whether the instruction has it.
func (d *decoder) flag(word string) bool { return d.choice(word) != "" }

// needChoice is choice for a modifier that must be there.
func (d *decoder) needChoice(words ...string) string {
	word := d.choice(words...)
	d.require(word != "")
	return word
}

// lookUp takes the first modifier that is a key of a table.
func lookUp[T any](d *decoder, table map[string]T) (value T, found bool) {
	for _, modifier := range d.modifiers {
		if value, found = table[modifier]; found {
			d.choice(modifier)
			break
		}
	}
	return value, found
}

// nextType takes the next type, which must be in one of the classes.
func (d *decoder) nextType(classes class) *dataType {
	t, _ := lookUp(d, dataTypes)
	d.require(t.is(classes))
	return &t
}

// hasType reports whether the next type is in one of the classes, and does not take it.
func (d *decoder) hasType(classes class) bool {
	for _, modifier := range d.modifiers {
		if t, found := dataTypes[modifier]; found {
			return t.is(classes)
		}
	}
	return false
}

var roundings = map[string]floats.Mode{
	"rn": floats.NearestEven, "rz": floats.TowardZero, "rm": floats.Down, "rp": floats.Up, "rna": floats.NearestAway,
}

func (d *decoder) rounding() floats.Mode {
	mode, _ := lookUp(d, roundings)
	return mode
}

// operands checks how many operands the instruction has, and returns them. Call it once
// the modifiers have been taken: a form that is not interpreted may have other operands.
func (d *decoder) operands(counts ...int) []ptx.Operand {
	d.require(len(d.modifiers) == 0)
	if !slices.Contains(counts, len(d.in.Operands)) {
		d.invalid("'%s' has %d operands, and takes %d", d.in.Opcode, len(d.in.Operands), counts[0])
	}
	return d.in.Operands
}

func (d *decoder) emit(run func(w *warp, lanes mask)) { d.emitFlow(onward, run) }

func (d *decoder) emitFlow(flow flow, run func(w *warp, lanes mask)) {
	d.function.code = append(d.function.code, instruction{run: run, guard: d.guard, flow: flow, source: d.in})
}

// sources reads an instruction of the form "op d, a, b, c", with a type for each of its inputs.
// Inputs that it does not have read as zero.
func (d *decoder) sources(types ...*dataType) (to register, from [3]source) {
	operands := d.operands(1 + len(types))
	for i := range from {
		from[i] = source{fixed: d.constant(0)}
		if i < len(types) {
			from[i] = d.source(operands[1+i], types[i])
		}
	}
	return d.register(operands[0]), from
}

// perLane emits an instruction that calls f for each of its lanes.
func (d *decoder) perLane(f laneFunc, types ...*dataType) {
	to, from := d.sources(types...)
	d.emitPerLane(to, from, f)
}

func (d *decoder) emitPerLane(to register, from [3]source, f laneFunc) {
	d.emit(func(w *warp, lanes mask) {
		out, a, b, c := &w.registers[to], w.read(from[0]), w.read(from[1]), w.read(from[2])
		for i := range lanes.each {
			out[i] = f(a[i], b[i], c[i])
		}
	})
}

// warpFunc computes a result for all 32 lanes, whether they are active or not. For the
// commonest instructions this is several times faster than a call for each lane.
type warpFunc func(out, a, b, c *vec)

// perWarp emits an instruction that calls f once.
func (d *decoder) perWarp(f warpFunc, types ...*dataType) {
	to, from := d.sources(types...)
	d.emit(func(w *warp, lanes mask) {
		if lanes == w.live {
			f(&w.registers[to], w.read(from[0]), w.read(from[1]), w.read(from[2]))
			return
		}
		f(&w.scratch, w.read(from[0]), w.read(from[1]), w.read(from[2]))
		w.write(to, lanes, &w.scratch)
	})
}
