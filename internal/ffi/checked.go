package ffi

import (
	"fmt"
	"strings"
	"unsafe"

	"github.com/cubind/cubind"
)

// Checked is a call whose arguments need checking or converting. It keeps its
// first error, and makes no call after one, so wrappers need no early returns.
type Checked struct {
	Proc *Proc
	Err  error
}

// Call is [Proc.Call], unless there has been an error.
func (c *Checked) Call(words []uint64, outs uint32) error {
	if c.Err == nil {
		c.Err = c.Proc.Call(words, outs)
	}
	return c.Err
}

// Refuse records that an argument is unfit, if bad is true.
func (c *Checked) Refuse(bad bool, param, reason string) {
	if bad && c.Err == nil {
		c.Err = &cubind.ArgumentError{Func: c.Proc.Symbol, Param: param, Reason: reason}
	}
}

// Length refuses a slice whose length is not the one that another slice implies.
func (c *Checked) Length(param string, have, want int, other string) {
	if have != max(want, 0) {
		c.Refuse(true, param, fmt.Sprintf("has %d elements, but the length of %s calls for %d", have, other, max(want, 0)))
	}
}

// Count refuses a length that C's count cannot hold.
func (c *Checked) Count(param string, n int, limit uint64) {
	if uint64(n) > limit {
		c.Refuse(true, param, fmt.Sprintf("has %d elements, more than the %d that C can count", n, limit))
	}
}

// String returns text with a NUL after it, and refuses a NUL inside it.
func (c *Checked) String(param, text string) []byte {
	if i := strings.IndexByte(text, 0); i >= 0 {
		c.Refuse(true, param, fmt.Sprintf("has a NUL at byte %d", i))
	}
	chars := make([]byte, len(text)+1)
	copy(chars, text)
	return chars
}

// Strings is String for an array of strings.
func (c *Checked) Strings(param string, texts []string) []*byte {
	array := make([]*byte, len(texts))
	for i, text := range texts {
		array[i] = &c.String(fmt.Sprintf("%s[%d]", param, i), text)[0]
	}
	return array
}

// Image returns a copy of data that is aligned to 8 bytes, as binary images
// must be, and followed by a NUL, as text must be.
func (c *Checked) Image(param string, data []byte) []byte {
	c.Refuse(len(data) == 0, param, "is empty")
	image := cubind.Bytes(make([]uint64, len(data)/8+1))
	copy(image, data)
	return image
}

// Args refuses a kernel argument that points nowhere.
func (c *Checked) Args(param string, args []cubind.Arg) {
	for i, arg := range args {
		if arg == (cubind.Arg{}) {
			c.Refuse(true, fmt.Sprintf("%s[%d]", param, i), "is not set: make it with cubind.ArgOf")
		}
	}
}

// Aligned refuses an address that lacks the alignment that C declares.
func (c *Checked) Aligned(param string, address, align uint64, constructor string) {
	if address%align != 0 {
		c.Refuse(true, param, fmt.Sprintf("is not aligned to %d bytes: make it with %s", align, constructor))
	}
}

// Size makes the call that sizes an output, unless there has been an error.
func Size[N int32 | uint32 | uint64](c *Checked, ask func() (N, error)) uint64 {
	var n N
	if c.Err == nil {
		n, c.Err = ask()
	}
	return uint64(n)
}

// maxOutput bounds, in bytes, an output whose size the library chooses.
const maxOutput = 1 << 36

// Make allocates an output of n elements, or of none after an error.
func Make[T any](c *Checked, n uint64) []T {
	var zero T
	if c.Err == nil && n > maxOutput/uint64(max(unsafe.Sizeof(zero), 1)) {
		c.Err = fmt.Errorf("%s: the library asks for an output of %d elements, more than %d bytes", c.Proc.Symbol, n, uint64(maxOutput))
	}
	if c.Err != nil {
		return nil
	}
	return make([]T, n)
}
