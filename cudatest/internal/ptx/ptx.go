// Package ptx reads the declarations in PTX text: its version and target, its
// kernels' parameters and shared memory, and its variables. It checks the outline
// of each instruction, but not its meaning.
package ptx

import (
	"encoding/binary"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Module is what a PTX text declares.
type Module struct {
	Version int // 10*major + minor
	Target  int // 90 for sm_90
	Kernels map[string]*Kernel
	Globals map[string]Variable
}

// Kernel is an entry point.
type Kernel struct {
	Params     []Param
	Shared     int // static shared memory, in bytes
	MaxThreads int // 0 if it declares no bound
}

// Param is a parameter's place in a launch's argument buffer.
type Param struct{ Offset, Size int }

// Variable is a declared piece of memory.
type Variable struct {
	Size, Align int
	Initial     []byte // its first bytes; the rest are zero
}

// SyntaxError says where parsing stopped.
type SyntaxError struct {
	Line int
	Near string
}

func (e *SyntaxError) Error() string {
	return fmt.Sprintf("line %d: syntax error near '%s'", e.Line, e.Near)
}

var (
	lexeme    = regexp.MustCompile(`//.*|(?s:/\*.*?\*/)|"[^"\n]*"|(?:[\w.$%]|::)+|\n|\S`)
	typeName  = regexp.MustCompile(`^\.[bsuf](8|16|32|64|128)$`)
	targetSM  = regexp.MustCompile(`^sm_(\d+)[a-z]?$`)
	untyped   = []string{"ret", "exit", "trap", "brkpt", "bra", "call", "pmevent"}
	linkages  = []string{".visible", ".weak", ".common"}
	lineLevel = []string{".file", ".loc"}
)

const maxSize = math.MaxInt32

type token struct {
	text string
	line int
}

type parser struct {
	tokens []token
	last   token
	module *Module
	shared map[string]Variable // declared outside any kernel
}

// Parse reads a module. After a [SyntaxError] it still returns what it had read.
func Parse(text string) (m *Module, err error) {
	m = &Module{Kernels: map[string]*Kernel{}, Globals: map[string]Variable{}}
	p, line := &parser{module: m, shared: map[string]Variable{}}, 1
	for _, word := range lexeme.FindAllString(text, -1) {
		if word != "\n" && !strings.HasPrefix(word, "//") && !strings.HasPrefix(word, "/*") {
			p.tokens = append(p.tokens, token{word, line})
		}
		line += strings.Count(word, "\n")
	}
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case *SyntaxError:
			err = cause
		default:
			panic(cause)
		}
	}()
	p.preamble()
	for len(p.tokens) > 0 {
		p.declaration()
	}
	return m, nil
}

func (p *parser) check(ok bool) {
	if !ok {
		panic(&SyntaxError{p.last.line, p.last.text})
	}
}

func (p *parser) peek() string {
	if len(p.tokens) == 0 {
		return ""
	}
	return p.tokens[0].text
}

func (p *parser) next() string {
	p.check(len(p.tokens) > 0)
	p.last, p.tokens = p.tokens[0], p.tokens[1:]
	return p.last.text
}

func (p *parser) accept(text string) bool { return p.peek() == text && p.next() == text }
func (p *parser) expect(text string)      { p.check(p.next() == text) }

func (p *parser) number() int {
	n, err := strconv.ParseInt(p.next(), 0, 32)
	p.check(err == nil)
	return int(n)
}

func (p *parser) skipLine() {
	for line := p.last.line; len(p.tokens) > 0 && p.tokens[0].line == line; {
		p.next()
	}
}

func (p *parser) skipPast(text string) {
	for !p.accept(text) {
		p.next()
	}
}

func isWord(text string) bool {
	return len(text) > 1 || !strings.ContainsAny(text, "{}[]()<>,;:+-*/!|&~^=@?")
}

func (p *parser) preamble() {
	p.expect(".version")
	version, err := strconv.ParseFloat(p.next(), 64)
	p.check(err == nil && version > 0 && version < 1e6)
	p.module.Version = int(math.Round(10 * version))
	p.expect(".target")
	target := targetSM.FindStringSubmatch(p.next())
	p.check(target != nil)
	p.module.Target, _ = strconv.Atoi(target[1])
	for p.accept(",") {
		p.next()
	}
}

func (p *parser) declaration() {
	external := p.accept(".extern")
	switch word := p.next(); {
	case slices.Contains(linkages, word):
	case word == ".address_size":
		p.number()
	case slices.Contains(lineLevel, word):
		p.skipLine()
	case word == ".pragma" || word == ".alias":
		p.skipPast(";")
	case word == ".section":
		p.skipPast("}")
	case word == ".entry":
		p.entry()
	case word == ".func":
		for !p.accept(";") {
			if p.next() == "{" {
				p.body(new(Kernel))
				break
			}
		}
	case word == ".global" || word == ".const" || word == ".shared":
		name, v := p.variable()
		p.expect(";")
		switch {
		case external:
		case word == ".shared":
			p.shared[name] = v
		default:
			p.module.Globals[name] = v
		}
	default:
		p.check(false)
	}
}

// variable reads what follows a state space.
func (p *parser) variable() (string, Variable) {
	var v Variable
	width, lanes, float, pointer := 0, 1, false, false
	for strings.HasPrefix(p.peek(), ".") {
		switch word := p.next(); {
		case word == ".align":
			// After .ptr, an alignment is that of the memory pointed to.
			if n := p.number(); !pointer {
				v.Align = n
			}
		case strings.HasPrefix(word, ".ptr"):
			if pointer = true; strings.HasSuffix(word, ".align") {
				p.number()
			}
		case word == ".attribute":
			p.skipPast(")")
		case word == ".v2" || word == ".v4":
			lanes = int(word[2] - '0')
		case typeName.MatchString(word):
			bits, _ := strconv.Atoi(word[2:])
			width, float = bits/8, word[1] == 'f'
		case strings.HasSuffix(word, "ref"):
			width = 8
		}
	}
	name := p.next()
	p.check(width > 0 && isWord(name))
	v.Size, v.Align = width*lanes, max(v.Align, width*lanes)
	for p.accept("[") {
		if !p.accept("]") {
			n := p.number()
			p.check(n <= maxSize/max(v.Size, 1))
			v.Size *= n
			p.expect("]")
		}
	}
	if p.accept("=") {
		v.Initial = p.initializer(width, float)
		v.Size = max(v.Size, len(v.Initial))
	}
	return name, v
}

// initializer reads values up to a semicolon. An address reads as zero.
func (p *parser) initializer(width int, float bool) (data []byte) {
	for p.peek() != ";" {
		var text string
		for p.peek() != ";" && !p.accept(",") {
			text += strings.Trim(p.next(), "{}")
		}
		var value [16]byte
		binary.LittleEndian.PutUint64(value[:], literal(text, width, float))
		data = append(data, value[:width]...)
	}
	return data
}

func literal(text string, width int, float bool) uint64 {
	if len(text) > 2 && text[0] == '0' && strings.ContainsAny(text[1:2], "fFdD") {
		bits, _ := strconv.ParseUint(text[2:], 16, 64)
		return bits
	}
	if value, _ := strconv.ParseFloat(text, 64); float && width == 4 {
		return uint64(math.Float32bits(float32(value)))
	} else if float {
		return math.Float64bits(value)
	}
	digits, negative := strings.CutPrefix(strings.TrimSuffix(text, "U"), "-")
	n, _ := strconv.ParseUint(digits, 0, 64)
	if negative {
		return -n
	}
	return n
}

func alignUp(n, unit int) int { return (n + unit - 1) / unit * unit }

func (p *parser) entry() {
	name, k := p.next(), new(Kernel)
	p.check(isWord(name))
	if p.accept("(") {
		for end := 0; !p.accept(")"); {
			if len(k.Params) > 0 {
				p.expect(",")
			}
			p.expect(".param")
			_, v := p.variable()
			k.Params = append(k.Params, Param{alignUp(end, v.Align), v.Size})
			end = alignUp(end, v.Align) + v.Size
		}
	}
	for !p.accept("{") {
		if word := p.next(); word == ".maxntid" || word == ".reqntid" {
			for k.MaxThreads = p.number(); p.accept(","); {
				k.MaxThreads *= p.number()
			}
		}
	}
	p.body(k)
	p.module.Kernels[name] = k
}

// body reads statements up to the brace that closes a function.
func (p *parser) body(k *Kernel) {
	counted := map[string]bool{}
	for depth := 1; depth > 0; {
		switch word := p.next(); {
		case word == "{":
			depth++
		case word == "}":
			depth--
		case word == ";":
		case word == "@":
			p.accept("!")
			p.next()
		case slices.Contains(lineLevel, word):
			p.skipLine()
		case word == ".shared":
			_, v := p.variable()
			k.Shared = alignUp(k.Shared, v.Align) + v.Size
			p.skipPast(";")
		case word[0] == '.':
			p.skipPast(";")
		case p.accept(":"):
		default:
			p.check(strings.Contains(word, ".") || slices.Contains(untyped, word))
			for afterWord := false; !p.accept(";"); {
				operand := p.next()
				p.check(!afterWord || !isWord(operand) || operand[0] == '.')
				afterWord = isWord(operand) && operand[0] != '.'
				if v, ok := p.shared[operand]; ok && !counted[operand] {
					k.Shared, counted[operand] = alignUp(k.Shared, v.Align)+v.Size, true
				}
			}
		}
	}
}
