package emit

import (
	"fmt"
	"strings"

	"github.com/cubind/cubind/tools/bindgen/goapi"
)

// funcDoc builds a function's comment from facts, and from the rules' notes.
func funcDoc(f *goapi.Func) []string {
	head := f.Name + " calls " + f.C.Symbol + "."
	if f.Since != "" {
		head += " It needs CUDA " + f.Since + " or later."
	}
	text := []string{head, "\t" + string(f.C.Prototype)}
	notes := f.Notes
	if !f.Reviewed {
		notes = []string{"This is the literal form: its pointers have not been reviewed, and it may change."}
	}
	for _, p := range f.Params {
		if note := paramNote(p); note != "" && f.Reviewed {
			notes = append(notes[:len(notes):len(notes)], note)
		}
	}
	if f.Ready != nil {
		notes = append(notes, "Unfinished work is no error: done is then false.")
	}
	if len(notes) > 0 {
		text = append(text, strings.Join(notes, " "))
	}
	if len(f.Errors) > 0 {
		text = append(text, "It can fail with "+links(f.Errors)+".")
	}
	if len(f.SeeAlso) > 0 {
		text = append(text, "See also "+links(f.SeeAlso)+".")
	}
	if f.Reference != "" {
		text = append(text, "Reference: "+f.Reference)
	}
	if f.C.Deprecated {
		text = append(text, "Deprecated: NVIDIA has deprecated "+f.C.Symbol+".")
	}
	return text
}

func links(names []string) string { return "[" + strings.Join(names, "], [") + "]" }

func paramNote(p *goapi.Param) string {
	switch {
	case p.Kept:
		return fmt.Sprintf("CUDA keeps using the memory at %s after the call returns; Go memory must stay pinned until it is done.", p.Name)
	case p.Role == goapi.Fixed:
		return fmt.Sprintf("It passes [%s] as %s.", p.Constant.Name, p.C.Name)
	case p.Constant != nil:
		return fmt.Sprintf("It refuses [%s].", p.Constant.Name)
	case p.Role == goapi.Args:
		return fmt.Sprintf("CUDA cannot check the length of %s: it must hold one element for each parameter of the kernel.", p.Name)
	case p.Role == goapi.Terminated:
		return fmt.Sprintf("The list %s needs no terminator.", p.Name)
	case p.Stream != nil:
		return fmt.Sprintf("If %s is being captured, %s runs at each replay, and is kept until the graph and all that was made from it are destroyed.", p.Stream.Name, p.Name)
	case p.Fewer > 0:
		return fmt.Sprintf("The length of %s is that of %s, less %d.", p.Name, p.Count.Lead().Name, p.Fewer)
	case p.Optional:
		return fmt.Sprintf("The argument %s may be nil.", p.Name)
	}
	return ""
}
