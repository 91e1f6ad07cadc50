package interp

const maxSystemArguments = 5

// systemCalls has the functions that the driver supplies to a kernel.
var systemCalls = map[string]struct {
	arguments int
	run       func(c caller, arguments [maxSystemArguments]uint64) uint64
}{
	"vprintf":      {2, func(c caller, a [maxSystemArguments]uint64) uint64 { return uint64(c.printf(a[0], a[1])) }},
	"__assertfail": {5, caller.assertFail},
	"malloc":       {1, func(c caller, a [maxSystemArguments]uint64) uint64 { return c.block.Memory.Allocate(a[0]) }},
	"free":         {1, caller.free},
}

// Supplied reports whether the driver supplies a function, so that no module needs to.
func Supplied(name string) bool {
	_, found := systemCalls[name]
	return found
}

// caller is the thread that makes a system call. Its reads are checked like the kernel's own.
type caller struct {
	*warp
	lane int
	site uint32
}

func (c caller) load(address uint64, size int) uint64 {
	return get(c.bytes(&access{keep: u64.mask, size: uint64(size), site: c.site}, c.lane, address), size)
}

// text reads a C string, or its first limit bytes.
func (c caller) text(address uint64, limit int) string {
	var text []byte
	for len(text) < limit {
		b := byte(c.load(address+uint64(len(text)), 1))
		if b == 0 {
			break
		}
		text = append(text, b)
	}
	return string(text)
}

func (c caller) assertFail(a [maxSystemArguments]uint64) uint64 {
	condition, file, line := c.text(a[0], maxTextBytes), c.text(a[1], maxTextBytes), uint32(a[2])
	c.fail(Assertion, c.lane, "fails assert(%s) of %s:%d", condition, file, line)
	return 0
}

func (c caller) free(a [maxSystemArguments]uint64) uint64 {
	if a[0] != 0 && !c.block.Memory.Free(a[0]) {
		c.fail(IllegalAddress, c.lane, "frees %#x, which is not from malloc or has been freed", a[0])
	}
	return 0
}
