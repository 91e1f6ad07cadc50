// Package gen holds what the generator is told: the pinned CUDA version, the
// word list, one rules file per API and the listings of reviewed signatures.
// It has no code. docs/generator.md describes the files.
package gen

//go:generate go run ../tools/bindgen -root ..
