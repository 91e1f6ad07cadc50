// Package project runs the generator's stages for each API that gen/ describes.
package project

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cubind/cubind/tools/bindgen/cmodel"
	"github.com/cubind/cubind/tools/bindgen/goapi"
	"github.com/cubind/cubind/tools/bindgen/rules"
)

// API is one package's rules, and what they gave.
type API struct {
	Rules       *rules.API
	Listing     rules.Listing
	ListingFile string
	// Package is nil if the API's header is not in the include folder.
	Package *goapi.Package

	header *cmodel.Header
}

// Project is every API, read from one include folder.
type Project struct {
	APIs    []*API
	Version string // of the headers; "" if none of them says
	Pinned  string
}

// Pinned returns the CUDA version that the rules under root were written for.
func Pinned(root string) (string, error) {
	file := filepath.Join(root, "gen", "cuda-version")
	data, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	version := strings.TrimSpace(string(data))
	if !regexp.MustCompile(`^\d+\.\d+$`).MatchString(version) {
		return "", fmt.Errorf("%s:1: the form is MAJOR.MINOR", file)
	}
	return version, nil
}

// Load reads the rules under root and the headers in include. If accept is true,
// it adds unreviewed functions to the listings, in memory.
func Load(root, include string, accept bool) (*Project, error) {
	pinned, err := Pinned(root)
	if err != nil {
		return nil, err
	}
	words, err := rules.ReadWords(filepath.Join(root, "gen", "words.txt"))
	if err != nil {
		return nil, err
	}
	p := &Project{Pinned: pinned}
	if err := p.read(root, include); err != nil {
		return nil, err
	}
	if err := p.findVersion(include); err != nil {
		return nil, err
	}
	if accept && p.Version != pinned {
		return nil, fmt.Errorf("-accept needs the headers of the pinned version, CUDA %s", pinned)
	}
	for _, api := range p.APIs {
		if api.header == nil {
			continue
		}
		input := goapi.Input{Header: api.header, Rules: api.Rules, Words: words, Listing: api.Listing, Pinned: p.Version == pinned}
		if accept {
			if input.Accept, err = p.dater(api, include); err != nil {
				return nil, err
			}
		}
		if api.Package, err = goapi.Build(input); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *Project) read(root, include string) error {
	entries, err := os.ReadDir(filepath.Join(root, "gen"))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name, ok := strings.CutSuffix(entry.Name(), ".rules")
		if !ok {
			continue
		}
		api := &API{ListingFile: filepath.Join(root, "gen", "api", name+".txt")}
		if api.Rules, err = rules.Read(filepath.Join(root, "gen", entry.Name()), name); err != nil {
			return err
		}
		if api.Listing, err = rules.ReadListing(api.ListingFile); err != nil {
			return err
		}
		if err := api.parse(include); err != nil {
			return err
		}
		p.APIs = append(p.APIs, api)
	}
	if !slices.ContainsFunc(p.APIs, func(api *API) bool { return api.header != nil }) {
		var headers []string
		for _, api := range p.APIs {
			headers = append(headers, fmt.Sprintf("%s (%s)", api.Rules.Header, api.Rules.Pos))
		}
		return fmt.Errorf("%s holds none of %s", include, strings.Join(headers, ", "))
	}
	return nil
}

func (api *API) parse(include string) error {
	path := filepath.Join(include, api.Rules.Header)
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	// A listed function that the header has dropped stays bound.
	options := cmodel.Options{Dir: include, Header: api.Rules.Header, Plain: api.Rules.Plain}
	for _, entry := range api.Listing.Sorted() {
		options.Supplied = append(options.Supplied, entry.Prototype)
	}
	for _, prototype := range api.Rules.Older {
		if api.Listing[prototype.Symbol()] == nil {
			options.Supplied = append(options.Supplied, prototype)
		}
	}
	var err error
	if api.header, err = cmodel.Load(options); err != nil {
		return err
	}
	if !slices.ContainsFunc(api.header.Funcs, func(f *cmodel.Func) bool { return !f.Supplied }) {
		return fmt.Errorf("%s:1: the header declares no function: it is damaged", path)
	}
	return nil
}

func versionText(packed int64) string { return fmt.Sprintf("%d.%d", packed/1000, packed%1000/10) }

func (p *Project) findVersion(include string) error {
	var first *cmodel.Constant
	for _, api := range p.APIs {
		if api.header == nil || api.Rules.Version == "" {
			continue
		}
		switch macro := api.header.Constant(api.Rules.Version); {
		case macro == nil:
			return fmt.Errorf("%s:1: the header does not define %s: it is damaged", filepath.Join(include, api.Rules.Header), api.Rules.Version)
		case first == nil:
			first, p.Version = macro, versionText(macro.Value)
		case versionText(macro.Value) != p.Version:
			return fmt.Errorf("%s: the headers are from mixed versions: %s says %s, but %s at %s says %s",
				macro.Pos, macro.Name, versionText(macro.Value), first.Name, first.Pos, p.Version)
		}
	}
	return nil
}

// dater returns the function that says which CUDA version introduced a symbol.
func (p *Project) dater(api *API, include string) (func(*cmodel.Func) string, error) {
	fallback := p.Version
	if len(api.Listing) == 0 {
		fallback = ""
	}
	if api.Rules.Typedefs == "" {
		return func(*cmodel.Func) string { return fallback }, nil
	}
	versions, err := cmodel.Introduced(include, api.Rules.Typedefs)
	return func(f *cmodel.Func) string {
		name, suffix, _ := strings.Cut(f.Symbol, "_v")
		known := versions[name]
		if len(known) == 0 {
			return fallback
		}
		// The nth version of a function is its symbol _vn. The plain symbol is the first.
		n, _ := strconv.Atoi(suffix)
		return versionText(int64(known[min(max(n, 1), len(known))-1]))
	}, err
}
