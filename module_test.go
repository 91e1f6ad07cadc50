package cubind_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cubind/cubind/internal/testenv"
)

var libraries = []string{".", "./cudadrv", "./cudart", "./nvrtc", "./highlevel/..."}

func TestTheLibrariesImportNeitherTheGeneratorNorTestCode(t *testing.T) {
	imports := testenv.Run(t, "", nil, "go", append([]string{"list", "-deps"}, libraries...)...)
	for _, unwanted := range []string{"modernc.org", "jennifer", "testify", "cubind/tools", "cubind/cudatest", "\ntesting\n"} {
		assert.NotContains(t, imports, unwanted)
	}
}

func TestTheCommittedPTXIsCurrent(t *testing.T) {
	testenv.Toolkit(t, "12.4")
	testenv.Run(t, "", nil, "make", "ptx", "PTXFLAGS=-check")
}
