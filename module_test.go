package cubind_test

import (
	"fmt"
	"path/filepath"
	"strings"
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

func TestAWrapperInAnotherModuleJoinsTheTrackingOfWork(t *testing.T) {
	const cubind = "github.com/cubind/cubind"
	dir := t.TempDir()
	for _, file := range []string{"internal/testenv/wrapper/wrapper.go", "internal/testenv/wrapper/wrapper_test.go", "go.sum"} {
		testenv.WriteFile(t, filepath.Join(dir, filepath.Base(file)), string(testenv.ReadFile(t, file)))
	}
	goMod := strings.Replace(string(testenv.ReadFile(t, "go.mod")), "module "+cubind, "module wrapper", 1)
	testenv.WriteFile(t, filepath.Join(dir, "go.mod"), fmt.Sprintf("%s\nrequire %s v0.0.0\nreplace %[2]s => %q\n", goMod, cubind, testenv.Root(t)))
	assert.Contains(t, testenv.Run(t, dir, []string{"CGO_ENABLED=0"}, "go", "test", "-v", "."), "--- PASS: TestTheWrappersWork")
}
