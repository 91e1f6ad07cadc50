package ptx_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudatest/internal/ptx"
)

func units(t *testing.T, bodies ...string) (list []*ptx.Unit) {
	t.Helper()
	for _, body := range bodies {
		unit, err := ptx.ParseUnit(".version 8.4\n.target sm_75\n.address_size 64\n" + body)
		require.NoError(t, err)
		list = append(list, unit)
	}
	return list
}

func TestLinkingKeepsPrivateNamesApartAndTheStrongDefinition(t *testing.T) {
	text, err := ptx.Link(units(t,
		".file 1 \"a.cu\"\n.global .u8 own = 1; .weak .global .u8 both = 2; .extern .func vprintf();",
		".file 1 \"b.cu\"\n.global .u8 own = 3; .visible .global .u8 both = 4; .extern .shared .b8 dynamic[];",
	), 90, func(name string) bool { return name == "vprintf" })
	require.NoError(t, err)
	m, err := ptx.Parse(text)
	require.NoError(t, err, text)
	values := map[string][]byte{}
	for _, v := range m.Scope.Variables {
		values[v.Name] = v.Initial
	}
	assert.Equal(t, map[string][]byte{"own": {1}, "own$1": {3}, "both": {4}, "dynamic": nil}, values)
	assert.Equal(t, map[int]string{1: "a.cu", 2: "b.cu"}, m.Files)
}

func TestLinkingNamesWhatIsMissingOrDefinedTwice(t *testing.T) {
	_, err := ptx.Link(units(t, ".extern .global .u8 hidden;", ".global .u8 hidden;"), 90, func(string) bool { return false })
	require.EqualError(t, err, "Undefined reference to 'hidden'")
	list := units(t, ".visible .func f() { ret; }", ".weak .func f() { ret; }", ".visible .func f() { ret; }")
	require.NoError(t, list[1].Clashes(list[:1]))
	require.EqualError(t, list[2].Clashes(list[:2]), "Multiple definition of 'f'")
}
