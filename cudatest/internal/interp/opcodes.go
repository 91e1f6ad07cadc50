package interp

import (
	"regexp"
	"strings"
)

// newestKnownVersion is the last PTX version whose words are all listed here. In a later
// one, an unknown word is taken to be something that we lack, and not damage.
const newestKnownVersion = 92

// families has the decoder of each instruction that is interpreted.
var families = map[string]func(*decoder){
	"add": byType((*decoder).addSub, (*decoder).floatArithmetic),
	"sub": byType((*decoder).addSub, (*decoder).floatArithmetic),
	"mul": byType((*decoder).multiply, (*decoder).floatArithmetic),
	"mad": byType((*decoder).multiply, (*decoder).floatArithmetic),
	"div": byType((*decoder).divide, (*decoder).floatArithmetic),
	"abs": byType((*decoder).absNeg, (*decoder).floatSign),
	"neg": byType((*decoder).absNeg, (*decoder).floatSign),
	"min": byType((*decoder).minMax, (*decoder).floatMinMax),
	"max": byType((*decoder).minMax, (*decoder).floatMinMax),

	"addc": (*decoder).addSub, "subc": (*decoder).addSub, "madc": (*decoder).multiply,
	"mul24": (*decoder).multiply24, "mad24": (*decoder).multiply24, "rem": (*decoder).divide,
	"sad": (*decoder).sad, "dp4a": (*decoder).dotProduct, "dp2a": (*decoder).dotProduct,

	"and": (*decoder).logic, "or": (*decoder).logic, "xor": (*decoder).logic, "not": (*decoder).logic,
	"cnot": (*decoder).cnot, "lop3": (*decoder).lop3, "shl": (*decoder).shift, "shr": (*decoder).shift,
	"shf": (*decoder).funnelShift, "popc": (*decoder).countBits, "clz": (*decoder).countBits, "brev": (*decoder).countBits,
	"bfind": (*decoder).bfind, "fns": (*decoder).fns, "bfe": (*decoder).bfe, "bfi": (*decoder).bfi,
	"szext": (*decoder).szext, "bmsk": (*decoder).bmsk, "prmt": (*decoder).prmt,

	"vadd": (*decoder).video, "vsub": (*decoder).video, "vabsdiff": (*decoder).video, "vmin": (*decoder).video,
	"vmax": (*decoder).video, "vshl": (*decoder).video, "vshr": (*decoder).video, "vset": (*decoder).video, "vmad": (*decoder).vmad,
	"vadd2": (*decoder).simd, "vsub2": (*decoder).simd, "vavrg2": (*decoder).simd, "vabsdiff2": (*decoder).simd,
	"vmin2": (*decoder).simd, "vmax2": (*decoder).simd, "vset2": (*decoder).simd,
	"vadd4": (*decoder).simd, "vsub4": (*decoder).simd, "vavrg4": (*decoder).simd, "vabsdiff4": (*decoder).simd,
	"vmin4": (*decoder).simd, "vmax4": (*decoder).simd, "vset4": (*decoder).simd,

	"fma": (*decoder).floatArithmetic, "rcp": (*decoder).floatArithmetic, "sqrt": (*decoder).floatArithmetic,
	"rsqrt": (*decoder).approximate, "sin": (*decoder).approximate, "cos": (*decoder).approximate,
	"lg2": (*decoder).approximate, "ex2": (*decoder).approximate, "tanh": (*decoder).approximate,
	"copysign": (*decoder).copysign, "testp": (*decoder).testp,

	"setp": (*decoder).setp, "set": (*decoder).set, "selp": (*decoder).selp, "slct": (*decoder).slct,
	"mov": (*decoder).mov, "cvt": (*decoder).cvt, "cvta": (*decoder).cvta, "isspacep": (*decoder).isspacep,

	"ld": (*decoder).load, "ldu": (*decoder).load, "st": (*decoder).store, "cp": (*decoder).copyAsync,
	"atom": (*decoder).atomic, "red": (*decoder).atomic, "fence": (*decoder).fence, "membar": (*decoder).fence,
	"prefetch": (*decoder).hint, "prefetchu": (*decoder).hint, "applypriority": (*decoder).hint, "discard": (*decoder).hint,
	"createpolicy": (*decoder).hint, "pmevent": (*decoder).hint, "griddepcontrol": (*decoder).hint,

	"bar": (*decoder).barrier, "barrier": (*decoder).barrier, "mbarrier": (*decoder).mbarrier,
	"shfl": (*decoder).shuffle, "vote": (*decoder).vote, "match": (*decoder).match, "redux": (*decoder).redux,
	"elect": (*decoder).elect, "activemask": (*decoder).activemask,

	"bra": (*decoder).branch, "brx": (*decoder).indexedBranch, "call": (*decoder).call, "ret": (*decoder).ret,
	"exit": (*decoder).ret, "trap": (*decoder).trap, "brkpt": (*decoder).trap, "nanosleep": (*decoder).nanosleep,
}

// byType picks between the integer and the floating-point form of an instruction.
func byType(integer, float func(*decoder)) func(*decoder) {
	return func(d *decoder) {
		if d.hasType(floatClasses) {
			float(d)
		} else {
			integer(d)
		}
	}
}

func setOf(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

// uninterpreted has the rest of PTX's instructions.
var uninterpreted = setOf(`
	mma wmma wgmma tcgen05 ldmatrix stmatrix movmatrix tensormap setmaxnreg
	tex tld4 txq istypep suld sust sured suq
	mapa getctarank clusterlaunchcontrol multimem alloca stacksave stackrestore`)

// otherModifiers has the modifiers of the instructions in families that are not types,
// whether they are interpreted or not.
var otherModifiers = setOf(`
	rn rz rm rp rna rs rni rzi rmi rpi ftz noftz sat satfinite relu approx full oob NaN xorsign abs pack scaled
	hi lo wide cc clamp wrap l r shiftamt f4e b4e rc8 ecl ecr rc16 po shr7 shr15
	eq ne lt le gt ge ls hs equ neu ltu leu gtu geu num nan finite infinite number notanumber normal subnormal
	and or xor add inc dec min max exch cas popc
	global shared local const param to v2 v4 v8 nc ca cg cs lu cv wb wt L1 L2 unified
	weak volatile relaxed acquire release acq_rel sc mmio cta cluster gpu sys gl proxy alias async tensormap
	sync arrive arrive_drop red wait aligned warp uni idx up down bfly all any ballot
	init inval expect_tx complete_tx test_wait try_wait parity noComplete pending_count noinc
	commit_group wait_group wait_all mbarrier bulk reduce tensor prefetch read tile im2col im2col_no_offs cp_mask ignore_oob
	mbarrier_init op_restrict`)

// exoticModifier matches the types that are not interpreted, and qualifiers such as L2::evict_last.
var exoticModifier = regexp.MustCompile(`::|^([bsu](2|4|128)|[su]8x4|f32x2|u?e\dm\d(x[24])?|s2f6x2|\dd)$`)

func isModifier(word string) bool {
	_, isType := dataTypes[word]
	return isType || otherModifiers[word] || exoticModifier.MatchString(word)
}
