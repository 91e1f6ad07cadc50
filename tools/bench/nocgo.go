//go:build !cgo || !linux

package main

import (
	"fmt"
	"os"
)

func main() {
	fmt.Fprintln(os.Stderr, "bench: it compares cubind with C and cgo, so it needs Linux, a C compiler and CGO_ENABLED=1")
	os.Exit(77)
}
