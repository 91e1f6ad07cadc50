//go:build slow

package gpuimage_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/internal/testenv"
)

func TestWhatNVCCMakesPasses(t *testing.T) {
	dir := t.TempDir()
	testenv.WriteFile(t, dir+"/k.cu", source)
	for _, version := range []string{"12.4", testenv.Pinned(t)} {
		for _, flags := range []string{"-cubin", "-fatbin", "-fatbin -G", "-fatbin -rdc=true", "-fatbin -Xfatbin -compress-all", "-fatbin -dlto -rdc=true"} {
			testenv.Run(t, dir, nil, testenv.NVCC(t, version), append(strings.Fields(flags),
				"-allow-unsupported-compiler", "-I", filepath.Join(testenv.Toolkit(t, version), "include"), "-arch=sm_90", "-o", "k", "k.cu")...)
			require.NoError(t, refusal(testenv.ReadFile(t, dir+"/k")), "%s %s", version, flags)
		}
	}
}
