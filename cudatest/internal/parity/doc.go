// Package parity has only tests. They hold the PTX interpreter to a real GPU: on one kernel for each
// form of each instruction, on whole programs, and on faults that are seeded into sound kernels.
//
// With a GPU, they run each kernel on both and compare. Without one, they compare the simulator
// with what a GPU gave, which is kept in testdata/*.results. To make those files anew, run
// the tests on a GPU with -record and a folder, and copy that folder's files to testdata.
package parity
