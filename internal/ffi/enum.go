package ffi

import (
	"fmt"
	"strings"
)

// Name is the C name of one value of an enum.
type Name struct {
	Value int64
	C     string
}

// EnumString returns the first name of value, or the type and the number.
func EnumString(names []Name, typeName string, value int64) string {
	for _, name := range names {
		if name.Value == value {
			return name.C
		}
	}
	return fmt.Sprintf("%s(%d)", typeName, value)
}

// FlagsString is [EnumString] for values that combine bits.
func FlagsString(names []Name, typeName string, value int64) string {
	var parts []string
	rest := value
	for _, name := range names {
		if name.Value == value {
			return name.C
		}
		if oneBit := name.Value&(name.Value-1) == 0; oneBit && rest&name.Value != 0 {
			parts = append(parts, name.C)
			rest &^= name.Value
		}
	}
	if rest != 0 || len(parts) == 0 {
		parts = append(parts, fmt.Sprintf("%s(%#x)", typeName, rest))
	}
	return strings.Join(parts, "|")
}
