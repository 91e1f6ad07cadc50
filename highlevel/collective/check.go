package collective

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel"
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", highlevel.ErrInvalid, fmt.Sprintf(format, args...))
}

// span is the addresses that one op reads or writes.
type span struct {
	start, end cudadrv.DevicePtr
	write      bool
	kind       opKind
}

// checker checks the ops of one call, which all run at once.
type checker struct{ spans []span }

// checkOps checks a member's ops, and returns the memory that they use.
func (c *checker) checkOps(ops []Op, rank, size int) (uses []highlevel.Use, err error) {
	for i := range ops {
		op := &ops[i]
		reads, writes := op.kind != recv, op.kind != send
		if op.kind == broadcast {
			reads, writes = rank == op.peer, rank != op.peer
		}
		switch {
		case op.kind == "":
			return nil, invalid("op %d is the zero value", i)
		case reads && op.src.bytes.Device() == nil:
			return nil, fmt.Errorf("the %s's input: %w", op.kind, op.src.bytes.Err())
		case writes && op.dst.bytes.Device() == nil:
			return nil, fmt.Errorf("the %s's output: %w", op.kind, op.dst.bytes.Err())
		}
		if err := op.checkNumbers(size); err != nil {
			return nil, err
		}
		if reads {
			uses = append(uses, highlevel.Reads(op.src.bytes))
		}
		if writes {
			uses = append(uses, highlevel.Overwrites(op.dst.bytes))
		}
		if whole, ok := op.inPlace(rank); ok {
			c.add(whole, op.kind, true, true)
		} else {
			c.add(op.src, op.kind, reads, false)
			c.add(op.dst, op.kind, writes, true)
		}
	}
	return uses, checkSendsToSelf(ops, rank)
}

func (c *checker) add(m memory, kind opKind, used, write bool) {
	if start := m.bytes.Ptr(); used && m.length > 0 {
		c.spans = append(c.spans, span{start, start + cudadrv.DevicePtr(m.bytes.Size()), write, kind})
	}
}

func (op *Op) checkNumbers(size int) error {
	switch dst, src := op.dst.length, op.src.length; {
	case op.peer < 0 || op.peer >= size:
		return invalid("the %s names rank %d, and the ranks are 0 to %d", op.kind, op.peer, size-1)
	case op.reduction < Sum || op.reduction > Mean:
		return invalid("there is no reduction %d", int(op.reduction))
	case op.kind == allReduce && dst != src:
		return invalid("the all-reduce has %d elements in its input, and %d in its output", src, dst)
	case op.kind == allGather && dst != size*src:
		return invalid("the all-gather of %d elements from each of %d ranks needs an output of %d, and not %d", src, size, size*src, dst)
	case op.kind == reduceScatter && src != size*dst:
		return invalid("the reduce-scatter of %d elements to each of %d ranks needs an input of %d, and not %d", dst, size, size*dst, src)
	}
	return nil
}

// inPlace reports whether an op's input and output overlap in the one way that NCCL allows. If so, it returns the larger.
func (op *Op) inPlace(rank int) (whole memory, ok bool) {
	isPart := func(part, whole memory, index int) bool {
		return part.bytes.Ptr() == whole.bytes.Ptr()+cudadrv.DevicePtr(index*part.bytes.Size())
	}
	switch op.kind {
	case allReduce:
		return op.dst, isPart(op.src, op.dst, 0)
	case allGather:
		return op.dst, isPart(op.src, op.dst, rank)
	case reduceScatter:
		return op.src, isPart(op.dst, op.src, rank)
	}
	return memory{}, false
}

// checkSendsToSelf fails unless each send of a rank to itself has its receive among the same ops.
func checkSendsToSelf(ops []Op, rank int) error {
	var sent, received [][2]int // each one's type and length
	for _, op := range ops {
		if op.kind == send && op.peer == rank {
			sent = append(sent, [2]int{int(op.element), op.src.length})
		} else if op.kind == recv && op.peer == rank {
			received = append(received, [2]int{int(op.element), op.dst.length})
		}
	}
	if !slices.Equal(sent, received) {
		return invalid("rank %d sends to itself or receives from itself, which needs both ops in one Enqueue, with the same type and length", rank)
	}
	return nil
}

// checkOverlaps fails if anything that is written is also used in another way.
func (c *checker) checkOverlaps() error {
	slices.SortFunc(c.spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var furthest, furthestWrite span
	for _, s := range c.spans {
		if s.start < furthestWrite.end {
			return overlap(furthestWrite, s)
		} else if s.write && s.start < furthest.end {
			return overlap(s, furthest)
		}
		if s.end > furthest.end {
			furthest = s
		}
		if s.write {
			furthestWrite = s
		}
	}
	return nil
}

func overlap(output, other span) error {
	role := "input"
	if other.write {
		role = "output"
	}
	return invalid("the output of the %s overlaps the %s of the %s, and not as the op allows for work in place", output.kind, role, other.kind)
}
