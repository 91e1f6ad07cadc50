package abitest

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/testenv"
	"github.com/cubind/cubind/tools/bindgen/goapi"
	"github.com/cubind/cubind/tools/bindgen/project"
)

// harness is a copy of the module with the generated program in it.
type harness struct {
	dir, include string
	pkgs         []*goapi.Package
}

func load(t *testing.T) *harness {
	t.Helper()
	h := &harness{include: filepath.Join(testenv.Toolkit(t, testenv.Pinned(t)), "include")}
	p, err := project.Load(testenv.Root(t), h.include, false)
	require.NoError(t, err)
	for _, api := range p.APIs {
		h.pkgs = append(h.pkgs, api.Package)
	}
	return h
}

// libraries compiles the C side, and returns the environment that loads it.
func (h *harness) libraries(t *testing.T, compiler string) []string {
	t.Helper()
	var env []string
	dir := t.TempDir()
	for _, pkg := range h.pkgs {
		testenv.WriteFile(t, filepath.Join(dir, pkg.Name+".c"), librarySource(pkg, cudadrv.HeaderVersion))
		testenv.Run(t, dir, nil, compiler, "-shared", "-fPIC", "-Werror", "-Wno-deprecated-declarations",
			"-I", h.include, "-I", filepath.Join(h.dir, "internal/testenv/abitest/testdata"), "-o", pkg.Name+".so", pkg.Name+".c")
		env = append(env, variables[pkg.Name]+"="+filepath.Join(dir, pkg.Name+".so"))
	}
	return env
}

// program builds the Go side. Trimmed paths let the build cache serve any copy of the module.
func (h *harness) program(t *testing.T, env []string, flags ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "program")
	testenv.Run(t, h.dir, env, "go", slices.Concat([]string{"build", "-trimpath", "-o", path}, flags, []string{"./internal/testenv/abitest/program"})...)
	return path
}

func TestEveryWrapperAgreesWithC(t *testing.T) {
	h := load(t)
	h.dir = testenv.Clone(t)
	testenv.WriteFile(t, filepath.Join(h.dir, "internal/testenv/abitest/program/main.go"), programSource(h.pkgs))
	env := h.libraries(t, "gcc")
	noCgo, cgo := []string{"CGO_ENABLED=0"}, []string{"CGO_ENABLED=1"}
	absent := []string{"CUBIND_DRIVER_LIBRARY=/absent/a.so", "CUBIND_RUNTIME_LIBRARY=/absent/b.so", "CUBIND_NVRTC_LIBRARY=/absent/c.so"}

	builds := []struct {
		name       string
		env, flags []string
	}{
		{"without cgo", noCgo, nil},
		{"with cgo", cgo, nil},
		{"race", cgo, []string{"-race"}},
		{"PIE with immediate binding", noCgo, []string{"-buildmode=pie", "-ldflags=-bindnow"}},
	}
	if !testenv.Slow {
		builds = builds[:1]
	}
	for _, build := range builds {
		t.Run(build.name, func(t *testing.T) {
			program := h.program(t, build.env, build.flags...)
			t.Log(testenv.Run(t, "", append(env[:len(env):len(env)], "GOGC=1"), program))
			assert.Equal(t, len(h.pkgs), strings.Count(testenv.Run(t, "", absent, program, "unloaded"), "failed cleanly"))
		})
	}

	if !testenv.Slow {
		return
	}

	t.Run("arm64", func(t *testing.T) {
		if runtime.GOARCH == "arm64" {
			t.Skip("the other subtests ran on arm64")
		}
		program := h.program(t, []string{"CGO_ENABLED=0", "GOARCH=arm64"})
		t.Log(testenv.Run(t, "", h.libraries(t, "aarch64-linux-gnu-gcc"), "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program))
	})

	t.Run("planted faults are caught", func(t *testing.T) {
		file := filepath.Join(h.dir, "cudadrv/zmem.go")
		testenv.Replace(t, file, "uint64(dstDevice), uint64(srcDevice), byteCount}", "uint64(srcDevice), uint64(dstDevice), byteCount}")
		testenv.Replace(t, file, "a := [...]uint64{0, bytesize}", "a := [...]uint64{0, uint64(uint32(bytesize))}")
		testenv.Replace(t, file, `Symbol: "cuMemFree_v2"`, `Symbol: "cuMemFreeHost"`)
		testenv.Replace(t, filepath.Join(h.dir, "cudadrv/zenums.go"), "StreamFlags = 0x1", "StreamFlags = 0x2")
		out, err := testenv.Try(t, "", env, h.program(t, noCgo))
		require.Error(t, err)
		assert.Contains(t, out, "FAIL MemcpyDtoD: dstDevice", "a swapped argument")
		assert.Contains(t, out, "FAIL MemAlloc: bytesize", "a wrong width")
		assert.Contains(t, out, `FAIL MemFree: called "cuMemFreeHost"`, "a wrong symbol")
		assert.Contains(t, out, "FAIL StreamNonBlocking", "a wrong constant")
	})
}

// The compiler's own view of the headers shows whether the parser missed anything.
func TestNothingInTheHeadersIsMissing(t *testing.T) {
	h := load(t)
	functions := regexp.MustCompile(`(?m)^/\* (\S+):\d+:NC \*/ extern .*?(\w+) \(`)
	macros := regexp.MustCompile(`(?m)^#define ((?:CU|cuda)\w+) [-(\d]`)
	for _, pkg := range h.pkgs {
		bound := map[string]bool{}
		for _, f := range pkg.Funcs {
			bound[f.C.Symbol] = f.Reviewed
		}
		for _, fact := range factsOf(pkg) {
			bound[fact.c] = true
		}
		dir := t.TempDir()
		testenv.WriteFile(t, filepath.Join(dir, "a.c"), "#include <"+pkg.Header+">\n")
		testenv.Run(t, dir, nil, "gcc", "-I", h.include, "-fsyntax-only", "-aux-info", "declared", "a.c")
		declared, err := os.ReadFile(filepath.Join(dir, "declared"))
		require.NoError(t, err)
		count := 0
		for _, match := range functions.FindAllStringSubmatch(string(declared), -1) {
			if strings.HasPrefix(match[1], h.include) {
				assert.True(t, bound[match[2]], "%s is not bound and reviewed", match[2])
				count++
			}
		}
		assert.Equal(t, map[string]int{"cudadrv": 470, "cudart": 336, "nvrtc": 26}[pkg.Name], count)
		for _, match := range macros.FindAllStringSubmatch(testenv.Run(t, dir, nil, "gcc", "-I", h.include, "-E", "-dM", "a.c"), -1) {
			assert.True(t, bound[match[1]], "%s has no constant", match[1])
		}
		assert.Empty(t, pkg.Reports)
	}
}
