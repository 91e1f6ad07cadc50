package ptx_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudatest/internal/ptx"
)

const sample = `/* two
lines */
.version 8.4
.target sm_90a, debug
.address_size 64
.file 1 "a;b.cu"
.extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
.visible .global .align 4 .f32 scale = 0f3F800000;
.const .align 2 .s16 pairs[2][2] = {{1, -2}, {0x10}};
.global .attribute(.managed) .align 8 .u64 link = generic(scale) + 4;
.global .u8 parts[] = {7, 0xFF00(generic(scale)), 0xFF00(0x1234)};
.extern .shared .align 16 .b8 dynamic[];
.func helper() { ret; }
.visible .entry k(.param .u8 a, .param .u64 .ptr .global .align 16 b, .param .align 16 .b8 c[20])
.maxntid 32, 4, 1
{
	.reg .pred %p<2>;
	.loc 1 2 3
	.loc 1 9 1, function_name $L__name+4, inlined_at 1 2 3
	ld.shared::cta.v2.u32 {%r1, _}, [%rd1+-8]; // a comment
	{ .reg.b64 inner; call.uni (r), vprintf, (inner, 0); }
$L1:
	@!%p1 setp.lt.and.f64 %p0|%p1, -1.5e+0, (1 << 4) + 2 * WARP_SZ, !%p0;
}
`

func TestDeclarationsAreRead(t *testing.T) {
	m, err := ptx.Parse(sample)
	require.NoError(t, err)
	assert.Equal(t, []int{84, 90, 64}, []int{m.Version, m.Target, m.AddressBits})
	assert.Equal(t, map[int]string{1: "a;b.cu"}, m.Files)
	assert.Equal(t, []*ptx.Variable{
		{Name: "scale", Line: 8, Space: ptx.Global, Size: 4, Align: 4, Initial: []byte{0, 0, 0x80, 0x3f}},
		{Name: "pairs", Line: 9, Space: ptx.Const, Size: 8, Align: 2, Initial: []byte{1, 0, 0xfe, 0xff, 0x10, 0}},
		{Name: "link", Line: 10, Space: ptx.Global, Managed: true, Size: 8, Align: 8, Initial: make([]byte, 8), References: []ptx.Reference{{Size: 8, Symbol: "scale", Offset: 4}}},
		{Name: "parts", Line: 11, Space: ptx.Global, Size: 3, Align: 1, Initial: []byte{7, 0, 0x12}, References: []ptx.Reference{{At: 1, Size: 1, Symbol: "scale", Shift: 8}}},
		{Name: "dynamic", Line: 12, Space: ptx.Shared, Align: 16, External: true},
	}, m.Scope.Variables)
	assert.Empty(t, m.Function("vprintf").Scopes)

	k := m.Function("k")
	assert.Equal(t, 128, k.MaxThreads)
	for i, want := range [][2]int{{1, 1}, {8, 8}, {20, 16}} {
		assert.Equal(t, want, [2]int{k.Params[i].Size, k.Params[i].Align})
	}
}

func TestInstructionsAreRead(t *testing.T) {
	m, err := ptx.Parse(sample)
	require.NoError(t, err)
	body := m.Function("k").Body
	require.Len(t, body, 3)
	load, call, compare := body[0], body[1], body[2]

	assert.Equal(t, "ld.shared::cta.v2.u32", load.Opcode)
	assert.Equal(t, &ptx.Source{File: 1, Line: 9, InlinedAt: &ptx.Source{File: 1, Line: 2}}, load.Source)
	assert.Equal(t, []ptx.Operand{
		{Kind: ptx.Vector, Items: []ptx.Operand{{Name: "%r1"}, {Name: "_"}}},
		{Kind: ptx.Address, Items: []ptx.Operand{{Name: "%rd1", Value: 1<<64 - 8}}},
	}, load.Operands)
	assert.Equal(t, &ptx.Operand{Name: "%p1", Not: true}, compare.Guard)
	assert.Equal(t, []ptx.Operand{
		{Kind: ptx.Pair, Items: []ptx.Operand{{Name: "%p0"}, {Name: "%p1"}}},
		{Kind: ptx.Float64, Value: 0xbff8 << 48}, {Kind: ptx.Integer, Value: 80}, {Name: "%p0", Not: true},
	}, compare.Operands)

	for name, want := range map[string][2]bool{"inner": {true, false}, "%p1": {true, true}, "%p2": {}, "scale": {true, true}} {
		inside, _ := call.Scope.Find(name)
		outside, _ := compare.Scope.Find(name)
		assert.Equal(t, want, [2]bool{inside != nil, outside != nil}, name)
	}
	label, _ := call.Scope.Label("$L1")
	assert.Equal(t, 2, label.Index)
}

func TestConstantsFollowTheRulesOfC(t *testing.T) {
	for text, want := range map[string]uint64{
		"!0": 1, "(1 < 2) ? 3 : 4": 3, "(.s64)-8 >> 1": 1<<64 - 4, "7 - 2 - 1": 4, "1 | 6 & ~2": 5, "0 || 2 >= 2 && 1 != 1": 0,
		"010 + 0b11 + 9U % 5": 15, "1.0 * 2.0": 0x4000 << 48, "0.5 < 1": 1,
	} {
		m, err := ptx.Parse(sample + ".func f() { mov.b64 a, " + text + "; }")
		require.NoError(t, err, text)
		assert.Equal(t, want, m.Function("f").Body[0].Operands[1].Value, text)
	}
}

func TestAnErrorNamesItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"nonsense":                             "syntax error near 'nonsense'",
		".func helper() { ret; }":              "helper is defined twice",
		".global .u32 scale;":                  "scale is declared twice",
		".global .u8 few[1] = {1, 2};":         "few has more initial values than elements",
		".global .u8 huge[65536][65536];":      "syntax error near '65536'",
		".global .u8 x = 1 / 0;":               "syntax error near '0'",
		`.file 2 "unclosed`:                    "syntax error: a string has no closing quote",
		".func f()" + strings.Repeat("{", 300): "brackets are nested more than 256 deep",
	} {
		_, err := ptx.Parse(sample + text)
		assert.EqualError(t, err, "line 25: "+want)
	}
}

func TestAHugeModuleIsRefused(t *testing.T) {
	_, err := ptx.Parse(sample + strings.Repeat(" ", ptx.MaxBytes))
	assert.ErrorContains(t, err, "reads at most 134217728")
}

func TestCutTextNeverPanics(t *testing.T) {
	for i := range sample {
		assert.NotPanics(t, func() { _, _ = ptx.Parse(sample[:i]) })
		assert.NotPanics(t, func() { _, _ = ptx.Parse(sample[:i] + sample[i+1:]) })
	}
}
