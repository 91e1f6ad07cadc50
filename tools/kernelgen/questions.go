package main

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// answerPrefix starts the name of all that a question declares.
const answerPrefix = "cubind_answer_"

// questionHelpers goes before the questions. cubind_param<I, F>::type is the type of a function's parameter.
const questionHelpers = `
template <int cubind_I, class cubind_F> struct cubind_param;
template <class cubind_A, class... cubind_R> struct cubind_param<0, void (*)(cubind_A, cubind_R...)> { typedef cubind_A type; };
template <int cubind_I, class cubind_A, class... cubind_R>
struct cubind_param<cubind_I, void (*)(cubind_A, cubind_R...)> : cubind_param<cubind_I - 1, void (*)(cubind_R...)> {};`

func (t *ctype) qualifiedName() string {
	return strings.Join(append(slices.Clip(t.scope), t.name), "::")
}

func (t *ctype) answerName() string { return fmt.Sprintf("%s%x", answerPrefix, t.qualifiedName()) }

// questions returns lines of C++ that make the compiler describe the types that it has not described fully.
func (m *module) questions() (lines []string) {
	for _, t := range m.types {
		if t.kind == enumKind && t.name != "" {
			lines = append(lines, fmt.Sprintf("__device__ __underlying_type(enum %s) %s;", t.qualifiedName(), t.answerName()))
		}
	}
	for _, k := range m.kernels {
		for i, p := range k.params {
			lines = p.ctype.askAboutTargets(lines, fmt.Sprintf("(*(cubind_param<%d, decltype(&%s)>::type *)0)", i, k.fullName()))
		}
	}
	return lines
}

// askAboutTargets adds questions about the structs that an argument points to. value is the argument in C++.
// It follows no further pointer, since those are bare addresses in Go, and a chain of them can be endless.
func (t *ctype) askAboutTargets(lines []string, value string) []string {
	// Stepping over a struct needs its definition.
	stepOver := func(pointer string) string {
		return fmt.Sprintf("__global__ void %s%.8x(%s *cubind_p) { ++*cubind_p; }", answerPrefix, sha256.Sum256([]byte(pointer)), pointer)
	}
	switch {
	case t.kind == arrayKind:
		return t.element.askAboutTargets(lines, value+"[0]")
	case t.kind == pointerKind && t.element.kind == structKind && t.element.isOpaque():
		// The first way fails for an overloaded kernel, and the second for a struct from outside the kernel's namespace.
		byName := stepOver(t.element.name + " *")
		for _, namespace := range slices.Backward(t.element.scope) {
			byName = fmt.Sprintf("namespace %s { %s }", namespace, byName)
		}
		return append(lines, stepOver("decltype(+"+value+")"), byName)
	}
	for _, f := range t.flatFields() {
		lines = f.ctype.askAboutTargets(lines, value+"."+f.name)
	}
	return lines
}
