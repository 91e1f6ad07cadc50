// Package interp runs PTX kernels, and checks their memory accesses and barriers as it goes.
// It knows nothing of the driver, and reaches global memory through [Memory].
//
// [Decode] turns each instruction into a closure, once. A closure does its work for a
// whole warp: a register is an array of 32 lanes, and a mask says which lanes take part.
// So the cost of dispatch is paid once for 32 threads.
//
// Decoding:
//
//	program.go     a module's kernels, variables and addresses
//	function.go    a function's code, and the layout of its registers and local memory
//	decode.go      one instruction's modifiers; opcodes.go has the table of instructions
//	operand.go     registers, constants and symbols; special.go has %tid and its kind
//	rank.go        the order of the code, which decides where diverged threads meet again
//	op_*.go        a family of instructions each; lanes.go has their hottest loops
//
// Running:
//
//	launch.go      spreads a grid's blocks over the cores
//	block.go       runs a block's warps in turn
//	warp.go        runs a warp's threads, together where they agree and apart where they do not
//	spin.go        notices threads that wait in a loop, and lets others run
//	frame.go       the state of a call
//	memory.go      finds and checks the bytes behind an address; global.go has those that the driver owns
//	race.go        finds races on shared memory; order.go knows what barriers have ordered
//	system.go      the functions that the driver supplies: printf, assert, malloc and free
//	fault.go       says where a kernel went wrong
package interp
