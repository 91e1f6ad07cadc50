package mangle

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNamesAreRead(t *testing.T) {
	for symbol, want := range map[string][2]string{
		"add":                             {"add", "add"},
		"_Z3addPfi":                       {"add", "add"},
		"_ZL5localPi":                     {"local", "local"},
		"_ZN2ns2in3fooENS_1SEPKS1_i":      {"ns|in|foo", "ns::in::foo"},
		"_ZN3ops5scaleIPKfLin5ELb1EEEvT_": {"ops|scale<float const*,-5,true>", "ops::scale"},
		"_Z4GridItLi2EE":                  {"Grid<unsigned short,2>", "Grid"},
		"_Z4packIJi6__halfEEvDpT_":        {"pack<int,__half>", "pack"},
		"_ZN3BoxIN1a1PES1_E4Kind2V1E":     {"Box<a::P,_>|Kind|V1", "Box<a::P,_>::Kind::V1"},
		"_ZN12_GLOBAL__N_x3hidEPi":        {"hid", "hid"},
		"_Z99short":                       {"_Z99short", "_Z99short"},
	} {
		assert.Equal(t, want, [2]string{strings.Join(Parts(symbol), "|"), Plain(symbol)}, symbol)
	}
	assert.Equal(t, "_ZN5stats2in5countE", Variable("stats::in::count"))
	assert.Equal(t, "count", Variable("count"))
}

func FuzzParts(f *testing.F) {
	f.Add("_ZN3ops5scaleIPKfLin5ELb1EJS_EEEvT_")
	f.Add("_Z1aI" + strings.Repeat("P", 1_000_000))
	f.Fuzz(func(t *testing.T, symbol string) { assert.NotEmpty(t, Parts(symbol)) })
}
