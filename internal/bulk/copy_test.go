package bulk_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/internal/bulk"
	"github.com/cubind/cubind/internal/testenv"
)

func TestCopyIsTheBuiltInCopyAtAnyAlignmentAndLength(t *testing.T) {
	const block, room = 16 << 10, 64 << 10
	random := rand.NewChaCha8([32]byte{1})
	source, poison := make([]byte, room), bytes.Repeat([]byte{0xa5}, room)
	_, _ = random.Read(source) // it cannot fail
	pick := rand.New(random)
	length := func() int { return max(pick.IntN(4)*block+pick.IntN(200)-70, 0) }
	for range 3000 {
		to, from, dstLen, srcLen := pick.IntN(130), pick.IntN(130), length(), length()
		got, want := bytes.Clone(poison), bytes.Clone(poison)
		src := source[from:][:srcLen]
		require.Equal(t, copy(want[to:][:dstLen], src), bulk.Copy(got[to:][:dstLen], src))
		require.True(t, bytes.Equal(want, got), "%d bytes at %d, from %d bytes at %d", dstLen, to, srcLen, from)
	}
	require.Zero(t, bulk.Copy(nil, nil))
}

func TestARaceBuildHasNoAssemblyToHideAccesses(t *testing.T) {
	assembly := func(tags string) string {
		return testenv.Run(t, "", []string{"GOARCH=amd64"}, "go", "list", "-tags="+tags, "-f", "{{.SFiles}}")
	}
	require.Contains(t, assembly(""), "copy_amd64.s")
	require.NotContains(t, assembly("race"), ".s")
}
