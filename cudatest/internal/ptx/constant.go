package ptx

import (
	"cmp"
	"math"
	"strconv"
	"strings"
)

func (p *parser) integer(o Operand) uint64 {
	p.check(o.Kind == Integer)
	return o.Value
}

// precedence ranks the operators of a constant expression as C does.
var precedence = map[string]int{
	"||": 1, "&&": 2, "|": 3, "^": 4, "&": 5, "==": 6, "!=": 6, "<": 7, ">": 7, "<=": 7, ">=": 7,
	"<<": 8, ">>": 8, "+": 9, "-": 9, "*": 10, "/": 10, "%": 10,
}

func (p *parser) constant() Operand { return p.conditional(p.operators(p.unary(), 0)) }

// conditional reads "? a : b" after a condition, if that follows.
func (p *parser) conditional(condition Operand) Operand {
	if !p.accept("?") {
		return condition
	}
	p.enter()
	defer p.leave()
	yes := p.constant()
	p.expect(":")
	if no := p.constant(); p.integer(condition) == 0 {
		return no
	}
	return yes
}

// operators applies to left the operators that follow it and rank above floor.
func (p *parser) operators(left Operand, floor int) Operand {
	for precedence[p.ahead.text] > floor {
		operator := p.next()
		right := p.operators(p.unary(), precedence[operator])
		if left.Kind == Float64 || right.Kind == Float64 {
			left = p.applyToFloats(operator, math.Float64frombits(left.FloatBits(64)), math.Float64frombits(right.FloatBits(64)))
			continue
		}
		a, b := p.integer(left), p.integer(right)
		p.check(b != 0 || operator != "/" && operator != "%")
		left.Value = apply(operator, a, b)
	}
	return left
}

func truth(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

// compare returns the result of a comparison, given what cmp.Compare made of its sides.
func compare(operator string, order int) (result uint64, isComparison bool) {
	holds, isComparison := map[string]bool{
		"==": order == 0, "!=": order != 0, "<": order < 0, ">": order > 0, "<=": order <= 0, ">=": order >= 0,
	}[operator]
	return truth(holds), isComparison
}

func (p *parser) applyToFloats(operator string, a, b float64) Operand {
	if result, isComparison := compare(operator, cmp.Compare(a, b)); isComparison {
		return Operand{Kind: Integer, Value: result}
	}
	result, known := map[string]float64{"+": a + b, "-": a - b, "*": a * b, "/": a / b}[operator]
	p.check(known)
	return Operand{Kind: Float64, Value: math.Float64bits(result)}
}

func apply(operator string, a, b uint64) uint64 {
	if result, isComparison := compare(operator, cmp.Compare(int64(a), int64(b))); isComparison {
		return result
	}
	switch operator {
	case "||":
		return truth(a != 0 || b != 0)
	case "&&":
		return truth(a != 0 && b != 0)
	case "|":
		return a | b
	case "^":
		return a ^ b
	case "&":
		return a & b
	case "<<":
		return a << b
	case ">>":
		return uint64(int64(a) >> b)
	case "+":
		return a + b
	case "-":
		return a - b
	case "*":
		return a * b
	case "/":
		return uint64(int64(a) / int64(b))
	}
	return a % b
}

func (p *parser) unary() (o Operand) {
	p.enter()
	defer p.leave()
	switch {
	case p.accept("!"):
		o = Operand{Kind: Integer, Value: truth(p.integer(p.unary()) == 0)}
	case p.accept("("):
		if p.accept(".s64") || p.accept(".u64") {
			p.expect(")")
			return p.unary()
		}
		o = p.constant()
		p.expect(")")
	case p.accept("+"):
		o = p.unary()
	case p.accept("~"):
		o = Operand{Kind: Integer, Value: ^p.integer(p.unary())}
	case p.accept("-"):
		switch o = p.unary(); o.Kind {
		case Float32:
			o.Value ^= 1 << 31
		case Float64:
			o.Value ^= 1 << 63
		default:
			o.Value = -o.Value
		}
	case p.accept(warpSize):
		o = Operand{Kind: Integer, Value: 32}
	default:
		o = p.number()
	}
	return o
}

// number reads a literal.
func (p *parser) number() Operand {
	text := strings.ToLower(p.take(numberToken))
	var o Operand
	var err error
	switch {
	case strings.HasPrefix(text, "0f") && len(text) == 10:
		o.Kind = Float32
		o.Value, err = strconv.ParseUint(text[2:], 16, 32)
	case strings.HasPrefix(text, "0d") && len(text) == 18:
		o.Kind = Float64
		o.Value, err = strconv.ParseUint(text[2:], 16, 64)
	case !strings.HasPrefix(text, "0x") && strings.ContainsAny(text, ".e"):
		var value float64
		value, err = strconv.ParseFloat(text, 64)
		o.Kind, o.Value = Float64, math.Float64bits(value)
	default:
		o.Kind = Integer
		o.Value, err = strconv.ParseUint(strings.TrimSuffix(text, "u"), 0, 64)
	}
	p.check(err == nil)
	return o
}

// FloatBits returns a constant as a float of 32 or 64 bits.
func (o Operand) FloatBits(bits int) uint64 {
	var value float64
	switch {
	case o.Kind == Float32, o.Kind == Float64 && bits == 64: // NVIDIA's assembler does not widen the first
		return o.Value
	case o.Kind == Float64:
		value = math.Float64frombits(o.Value)
	default:
		value = float64(int64(o.Value))
	}
	if bits == 32 {
		return uint64(math.Float32bits(float32(value)))
	}
	return math.Float64bits(value)
}
