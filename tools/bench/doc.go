// Bench measures cubind beside C, cgo, purego, cuda-python and PyTorch, and prints
// one table. docs/performance.md has the method.
package main
