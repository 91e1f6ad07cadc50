// Apirecord writes the exported names of the hand-written packages to api/, so that a review
// sees every change to them. Run it from the module's root.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
)

func main() {
	check := flag.Bool("check", false, "write nothing, and exit 1 if the record is out of date")
	flag.Parse()
	if err := run(".", *check); err != nil {
		fmt.Fprintln(os.Stderr, "apirecord:", err)
		os.Exit(1)
	}
}

func run(root string, check bool) error {
	packages, err := load(root)
	if err != nil {
		return err
	}
	for _, pkg := range packages {
		file := filepath.Join(root, "api", path.Base(pkg.Path())+".txt")
		err = errors.Join(err, update(file, strings.Join(describe(pkg), "\n")+"\n", check))
	}
	return err
}

func update(file, text string, check bool) error {
	if !check {
		return os.WriteFile(file, []byte(text), 0o644)
	}
	recorded, err := os.ReadFile(file)
	if err == nil && string(recorded) != text {
		return fmt.Errorf("%s is out of date: run make api, and put any break in CHANGELOG.md", file)
	}
	return err
}
