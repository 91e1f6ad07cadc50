//go:build cgo && linux

// Bench measures cubind beside other ways of calling CUDA, and prints one table.
package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/ccall"
)

/*
#cgo noescape deviceGet
#cgo nocallback deviceGet
#include <stdint.h>
static int deviceGet(uintptr_t fn, int *device, int ordinal) { return ((int (*)(int *, int))fn)(device, ordinal); }
*/
import "C"

func main() {
	path, _ := cudadrv.LibraryPath()
	cudadrv.Init(0)
	h, _ := ccall.Open(path)
	fn := C.uintptr_t(ccall.Symbol(h, "cuDeviceGet"))
	var a, b, r []float64
	for range 41 {
		t := time.Now()
		for range 200000 {
			if _, err := cudadrv.DeviceGet(0); err != nil {
				panic(err)
			}
		}
		x := float64(time.Since(t)) / 200000
		t = time.Now()
		for range 200000 {
			var d C.int
			if C.deviceGet(fn, &d, 0) != 0 {
				panic(1)
			}
		}
		y := float64(time.Since(t)) / 200000
		a, b, r = append(a, x), append(b, y), append(r, x/y)
	}
	slices.Sort(a)
	slices.Sort(b)
	slices.Sort(r)
	fmt.Println(a[20], b[20], r[20])
}
