package ptx

import (
	"math"
	"strconv"
	"strings"
)

const warpSize = "WARP_SZ"

func (p *parser) operand() Operand {
	o := p.single()
	if p.accept("|") {
		return Operand{Kind: Pair, Items: []Operand{o, p.single()}}
	}
	return o
}

// peekSecond returns the token after the next.
func (p *parser) peekSecond() token {
	l := p.lexer
	return l.scan()
}

func isSymbol(t token) bool { return t.kind == nameToken && t.text != warpSize }

func (p *parser) single() Operand {
	switch first := p.ahead; {
	case p.accept("["):
		o := p.group(Address, "]")
		o.Suffix = p.suffix()
		return o
	case p.accept("{"):
		return p.group(Vector, "}")
	case first.text == "(" && (isSymbol(p.peekSecond()) || p.peekSecond().text == ")"):
		p.next()
		return p.group(List, ")")
	case (first.text == "!" || first.text == "-") && isSymbol(p.peekSecond()):
		p.next()
		o := p.symbol()
		o.Not, o.Minus = first.text == "!", first.text == "-"
		return o
	case isSymbol(first):
		return p.symbol()
	case p.accept("("):
		// This is a constant in brackets, or a call's arguments that start with a constant.
		list := p.group(List, ")")
		if len(list.Items) == 1 {
			return p.operators(list.Items[0], 0)
		}
		return list
	}
	return p.constant()
}

func (p *parser) group(kind OperandKind, closing string) Operand {
	o := Operand{Kind: kind}
	p.each(closing, func() { o.Items = append(o.Items, p.operand()) })
	return o
}

// symbol reads a name, and any offset after it.
func (p *parser) symbol() Operand {
	o := Operand{Name: p.take(nameToken)}
	o.Suffix = p.suffix()
	if p.accept("+") || p.ahead.text == "-" {
		o.Value = p.integer(p.constant())
	}
	return o
}

func (p *parser) integer(o Operand) uint64 {
	p.check(o.Kind == Integer)
	return o.Value
}

// precedence ranks the operators of a constant expression as C does.
var precedence = map[string]int{"|": 1, "^": 2, "&": 3, "<<": 4, ">>": 4, "+": 5, "-": 5, "*": 6, "/": 6, "%": 6}

func (p *parser) constant() Operand { return p.operators(p.unary(), 0) }

// operators applies to left the operators that follow it and rank above floor.
func (p *parser) operators(left Operand, floor int) Operand {
	for precedence[p.ahead.text] > floor {
		operator := p.next()
		a, b := p.integer(left), p.integer(p.operators(p.unary(), precedence[operator]))
		p.check(b != 0 || operator != "/" && operator != "%")
		left.Value = apply(operator, a, b)
	}
	return left
}

func apply(operator string, a, b uint64) uint64 {
	switch operator {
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
	case p.accept("("):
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
