// Bindgen generates the packages cudadrv, cudart and nvrtc from NVIDIA's headers.
// docs/generator.md describes it.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/cubind/cubind/tools/bindgen/emit"
	"github.com/cubind/cubind/tools/bindgen/project"
)

func main() {
	err := run(os.Args[1:], os.Getenv, os.Stdout)
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bindgen:", err)
		os.Exit(1)
	}
}

func run(args []string, getenv func(string) string, out io.Writer) error {
	flags := flag.NewFlagSet("bindgen", flag.ContinueOnError)
	root := flags.String("root", ".", "the checkout: the `folder` that holds gen/")
	include := flags.String("include", "", "the `folder` of the headers (default: search)")
	check := flags.Bool("check", false, "write nothing, and exit 1 if the bindings would change")
	accept := flags.Bool("accept", false, "add unreviewed functions to the listings")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: name the headers with -include", flags.Arg(0))
	}
	dir, err := findHeaders(*root, *include, getenv)
	if err != nil {
		return err
	}
	p, err := project.Load(*root, dir, *accept)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "read the headers of CUDA %s in %s (pinned: %s)\n", cmp.Or(p.Version, "(unknown version)"), dir, p.Pinned)
	want := tree{}
	for _, api := range p.APIs {
		if err := generate(want, *root, api, *accept, out); err != nil {
			return err
		}
	}
	changed := want.differences()
	if *check && len(changed) > 0 {
		return fmt.Errorf("these files are out of date: %s", strings.Join(changed, ", "))
	}
	return want.write(changed)
}

// generate adds one API's files to want.
func generate(want tree, root string, api *project.API, accept bool, out io.Writer) error {
	name := api.Rules.Package
	if api.Package == nil {
		fmt.Fprintf(out, "%s: left as it is, since %s is not there\n", name, api.Rules.Header)
		return nil
	}
	files, err := emit.Files(api.Package)
	if err != nil {
		return err
	}
	for _, report := range api.Package.Reports {
		fmt.Fprintf(out, "%s: %s\n", name, report)
	}
	fmt.Fprintf(out, "%s: %d functions\n", name, len(api.Package.Funcs))
	if accept {
		want[api.ListingFile] = api.Listing.Format()
	}
	return want.replace(filepath.Join(root, name), files)
}
