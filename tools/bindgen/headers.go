package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/cubind/cubind/tools/bindgen/project"
)

// findHeaders returns the include folder: the one given, or the first that holds
// cuda.h under the environment's toolkits, make generate's download or the default toolkit.
func findHeaders(root, given string, getenv func(string) string) (string, error) {
	if given != "" {
		if info, err := os.Stat(given); err != nil || !info.IsDir() {
			return "", fmt.Errorf("-include %s: not a folder", given)
		}
		return filepath.Clean(given), nil
	}
	pinned, err := project.Pinned(root)
	if err != nil {
		return "", err
	}
	var tried []string
	downloaded := filepath.Join(root, ".cache", "cuda-"+pinned)
	for _, toolkit := range []string{getenv("CUDA_HOME"), getenv("CUDA_PATH"), getenv("CONDA_PREFIX"), downloaded, "/usr/local/cuda"} {
		if toolkit == "" {
			continue
		}
		for _, sub := range []string{"include", "targets/x86_64-linux/include", "targets/sbsa-linux/include"} {
			if _, err := os.Stat(filepath.Join(toolkit, sub, "cuda.h")); err == nil {
				return filepath.Join(toolkit, sub), nil
			}
		}
		tried = append(tried, toolkit)
	}
	return "", fmt.Errorf("no cuda.h under %s: run make generate, set CUDA_HOME or pass -include", strings.Join(tried, ", "))
}
