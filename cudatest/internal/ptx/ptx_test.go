package ptx_test

import (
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
.global .attribute(.managed) .align 8 .u64 link = generic(scale);
.shared .align 8 .b8 tile[64];
.extern .shared .align 16 .b8 dynamic[];
.func helper() { ret; }
.visible .entry k(.param .u8 a, .param .u64 .ptr .global .align 16 b, .param .align 16 .b8 c[20])
.maxntid 32, 4, 1
{
	.reg .pred %p<2>;
	.shared .align 4 .b8 own[4];
	.loc 1 2 3
	mov.u64 %rd1, tile; // a comment
	ld.shared::cta.v2.u32 {%r1, %r2}, [%rd1+-8];
	{ .param .b64 p0; call.uni (r), vprintf, (p0, p0); }
$L1:
	@!%p1 bra $L1;
	ret;
}
`

func TestDeclarationsAreRead(t *testing.T) {
	m, err := ptx.Parse(sample)
	require.NoError(t, err)
	assert.Equal(t, &ptx.Module{
		Version: 84, Target: 90,
		Kernels: map[string]*ptx.Kernel{"k": {Params: []ptx.Param{{0, 1}, {8, 8}, {16, 20}}, Shared: 72, MaxThreads: 128}},
		Globals: map[string]ptx.Variable{
			"scale": {Size: 4, Align: 4, Initial: []byte{0, 0, 0x80, 0x3f}},
			"pairs": {Size: 8, Align: 2, Initial: []byte{1, 0, 0xfe, 0xff, 0x10, 0}},
			"link":  {Size: 8, Align: 8, Initial: make([]byte, 8)},
		},
	}, m)
}

func TestAnErrorNamesItsLine(t *testing.T) {
	_, err := ptx.Parse(sample + "nonsense")
	assert.EqualError(t, err, "line 27: syntax error near 'nonsense'")
}

func TestCutTextNeverPanics(t *testing.T) {
	for i := range sample {
		assert.NotPanics(t, func() { _, _ = ptx.Parse(sample[:i]) })
		assert.NotPanics(t, func() { _, _ = ptx.Parse(sample[:i] + sample[i+1:]) })
	}
}
