package gpuimage_test

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/highlevel/internal/gpuimage"
	"github.com/cubind/cubind/internal/fatbin"
	"github.com/cubind/cubind/internal/testenv"
)

var libraries = flag.String("libraries", "", "patterns, with spaces between, for programs and libraries whose fatbins must all pass")

// A rule that is too strict would refuse working code. Try a new rule on large libraries too, such as cuBLAS.
func TestTheFatbinsInNVIDIAsLibrariesPass(t *testing.T) {
	patterns := strings.Fields(*libraries)
	if len(patterns) == 0 {
		for _, version := range testenv.Toolkits(t) {
			patterns = append(patterns, filepath.Join(testenv.Toolkit(t, version), "lib/libcudadevrt.a"))
		}
	}
	found := 0
	for _, pattern := range patterns {
		paths, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, path := range paths {
			rest, err := os.ReadFile(path)
			require.NoError(t, err)
			for ; ; found++ {
				start := bytes.Index(rest, []byte(fatbin.Magic+"\x01\x00\x10\x00"))
				if start < 0 {
					break
				}
				rest = rest[start:]
				size := min(fatbin.Size(rest), uint64(len(rest)))
				for _, arch := range []int{75, 89, 90, 100, 120} {
					if _, err := gpuimage.Check(rest[:size], arch); err != nil {
						t.Errorf("%s, %d bytes before its end, for sm_%d: %v", path, len(rest), arch, err)
					}
				}
				rest = rest[size:]
			}
		}
	}
	require.NotZero(t, found)
	t.Log(found, "fatbins")
}
