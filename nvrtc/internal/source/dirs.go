package source

import (
	_ "embed"
	"os"
	"path/filepath"
)

// StandardDir is on no disk. It is where [Read] finds the stand-in for C's own headers.
const StandardDir = "/cubind/include"

//go:embed standard.h
var standardHeader string

var standardNames = map[string]bool{
	"stdint.h": true, "cstdint": true, "stddef.h": true, "cstddef": true, "stdbool.h": true,
	"limits.h": true, "climits": true, "float.h": true, "cfloat": true, "math.h": true, "cmath": true,
	"stdio.h": true, "cstdio": true, "stdlib.h": true, "cstdlib": true, "string.h": true, "cstring": true,
	"assert.h": true, "cassert": true,
}

// ToolkitDirs returns the folders of headers that came with a compiler, given the paths of its library.
func ToolkitDirs(paths []string) []string {
	for _, path := range paths {
		lib := filepath.Dir(path)
		// NVIDIA's installer, conda, and pip for CUDA 13 have lib/ beside include/. Debian has lib/x86_64-linux-gnu/.
		// For CUDA 12, pip has a folder like that for each wheel.
		parent, above := filepath.Dir(lib), filepath.Dir(filepath.Dir(lib))
		for _, root := range []string{parent, filepath.Join(above, "cuda_runtime"), above} {
			include := filepath.Join(root, "include")
			if !exists(filepath.Join(include, "cuda_fp16.h")) {
				continue
			}
			dirs := []string{include}
			for _, more := range []string{include + "/cccl", above + "/cuda_cccl/include", above + "/cuda_nvcc/include"} {
				if exists(more) {
					dirs = append(dirs, filepath.Clean(more))
				}
			}
			return dirs
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
