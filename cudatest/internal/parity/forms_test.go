//go:build linux && (amd64 || arm64)

package parity

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind"
	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest"
)

const (
	formThreads = 3 * edges * edges
	formBlock   = 256
	// Of a form that is not exact, only every keptStep-th result is recorded.
	keptStep = 11
)

// form is one kernel's statements, from a line of testdata/forms.txt.
type form struct {
	text            string
	inputs, outputs []string // their types
	tolerance       *tolerance
}

// tolerance is how far two floats may differ. Zeros, infinities and NaNs count like any others.
type tolerance struct {
	ulps     float64
	absolute float64
	below    float64 // no bound holds for a finite input of this size or more; 0 for no limit
}

func (t *tolerance) allows(l layout, a, b uint64) bool {
	x, y := l.value(a), l.value(b)
	if math.IsNaN(x) || math.IsNaN(y) {
		return math.IsNaN(x) == math.IsNaN(y)
	}
	a, b = a&(2*l.sign()-1), b&(2*l.sign()-1)
	return float64(max(a, b)-min(a, b)) <= t.ulps && (a^b)&l.sign() == 0 || t.absolute > 0 && math.Abs(x-y) <= t.absolute
}

func parseTolerance(text string) *tolerance {
	var t tolerance
	for pair := range slices.Chunk(strings.Fields(text), 2) {
		switch n, _ := strconv.ParseFloat(pair[1], 64); pair[0] {
		case "ulp":
			t.ulps = n
		case "abs":
			t.absolute = math.Exp2(-n)
		case "below":
			t.below = n
		}
	}
	return &t
}

var (
	choicePattern  = regexp.MustCompile(`<([^<>]*)>`)
	operandPattern = regexp.MustCompile(`\$=?\w+`)
	typePattern    = regexp.MustCompile(`\b[TUW]\b`)
)

func expand(text string) (all []string) {
	at := choicePattern.FindStringSubmatchIndex(text)
	if at == nil {
		return []string{text}
	}
	for choice := range strings.SplitSeq(text[at[2]:at[3]], ",") {
		all = append(all, expand(text[:at[0]]+choice+text[at[1]:])...)
	}
	return all
}

func readForms(t *testing.T) (forms []form) {
	t.Helper()
	for line := range strings.Lines(string(read(t, "forms.txt"))) {
		line, bound, inexact := strings.Cut(strings.TrimSpace(line), " ~ ")
		if line == "" || line[0] == '#' {
			continue
		}
		fields := strings.Split(line, " | ")
		if len(fields) == 2 {
			fields = slices.Insert(fields, 1, "")
		}
		for _, choice := range expand("<" + fields[0] + "> <" + fields[1] + "> " + fields[2]) {
			parts := strings.SplitN(choice, " ", 3)
			types := map[string]string{"T": parts[0], "U": parts[1], "W": fmt.Sprint(parts[0][:1], 2*widthOf(parts[0]))}
			f := form{text: typePattern.ReplaceAllStringFunc(parts[2], func(letter string) string { return types[letter] })}
			for _, operand := range operandPattern.FindAllString(f.text, -1) {
				if name, isOutput := strings.CutPrefix(operand, "$="); isOutput {
					f.outputs = append(f.outputs, name)
				} else {
					f.inputs = append(f.inputs, operand[1:])
				}
			}
			if inexact {
				f.tolerance = parseTolerance(bound)
			}
			forms = append(forms, f)
		}
	}
	return forms
}

// kernel returns the PTX of a kernel in which each thread applies the form to its own row of inputs.
func (f *form) kernel(name string) string {
	var before, after strings.Builder
	var counts [2]int
	statements := operandPattern.ReplaceAllStringFunc(f.text, func(operand string) string {
		typeName, isOutput := strings.CutPrefix(operand[1:], "=")
		side := map[bool]int{true: 1}[isOutput]
		register, offset, bits := fmt.Sprintf("%%%s%d", [...]string{"a", "d"}[side], counts[side]), 8*counts[side], max(widthOf(typeName), 16)
		counts[side]++
		switch {
		case typeName == "pred" && isOutput:
			fmt.Fprintf(&before, ".reg .pred %s;\n", register)
			fmt.Fprintf(&after, "selp.u32 %%x, 1, 0, %s; st.global.u32 [%%out+%d], %%x;\n", register, offset)
		case typeName == "pred":
			fmt.Fprintf(&before, ".reg .pred %s; ld.global.u32 %%x, [%%in+%d]; setp.ne.u32 %[1]s, %%x, 0;\n", register, offset)
		case isOutput:
			fmt.Fprintf(&before, ".reg .b%d %s;\n", bits, register)
			fmt.Fprintf(&after, "st.global.b%d [%%out+%d], %s;\n", bits, offset, register)
		default:
			fmt.Fprintf(&before, ".reg .b%d %s; ld.global.b%[1]d %[2]s, [%%in+%d];\n", bits, register, offset)
		}
		return register
	})
	for space, text := range map[string]string{
		"%global": "ld.param.u64 %global, [scratch]; mad.wide.u32 %global, %thread, 32, %global;\n",
		"%shared": ".shared .align 16 .b8 cells[8192]; mov.u64 %shared, cells; mov.u32 %x, %tid.x; mad.wide.u32 %shared, %x, 32, %shared;\n",
		"%local":  ".local .align 16 .b8 cell[32]; mov.u64 %local, cell;\n",
		"%half":   "and.b32 %x, %thread, 1; shl.b32 %half, 0x55555555, %x;\n",
	} {
		if strings.Contains(f.text, space) {
			before.WriteString(text)
		}
	}
	return fmt.Sprintf(`.visible .entry %s(.param .u64 inputs, .param .u64 outputs, .param .u64 scratch) {
.reg .b64 %%in, %%out, %%global, %%shared, %%local, %%address;
.reg .b32 %%thread, %%half, %%x, %%y;
mov.u32 %%x, %%ctaid.x; mov.u32 %%y, %%tid.x; mad.lo.u32 %%thread, %%x, %d, %%y;
ld.param.u64 %%in, [inputs]; mad.wide.u32 %%in, %%thread, %d, %%in;
ld.param.u64 %%out, [outputs]; mad.wide.u32 %%out, %%thread, %d, %%out;
%s%s;
%sret;
}
`, name, formBlock, 8*len(f.inputs), 8*len(f.outputs), before.String(), statements, after.String())
}

func formsModule(forms []form) []byte {
	text := []byte(".version 8.4\n.target sm_90\n.address_size 64\n")
	for i := range forms {
		text = append(text, forms[i].kernel(fmt.Sprint("form", i))...)
	}
	return text
}

// inputTables has the rows of inputs for each list of types.
var inputTables = map[string][]uint64{}

func (f *form) inputRows() []uint64 {
	key := strings.Join(f.inputs, " ")
	if inputTables[key] == nil {
		r, rows := rand.New(rand.NewPCG(1, 2)), make([]uint64, formThreads*len(f.inputs)+1)
		for i := range formThreads * len(f.inputs) {
			rows[i] = input(f.inputs[i%len(f.inputs)], i%len(f.inputs), i/len(f.inputs), r)
		}
		inputTables[key] = rows
	}
	return inputTables[key]
}

func runForms(t *testing.T, forms []form) (outputs [][]uint64) {
	t.Helper()
	module := load(t, formsModule(forms))
	for i, f := range forms {
		out := make([]uint64, formThreads*len(f.outputs))
		buffers := [][]byte{cubind.Bytes(f.inputRows()), cubind.Bytes(out), {0}}
		if strings.Contains(f.text, "%global") {
			buffers[2] = make([]byte, 32*formThreads)
		}
		require.NoError(t, execute(t, module, fmt.Sprint("form", i), line(formThreads/formBlock, formBlock), buffers), f.text)
		outputs = append(outputs, out)
	}
	require.NoError(t, cu.ModuleUnload(module))
	return outputs
}

// agree reports whether two results of a thread are the same, or as close as the form allows.
func (f *form) agree(thread int, a, b []uint64) bool {
	if f.tolerance == nil {
		return slices.Equal(a, b)
	}
	element, paired := strings.CutSuffix(f.outputs[0], "x2")
	l := layouts[element]
	if size := math.Abs(l.value(f.inputRows()[thread*len(f.inputs)])); f.tolerance.below > 0 && size >= f.tolerance.below && !math.IsInf(size, 0) {
		return true
	}
	return f.tolerance.allows(l, a[0], b[0]) && (!paired || f.tolerance.allows(l, a[0]>>16, b[0]>>16))
}

// compare reports the threads whose results differ. The GPU's are those of every step-th thread.
func (f *form) compare(t *testing.T, simulated, gpu []uint64, step int) {
	t.Helper()
	var report []string
	n, in, differences := len(f.outputs), len(f.inputs), 0
	for thread := 0; thread < formThreads; thread += step {
		if got, want := simulated[thread*n:][:n], gpu[thread/step*n:][:n]; !f.agree(thread, got, want) {
			if differences++; differences <= *shown {
				report = append(report, fmt.Sprintf("%x gives %x, and on the GPU %x", f.inputRows()[thread*in:][:in], got, want))
			}
		}
	}
	if differences > 0 {
		t.Errorf("%s: %d results differ\n%s", f.text, differences, strings.Join(report, "\n"))
	}
}

// kept returns what is recorded of a form's results.
func (f *form) kept(outputs []uint64) []byte {
	if f.tolerance == nil {
		return digest(cubind.Bytes(outputs))
	}
	var some []uint64
	for thread := 0; thread < formThreads; thread += keptStep {
		some = append(some, outputs[thread])
	}
	return cubind.Bytes(some)
}

func TestEachInstructionFormGivesWhatAGPUGives(t *testing.T) {
	forms := readForms(t)
	var simulated [][]uint64
	simulate(t, func(*cudatest.Simulator) { simulated = runForms(t, forms) })
	t.Logf("%d forms, with %d sets of inputs each", len(forms), formThreads)

	t.Run("recorded", func(t *testing.T) {
		gpu := recorded(t, "forms")
		for i, f := range forms {
			switch want := gpu[f.text]; {
			case want == nil:
				t.Errorf("%s: no result is recorded", f.text)
			case f.tolerance == nil:
				assert.True(t, bytes.Equal(want, f.kept(simulated[i])), "%s: the results differ; run this test on a GPU to see which", f.text)
			default:
				some := make([]uint64, len(want)/8)
				copy(cubind.Bytes(some), want)
				f.compare(t, simulated[i], some, keptStep)
			}
		}
	})
	t.Run("gpu", func(t *testing.T) {
		cudatest.RequireGPU(t)
		kernels := map[string][]byte{}
		inContext(t, func() {
			for i, outputs := range runForms(t, forms) {
				forms[i].compare(t, simulated[i], outputs, 1)
				kernels[forms[i].text] = forms[i].kept(outputs)
			}
		})
		record(t, "forms", kernels)
	})
}
