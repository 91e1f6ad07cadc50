// Package goapi is the generator's second stage: from the C model and the rules
// it decides every Go name, type and signature, and where each argument goes.
package goapi

import (
	"fmt"
	"strings"

	"github.com/cubind/cubind/tools/bindgen/cmodel"
)

// Package is the Go API of one header.
type Package struct {
	Name    string
	Header  string
	Status  *Enum
	Scalars []*Scalar
	Aliases []Alias
	Enums   []*Enum
	Records []*Record
	// Callbacks are the function types that a wrapper takes as Go funcs.
	Callbacks []*Callback
	Constants []*Constant // those that belong to no Enum
	Funcs     []*Func
	// Reports says what was bound without review, or not at all.
	Reports []string
}

// Class is how a value travels.
type Class int

// The classes of type.
const (
	Integer Class = iota // including enums, handles and addresses
	Floating
	Aggregate
)

// Type is a Go type that has the layout of a C type.
type Type struct {
	Expr        string // as written in the package
	Class       Class
	Size, Align int64 // as in C
	Floats      bool  // whether it holds a floating-point number
}

// Scalar is a named integer type: a handle, an address or an id.
type Scalar struct {
	Name, Underlying string
	Doc              string // completes the sentence "Name is ..."
}

// Alias is a second name for a type.
type Alias struct{ Name, Target, C string }

// Enum is a C enum, or a set of flag macros.
type Enum struct {
	Name, Underlying string
	C                string // "" for a set of macros
	Bits             bool   // values combine
	Values           []*Constant
}

// Constant is an enumerator or a macro.
type Constant struct {
	Name, C string
	Type    string // "" if untyped
	Value   int64
	Meaning string // for a status
	// Installation marks a status that is about the library rather than the call.
	Installation bool
}

// Record is a struct or a union.
type Record struct {
	Type
	C       string // a C type expression
	Doc     string // completes the sentence "Name is ..."
	Fields  []Field
	Members []Field // of the union, or of a struct's anonymous unions
}

// Constructor names the function that allocates a type too aligned for Go's new.
func (t Type) Constructor() string { return "New" + t.Expr }

// Field is a struct field or a union member.
type Field struct {
	Name   string // "_" for padding; unexported for a union's storage
	C      string // "" for padding and storage
	Type   Type
	Offset int64
	// Storage is the field that holds a union member.
	Storage string
}

// Callback is a C function pointer type as a Go func type.
type Callback struct {
	Name, C string
	Data    int // which C parameter is the user data, or -1
	Params  []CallbackParam
	Result  *Type
}

// CallbackParam is a parameter of a Go callback.
type CallbackParam struct {
	Name  string
	Index int // among the C parameters
	Type  Type
	// Text is a char pointer followed by its length; Copied is a pointer to a
	// struct. Otherwise it is an integer.
	Text, Copied bool
}

// Func is a Go function that calls a C function.
type Func struct {
	Name     string
	C        *cmodel.Func
	Params   []*Param // one for each C parameter
	Result   *Type    // the C result, unless it is a status or void
	Void     bool
	Ready    *Constant // the status that means "not done", for a query
	Release  *Param    // the handle whose callback this call ends
	Reviewed bool
	Variant  bool

	File, Since, Reference string
	Notes                  []string
	Errors, SeeAlso        []string // Go names
	Layouts                [2]Layout
}

// Role is what a C parameter becomes. docs/generator.md describes each.
type Role int

// The roles.
const (
	Value Role = iota
	Fixed
	Out
	InOut
	Indirect
	Ref
	Raw // an unreviewed void pointer
	String
	OutString
	Strings
	Slice
	Image
	Fill
	Text
	List
	Borrowed
	Args
	Terminated
	Cells
	Buffers
	Sizes // the sizes of Buffers
	Count
	Function
	UserData
)

// Lifetime says how long C may call a callback.
type Lifetime string

// The lifetimes.
const (
	DuringCall Lifetime = "call"
	Once       Lifetime = "once"
	Owned      Lifetime = "owned"
)

// Param is one C parameter and what it becomes.
type Param struct {
	C    cmodel.Param
	Name string
	Role Role
	Type Type // of the value, or of an element

	Optional bool
	Kept     bool      // C keeps the address after the call
	Ones     bool      // Out: it starts with all bits set
	Filled   bool      // Count: C's new value is a result
	Constant *Constant // Fixed: the value; Value, Slice: one that is refused
	Count    *Param    // the parameter that counts the elements
	Fewer    int       // how many fewer elements than the count
	Users    []*Param  // Count, Sizes, UserData: the parameters that it serves
	Size     int       // Text: the buffer's size
	By       *Func     // Fill, Text: the function that gives the size

	Callback      *Callback
	Lifetime      Lifetime
	Owner, Stream *Param

	rule    cmodel.Pos
	by      string
	decided bool
}

// Input returns the type of the Go parameter, or "" if there is none.
func (p *Param) Input() string {
	switch p.Role {
	case Value, InOut, Indirect:
		return p.Type.Expr
	case Ref:
		return "*" + p.Type.Expr
	case Raw:
		return "unsafe.Pointer"
	case String:
		return "string"
	case Strings:
		return "[]string"
	case Slice, Image, Args, Terminated:
		return "[]" + p.Type.Expr
	case Buffers:
		return "[][]byte"
	case Function:
		return p.Callback.Name
	default:
		return ""
	}
}

// Output returns the type of the Go result, or "" if there is none.
func (p *Param) Output() string {
	switch {
	case p.Role == Out || p.Role == InOut || p.Filled:
		return p.Type.Expr
	case p.Role == OutString || p.Role == Text:
		return "string"
	case p.Role == Fill || p.Role == List || p.Role == Borrowed || p.Role == Cells:
		return "[]" + p.Type.Expr
	}
	return ""
}

// Slot reports whether C gets the address of a slot on its own stack.
func (p *Param) Slot() bool {
	switch p.Role {
	case Out:
		return p.Type.Class != Aggregate
	case InOut, Indirect, OutString, Borrowed:
		return true
	case Count:
		return p.C.Type.Kind == cmodel.Pointer
	default:
		return false
	}
}

// Lead returns the input whose length a Count takes, or nil if it counts outputs alone.
func (p *Param) Lead() *Param {
	for _, user := range p.Users {
		if user.Input() != "" && user.Fewer == 0 && !user.Optional {
			return user
		}
	}
	return nil
}

// Var is a Go parameter or result.
type Var struct{ Name, Type string }

// Inputs returns the Go parameters.
func (f *Func) Inputs() []Var {
	var vars []Var
	for _, p := range f.Params {
		if t := p.Input(); t != "" {
			vars = append(vars, Var{p.Name, t})
		}
	}
	return vars
}

// InputOfType returns the name of the first Go parameter of a type, or "".
func (f *Func) InputOfType(t string) string {
	for _, v := range f.Inputs() {
		if v.Type == t {
			return v.Name
		}
	}
	return ""
}

// Outputs returns the Go results. They have names where the types alone would not tell.
func (f *Func) Outputs() []Var {
	var vars []Var
	if f.Result != nil {
		vars = append(vars, Var{"result", f.Result.Expr})
	}
	for _, p := range f.Params {
		if t := p.Output(); t != "" && p.Role == InOut {
			vars = append(vars, Var{p.Name + "After", t})
		} else if t != "" {
			vars = append(vars, Var{p.Name, t})
		}
	}
	if f.Ready != nil {
		vars = append(vars, Var{"done", "bool"})
	}
	vars = append(vars, Var{"err", "error"})
	if len(vars) <= 2 && f.Ready == nil {
		for i := range vars {
			vars[i].Name = ""
		}
	}
	return vars
}

// Signature returns the function's declaration, without its body.
func (f *Func) Signature() string {
	list := func(vars []Var) string {
		parts := make([]string, len(vars))
		for i, v := range vars {
			parts[i] = strings.TrimSpace(v.Name + " " + v.Type)
		}
		return strings.Join(parts, ", ")
	}
	results := list(f.Outputs())
	if results != "error" {
		results = "(" + results + ")"
	}
	return fmt.Sprintf("func %s(%s) %s", f.Name, list(f.Inputs()), results)
}
