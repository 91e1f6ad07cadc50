package ptx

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
	case first.text == "(" && p.peekSecond().kind == dotToken: // a cast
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
			return p.conditional(p.operators(list.Items[0], 0))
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
	if p.accept("[") {
		o.Kind, o.Items = Element, p.group(Address, "]").Items
	}
	if p.accept("+") || p.ahead.text == "-" {
		o.Value = p.integer(p.constant())
	}
	return o
}
