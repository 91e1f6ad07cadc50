package interp

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxOutputBytes is how much one launch may print. A GPU's buffer also drops what does not fit.
	maxOutputBytes = 8 << 20
	// maxTextBytes bounds a format, a string, a field's width and its precision.
	maxTextBytes = 1 << 20
)

// conversionPattern matches a conversion's flags, width, precision, size and letter.
var conversionPattern = regexp.MustCompile(`%([-+ #0]*)(\*|\d*)(?:(\.)(\*|\d*))?(hh|h|ll|l|z|t|j)?([cdiouxXpeEfFgGaAs%])`)

// printf returns the number of arguments that it used, as on a GPU.
func (c caller) printf(formatAddress, values uint64) (used int) {
	if formatAddress == 0 {
		return -1
	}
	next := func(size int) uint64 {
		values = (values + uint64(size) - 1) &^ uint64(size-1)
		values, used = values+uint64(size), used+1
		return c.load(values-uint64(size), size)
	}
	number := func(text string) int {
		n, _ := strconv.Atoi(text) // nothing counts as 0, and too many digits as the largest int
		if text == "*" {
			n = int(int32(next(4)))
		}
		return max(-maxTextBytes, min(n, maxTextBytes))
	}
	room := maxOutputBytes
	c.block.print(conversionPattern.ReplaceAllStringFunc(c.text(formatAddress, maxTextBytes), func(match string) string {
		part := conversionPattern.FindStringSubmatch(match)
		f := field{flags: part[1], width: number(part[2]), precision: -1, size: part[5], letter: part[6][0]}
		if part[3] != "" {
			f.precision = number(part[4])
		}
		if room <= 0 {
			return ""
		}
		text := c.format(f, next)
		room -= len(text)
		return text
	}))
	return used
}

// field is one conversion of a format.
type field struct {
	flags            string
	width, precision int // the precision is negative if there is none
	size             string
	letter           byte
}

func (f *field) has(flag string) bool { return strings.Contains(f.flags, flag) }

func (c caller) format(f field, next func(size int) uint64) string {
	switch f.letter {
	case '%':
		return "%"
	case 'c':
		return f.pad("", string([]byte{byte(next(4))}), false)
	case 's':
		address, limit := next(8), f.precision
		if limit < 0 {
			limit = maxTextBytes
		}
		if address == 0 {
			return f.pad("", "(null)", false)
		}
		return f.pad("", c.text(address, limit), false)
	case 'p':
		if address := next(8); address != 0 {
			return f.pad("0x", strconv.FormatUint(address, 16), true)
		}
		return f.pad("", "(nil)", false)
	case 'd', 'i', 'o', 'u', 'x', 'X':
		bits := cmp.Or(map[string]int{"": 32, "h": 16, "hh": 8}[f.size], 64)
		return f.integer(next(max(bits, 32)/8), bits)
	}
	return f.float(math.Float64frombits(next(8)))
}

// pad fills the field's width: on the right, with zeros after the prefix, or on the left.
func (f *field) pad(prefix, digits string, mayUseZeros bool) string {
	missing := max(max(f.width, -f.width)-len(prefix)-len(digits), 0)
	switch {
	case f.has("-") || f.width < 0:
		return prefix + digits + strings.Repeat(" ", missing)
	case f.has("0") && mayUseZeros:
		return prefix + strings.Repeat("0", missing) + digits
	}
	return strings.Repeat(" ", missing) + prefix + digits
}

func (f *field) sign(negative bool) string {
	switch {
	case negative:
		return "-"
	case f.has("+"):
		return "+"
	case f.has(" "):
		return " "
	}
	return ""
}

func (f *field) inCase(text string) string {
	if f.letter < 'a' {
		return strings.ToUpper(text)
	}
	return text
}

func (f *field) integer(x uint64, bits int) string {
	prefix, base, t := "", 10, integerType(unsignedClass, bits)
	switch x = t.extend(x); f.letter {
	case 'd', 'i':
		negative := x>>(bits-1) != 0
		if prefix = f.sign(negative); negative {
			x = t.extend(-x)
		}
	case 'o':
		base = 8
	case 'x', 'X':
		if base = 16; f.has("#") && x != 0 {
			prefix = "0x"
		}
	}
	digits := strconv.FormatUint(x, base)
	if x == 0 && f.precision == 0 {
		digits = ""
	}
	digits = strings.Repeat("0", max(f.precision-len(digits), 0)) + digits
	if base == 8 && f.has("#") && !strings.HasPrefix(digits, "0") {
		digits = "0" + digits
	}
	return f.inCase(f.pad(prefix, digits, f.precision < 0))
}

func (f *field) float(x float64) string {
	prefix, letter, precision := f.sign(math.Signbit(x)), f.letter|0x20, f.precision
	if precision < 0 && letter != 'a' {
		precision = 6
	}
	var digits string
	switch x = math.Abs(x); {
	case math.IsNaN(x):
		return f.inCase(f.pad(prefix, "nan", false))
	case math.IsInf(x, 0):
		return f.inCase(f.pad(prefix, "inf", false))
	case letter == 'a':
		mantissa, exponent, _ := strings.Cut(strconv.FormatFloat(x, 'x', precision, 64), "p")
		power, _ := strconv.Atoi(exponent) // to drop its leading zero
		prefix, digits = prefix+"0x", fmt.Sprintf("%sp%+d", mantissa[2:], power)
	case letter == 'g':
		digits = f.general(x, max(precision, 1))
	default:
		digits = strconv.FormatFloat(x, letter, precision, 64)
	}
	if f.has("#") && !strings.Contains(digits, ".") {
		end := strings.IndexAny(digits+"e", "ep")
		digits = digits[:end] + "." + digits[end:]
	}
	return f.inCase(f.pad(prefix, digits, true))
}

// general follows C's %g, which differs from Go's in when it uses an exponent.
func (f *field) general(x float64, precision int) string {
	digits, exponent, _ := strings.Cut(strconv.FormatFloat(x, 'e', precision-1, 64), "e")
	power, _ := strconv.Atoi(exponent)
	if exponent = "e" + exponent; power >= -4 && power < precision {
		digits, exponent = strconv.FormatFloat(x, 'f', precision-1-power, 64), ""
	}
	if !f.has("#") && strings.Contains(digits, ".") {
		digits = strings.TrimSuffix(strings.TrimRight(digits, "0"), ".")
	}
	return digits + exponent
}

// blockOutput is what one call of printf printed.
type blockOutput struct {
	block int64
	text  string
}

func (b *block) print(text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if text != "" && b.outputBytes+len(text) <= maxOutputBytes {
		b.output, b.outputBytes = append(b.output, blockOutput{b.index, text}), b.outputBytes+len(text)
	}
}

func (r *run) printed() (all []byte) {
	slices.SortStableFunc(r.output, func(a, b blockOutput) int { return cmp.Compare(a.block, b.block) })
	for _, o := range r.output {
		all = append(all, o.text...)
	}
	return all
}
