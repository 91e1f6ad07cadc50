package source

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/internal/testenv"
)

func TestHeadersAreFoundInEachLayout(t *testing.T) {
	for layout, c := range map[string]struct {
		library string
		want    []string
	}{
		"installer 12": {"cuda/targets/x86_64-linux/lib", []string{"cuda/targets/x86_64-linux/include"}},
		"installer 13": {"cuda/lib64", []string{"cuda/include", "cuda/include/cccl"}},
		"Debian":       {"usr/lib/x86_64-linux-gnu", []string{"usr/include"}},
		"conda":        {"env/lib", []string{"env/include"}},
		"pip 12":       {"nvidia/cuda_nvrtc/lib", []string{"nvidia/cuda_runtime/include", "nvidia/cuda_cccl/include", "nvidia/cuda_nvcc/include"}},
		"pip 13":       {"nvidia/cu13/lib", []string{"nvidia/cu13/include", "nvidia/cu13/include/cccl"}},
	} {
		root := t.TempDir()
		paths := []string{filepath.Join(root, c.library, "libnvrtc.so.12")}
		testenv.WriteFile(t, filepath.Join(root, c.library, "../include/nvrtc.h"), "")
		assert.Empty(t, ToolkitDirs(paths), layout)
		for i, dir := range c.want {
			c.want[i] = filepath.Join(root, dir)
			require.NoError(t, os.MkdirAll(c.want[i], 0o755))
		}
		testenv.WriteFile(t, c.want[0]+"/cuda_fp16.h", "")
		assert.Equal(t, c.want, ToolkitDirs(paths), layout)
	}
}
