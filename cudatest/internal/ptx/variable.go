package ptx

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
	"strings"
)

const (
	maxVariable = math.MaxInt32
	maxAlign    = 1 << 16
)

// typeBytes is the size of each type that a variable can have.
var typeBytes = map[string]int{
	".pred": 1, ".b8": 1, ".u8": 1, ".s8": 1,
	".b16": 2, ".u16": 2, ".s16": 2, ".f16": 2, ".bf16": 2,
	".b32": 4, ".u32": 4, ".s32": 4, ".f32": 4, ".f16x2": 4, ".bf16x2": 4,
	".b64": 8, ".u64": 8, ".s64": 8, ".f64": 8, ".texref": 8, ".surfref": 8, ".samplerref": 8,
	".b128": 16,
}

// spaceOf returns the space that a directive such as ".shared" names.
func spaceOf(directive string) Space { return Space(slices.Index(spaceNames[:], directive[1:])) }

// declaredType is what the names in one declaration have in common.
type declaredType struct {
	space        Space
	element      string // such as ".f32"
	lanes, align int
	managed      bool
}

// variables reads a declaration from after its state space to its semicolon.
func (p *parser) variables(scope *Scope, space Space, external bool) {
	t := p.typeOf(space)
	p.each(";", func() {
		v := p.variable(t)
		v.External = external
		p.declare(scope, v)
		if scope == p.module.Scope && !external {
			p.defined = append(p.defined, v.Name)
		}
	})
}

func (p *parser) declare(scope *Scope, v *Variable) {
	if scope.variables == nil {
		scope.variables, scope.ranges = map[string]*Variable{}, map[string]*Variable{}
	}
	names := scope.variables
	if v.Count > 0 {
		names = scope.ranges
	}
	switch known := names[v.Name]; {
	case known == nil:
		names[v.Name], scope.Variables = v, append(scope.Variables, v)
	case v.External:
	case known.External:
		*known = *v
	default:
		Fail(v.Line, "%s is declared twice", v.Name)
	}
}

func (p *parser) typeOf(space Space) declaredType {
	t, pointer := declaredType{space: space, lanes: 1}, false
	for p.ahead.kind == dotToken {
		switch word := p.next(); {
		case word == ".align":
			n := p.count()
			p.check(bits.OnesCount(uint(n)) == 1 && n <= maxAlign)
			// After .ptr, an alignment is that of the memory pointed to.
			if !pointer {
				t.align = n
			}
		case word == ".ptr":
			pointer = true
		case word == ".attribute":
			t.managed = p.attribute()
		case word == ".v2" || word == ".v4":
			t.lanes = int(word[2] - '0')
		case typeBytes[word] > 0:
			t.element = word
		default:
			p.check(pointer && slices.Contains(spaceNames[:], word[1:]))
		}
	}
	p.check(t.element != "")
	return t
}

func (p *parser) attribute() (managed bool) {
	p.expect("(")
	for depth := 1; depth > 0; {
		switch p.next() {
		case "(":
			depth++
		case ")":
			depth--
		case ".managed":
			managed = true
		}
	}
	return managed
}

// variable reads a name, its dimensions and its initial value.
func (p *parser) variable(t declaredType) *Variable {
	v := &Variable{Name: p.take(nameToken), Line: p.last.line, Space: t.space, Managed: t.managed, Predicate: t.element == ".pred", Vector: t.lanes > 1}
	v.Size = typeBytes[t.element] * t.lanes
	v.Align = max(t.align, v.Size)
	if p.accept("<") {
		v.Count = p.count()
		p.expect(">")
	}
	unsized := false
	for p.accept("[") {
		if p.accept("]") {
			unsized = true
			continue
		}
		n := p.count()
		p.check(n <= maxVariable/max(v.Size, 1))
		v.Size *= n
		p.expect("]")
	}
	if p.accept("=") {
		p.check(t.space == Global || t.space == Const)
		p.initializer(v, t.element)
	}
	if unsized {
		v.Size = len(v.Initial)
	}
	if len(v.Initial) > v.Size {
		Fail(v.Line, "%s has more initial values than elements", v.Name)
	}
	return v
}

// initializer appends a value, or a list of them in braces, to v.Initial.
func (p *parser) initializer(v *Variable, element string) {
	if strings.HasSuffix(element, "ref") { // a texture's settings
		p.skipTo("}")
		return
	}
	if p.accept("{") {
		p.each("}", func() { p.initializer(v, element) })
		return
	}
	var value [16]byte
	size := typeBytes[element]
	switch {
	case isSymbol(p.ahead):
		p.reference(v, size, 0)
	case p.ahead.kind == numberToken && p.peekSecond().text == "(":
		// A mask such as 0xff00(x) picks one byte of x.
		shift := bits.TrailingZeros64(p.integer(p.number()))
		p.expect("(")
		if isSymbol(p.ahead) {
			p.reference(v, 1, shift)
		} else {
			value[0] = byte(p.integer(p.constant()) >> shift)
		}
		p.expect(")")
	case element == ".f32" || element == ".f64":
		binary.LittleEndian.PutUint64(value[:], p.constant().FloatBits(8*size))
	default:
		binary.LittleEndian.PutUint64(value[:], p.constant().Value)
	}
	v.Initial = append(v.Initial, value[:size]...)
}

// reference reads x, generic(x), or either with an offset.
func (p *parser) reference(v *Variable, size, shift int) {
	r := Reference{At: len(v.Initial), Size: min(size, 8), Symbol: p.take(nameToken), Shift: shift}
	if r.Symbol == "generic" && p.accept("(") {
		r.Symbol = p.take(nameToken)
		p.expect(")")
	}
	if p.accept("+") || p.ahead.text == "-" {
		r.Offset = p.integer(p.constant())
	}
	v.References = append(v.References, r)
}
