package interp

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cubind/cubind/cudatest/internal/ptx"
)

// Kind is a kind of fault. Its text starts the fault's message.
type Kind string

// The kinds of fault that the interpreter finds. A [Memory] may add its own.
const (
	IllegalAddress    Kind = "illegal address"
	MisalignedAddress Kind = "misaligned address"
	Race              Kind = "shared memory race"
	Barrier           Kind = "bad barrier"
	Trap              Kind = "trap"
	Assertion         Kind = "failed assertion"
	StackOverflow     Kind = "stack overflow"
	Timeout           Kind = "timeout"
	Lacking           Kind = "not interpreted"
	Internal          Kind = "internal error"
)

// Fault is something wrong that a kernel did.
type Fault struct {
	Kind Kind
	// Text names the block, the thread and the line, and says what happened.
	Text string

	block int64
	lines [2]int // of a race: the PTX lines of its two accesses, in rising order
}

// maxCallers is how many source lines of a call stack a fault shows.
const maxCallers = 8

// sourceLines returns an instruction's source line, and then those of the calls that it was inlined into.
func (p *Program) sourceLines(in *ptx.Instruction) (lines []string) {
	for s := in.Source; s != nil && len(lines) < 64; s = s.InlinedAt {
		lines = append(lines, fmt.Sprintf("%s:%d", p.module.Files[s.File], s.Line))
	}
	return lines
}

// describe says where an instruction is, and where it was called from.
func (p *Program) describe(in *ptx.Instruction, calls ...*ptx.Instruction) string {
	lines := p.sourceLines(in)
	for _, call := range calls {
		lines = append(lines, p.sourceLines(call)...)
	}
	if len(lines) == 0 {
		return fmt.Sprintf("PTX line %d", in.Line)
	}
	// The outermost calls are the user's own, and the ones between are often a library's.
	if lines = slices.Compact(lines); len(lines) > maxCallers {
		lines = slices.Replace(lines, 2, len(lines)-maxCallers+3, "...")
	}
	return fmt.Sprintf("%s (PTX line %d)", strings.Join(lines, ", called from "), in.Line)
}

// where describes an instruction of a frame.
func (f *frame) where(p *Program, pc int32) string {
	var calls []*ptx.Instruction
	for callee := f; callee.caller != nil; callee = callee.caller {
		calls = append(calls, callee.caller.function.code[callee.callPC].source)
	}
	return p.describe(f.function.code[pc].source, calls...)
}

func triple(v [3]int) string { return fmt.Sprintf("(%d,%d,%d)", v[0], v[1], v[2]) }

func (b *block) threadName(thread int) string {
	return "thread " + triple(coordinates(int64(thread), b.Block))
}

// fault describes what a lane does at the running instruction.
func (w *warp) fault(kind Kind, lane int, format string, args ...any) *Fault {
	b := w.block
	return &Fault{Kind: kind, block: b.index, Text: fmt.Sprintf("block %s %s at %s %s",
		triple(b.position), b.threadName(w.index*warpSize+lane), w.frame.where(b.kernel.program, w.pc), fmt.Sprintf(format, args...))}
}

// fail ends the kernel. It unwinds to the worker.
func (w *warp) fail(kind Kind, lane int, format string, args ...any) {
	panic(w.fault(kind, lane, format, args...))
}

func (w *warp) failAt(p path, kind Kind, format string, args ...any) {
	w.frame, w.pc = p.frame, p.pc
	w.fail(kind, p.lanes.first(), format, args...)
}

func (b *block) timeOut() {
	for _, w := range b.warps {
		if len(w.paths) > 0 {
			activity := "waiting for something to change"
			if b.busy {
				activity = "running"
			}
			w.failAt(w.paths[0], Timeout, "is still %s, and no thread has ended for %v", activity, b.Timeout)
		}
	}
}

// deadlock fails a block in which every thread that has not ended is waiting.
func (b *block) deadlock() {
	var first *warp
	var others []string
	seen := map[*ptx.Instruction]bool{}
	for _, w := range b.warps {
		for _, wait := range w.waits {
			in := wait.frame.function.code[wait.pc].source
			switch {
			case first == nil:
				first = w
			case !seen[in] && len(others) < 3:
				others = append(others, fmt.Sprintf("; %s waits in %s at %s",
					b.threadName(w.index*warpSize+wait.lanes.first()), w.describeWait(wait), wait.frame.where(b.kernel.program, wait.pc)))
			}
			seen[in] = true
		}
	}
	wait := first.waits[0]
	first.failAt(wait.path, Barrier, "waits in %s, which can never complete%s", first.describeWait(wait), strings.Join(others, ""))
}

func (w *warp) describeWait(wait waiting) string {
	opcode, lane := wait.frame.function.code[wait.pc].source.Opcode, wait.lanes.first()
	if wait.collective != nil {
		return fmt.Sprintf("%s for the lanes %#08x", opcode, w.meeting.members[lane])
	}
	request := w.atBlock.requests[lane]
	if request.threads == 0 {
		return fmt.Sprintf("%s %d for the whole block", opcode, request.id)
	}
	return fmt.Sprintf("%s %d for %d threads", opcode, request.id, request.threads)
}
