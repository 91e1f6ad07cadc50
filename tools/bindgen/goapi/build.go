package goapi

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cubind/cubind/tools/bindgen/cmodel"
	"github.com/cubind/cubind/tools/bindgen/rules"
)

// Input is what one package is made from.
type Input struct {
	Header  *cmodel.Header
	Rules   *rules.API
	Words   rules.Words
	Listing rules.Listing
	// Pinned is true for the CUDA version that the rules were written for. With any
	// other, a rule may name something that the header lacks.
	Pinned bool
	// Accept, if set, adds the unreviewed functions to Listing. It dates each.
	Accept func(f *cmodel.Func) (since string)
}

type builder struct {
	Input
	pkg       *Package
	taken     map[string]string // Go name to the C name that has it
	used      map[cmodel.Pos]bool
	named     map[*cmodel.Decl]Type
	types     map[string]Type // by Go name
	constants map[string]*Constant
	callbacks map[*cmodel.Type]*Callback
	errs      []error
}

// Build decides the Go API. Its errors give the file and line of a rule.
func Build(input Input) (*Package, error) {
	b := &builder{
		Input: input, pkg: &Package{Name: input.Rules.Package, Header: input.Rules.Header},
		taken: map[string]string{}, used: map[cmodel.Pos]bool{}, named: map[*cmodel.Decl]Type{},
		types: builtinTypes(), constants: map[string]*Constant{}, callbacks: map[*cmodel.Type]*Callback{},
	}
	names := b.nameFuncs()
	b.buildTypes()
	b.buildConstants()
	if b.pkg.Status == nil {
		return nil, fmt.Errorf("%s: the header does not define the status type %s", b.Rules.Pos, b.Rules.Status)
	}
	b.checkFuncRules()
	if len(b.errs) == 0 {
		b.buildFuncs(names)
	}
	r := b.Rules
	for _, line := range slices.Concat(r.Renames, r.Flags, r.Fields, r.Meanings, r.Installation) {
		if !b.used[line.Pos] {
			b.mismatch(line.Errorf("%s matches nothing in %s", line.Words[0], r.Header))
		}
	}
	return b.pkg, errors.Join(b.errs[:min(len(b.errs), 20)]...)
}

func (b *builder) reportf(format string, args ...any) {
	b.pkg.Reports = append(b.pkg.Reports, fmt.Sprintf(format, args...))
}

// mismatch records a disagreement between the rules and the header, which is
// expected of any version but the pinned one.
func (b *builder) mismatch(err error) {
	if b.Pinned {
		b.errs = append(b.errs, err)
	}
}
