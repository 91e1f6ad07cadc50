//go:build cgo && linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/cubind/cubind/nvrtc"
)

const halfKernel = `#include <cuda_fp16.h>
extern "C" __global__ void twice(__half *x) { x[threadIdx.x] = __hadd(x[threadIdx.x], x[threadIdx.x]); }`

func cacheRow(ctx context.Context, t *table) error {
	major, minor, err := nvrtc.Version()
	if dirs, _ := nvrtc.IncludeDirs(); err != nil || len(dirs) == 0 {
		fmt.Fprintln(os.Stderr, "bench: no row for the cache, which needs NVRTC and its headers")
		return nil //nolint:nilerr // the other rows do without
	}
	dir, err := os.MkdirTemp("", "cubind-bench-")
	if err != nil {
		return err
	}
	compile := func(cache string) func(int) error {
		return repeat(func() error {
			_, err := nvrtc.CompileContext(ctx, halfKernel, nvrtc.Options{Arch: "compute_80", Cache: nvrtc.Cache{Dir: cache}})
			return err
		})
	}
	err = compile(dir)(1)
	if err == nil {
		err = t.add(row{
			name: fmt.Sprintf("cached compile with cuda_fp16.h, NVRTC %d.%d", major, minor), n: 1, minSpeed: 20,
			cubind: contender{run: compile(dir)}, baseline: contender{name: "no cache", run: compile("off")},
		})
	}
	return errors.Join(err, os.RemoveAll(dir))
}
