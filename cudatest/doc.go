// Package cudatest runs code that uses CUDA on simulated GPUs, or on the real one.
//
// [Simulate] puts a simulator in the place of the driver library for one test.
// Calls to cudadrv, and to anything built on it, reach the simulator through the
// same foreign call as they reach the driver. Kernels are Go functions, given to
// [Simulator.Kernel]; the simulator reads the declarations in PTX but does not run it.
//
// The simulator is strict where hardware is silent. Queued work runs as late as
// ordering allows, fresh memory is poisoned, and freed addresses are used again. A
// leak fails the test, and so does a fault. A fault's text starts with its kind,
// such as "missing wait", "use after free", "access without a grant" or "illegal
// address". A call that is not simulated returns a [cubind.SymbolError].
//
// A process has one driver, so only one simulator runs at a time, and tests that
// use one cannot be parallel. No library package imports cudatest.
package cudatest
