package highlevel_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/highlevel"
)

// narrow rounds each float to both 16-bit formats. It multiplies the half by its argument.
const narrow = `.version 8.4
.target sm_80
.address_size 64
.visible .entry narrow(.param .u64 in, .param .u64 halves, .param .u64 brains, .param .b16 factor) {
.reg .b16 %h<3>; .reg .b32 %r<3>; .reg .f32 %f; .reg .b64 %rd<3>;
mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mov.u32 %r2, %tid.x; mad.lo.u32 %r0, %r0, %r1, %r2;
ld.param.u64 %rd0, [in]; mad.wide.u32 %rd0, %r0, 4, %rd0; ld.f32 %f, [%rd0];
ld.param.b16 %h2, [factor]; cvt.rn.f16.f32 %h0, %f; mul.rn.f16 %h0, %h0, %h2; cvt.rn.bf16.f32 %h1, %f;
ld.param.u64 %rd1, [halves]; mad.wide.u32 %rd1, %r0, 2, %rd1; st.b16 [%rd1], %h0;
ld.param.u64 %rd2, [brains]; mad.wide.u32 %rd2, %r0, 2, %rd2; st.b16 [%rd2], %h1;
ret;
}`

func TestThe16BitFloatsRoundAsTheGPUDoes(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		const n = 1 << 16
		values, random := make([]float32, n), rand.New(rand.NewPCG(1, 2))
		for i := range values { // every sign and exponent, with low bits that are often a tie
			values[i] = math.Float32frombits(uint32(i)<<16 | random.Uint32N(1<<16)&[]uint32{0xffff, 0xf000, 0x8001}[i%3])
		}
		in, kernel := own(highlevel.Alloc[float32](r.Device, n))(t), must(own(r.LoadModule([]byte(narrow)))(t).Kernel("narrow"))(t)
		halves, brains := own(highlevel.Alloc[cubind.Float16](r.Device, n))(t), own(highlevel.Alloc[cubind.BFloat16](r.Device, n))(t)
		require.NoError(t, errors.Join(in.Upload(t.Context(), values), halves.Fill(r.stream, cubind.NewFloat16(7.0))))
		require.NoError(t, kernel.Launch(r.stream, highlevel.Cover(n, 256), in, halves, brains, cubind.NewFloat16(-1.0)))
		gotHalves, gotBrains := download(t, halves.View), download(t, brains.View)
		for i, x := range values {
			if half, brain := cubind.NewFloat16(-x), cubind.NewBFloat16(x); gotHalves[i] != half || gotBrains[i] != brain {
				t.Fatalf("for %v the GPU gives %v and %v, and Go %v and %v", x, gotHalves[i], gotBrains[i], half, brain)
			}
		}
	})
}
