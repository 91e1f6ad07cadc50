//go:build slow

package cubind_test

import (
	"strings"
	"testing"

	"github.com/cubind/cubind/internal/testenv"
)

func TestEverythingCompilesOnOtherPlatforms(t *testing.T) {
	for _, platform := range []string{"windows/amd64", "darwin/arm64", "linux/386"} {
		goos, goarch, _ := strings.Cut(platform, "/")
		testenv.Run(t, "", []string{"CGO_ENABLED=0", "GOOS=" + goos, "GOARCH=" + goarch}, "go", "build", "./...")
	}
}
