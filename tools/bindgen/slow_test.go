//go:build slow

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/internal/testenv"
)

func TestOtherVersionsGeneratePackagesThatCompile(t *testing.T) {
	for _, version := range testenv.Toolkits(t)[1:] {
		t.Run(version, func(t *testing.T) {
			root := testenv.Clone(t)
			out, err := bindgen("-root", root, "-include", include(t, version))
			require.NoError(t, err)
			assert.Contains(t, out, "headers of CUDA "+version)
			assert.NotContains(t, out, "is not bound")
			testenv.Run(t, root, []string{"CGO_ENABLED=0"}, "go", "build", "-trimpath", "./cudadrv", "./cudart", "./nvrtc", "./highlevel/...")
		})
	}
}
