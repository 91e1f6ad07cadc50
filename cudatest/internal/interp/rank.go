package interp

import "slices"

// maxLoopDepth bounds the work of ranking. Loops that are nested deeper keep their order.
const maxLoopDepth = 16

// rankCode gives each instruction a rank. When a warp's threads have diverged, those
// at the lowest rank run first, so the others wait for them wherever their ways join.
//
// The order of the text does not serve, since compilers move rare code to the end. The
// ranks put each instruction after all that can lead to it, and all of a loop before its exits.
func rankCode(code []instruction, jumpTable func(pc int) []int32) {
	g := &flowGraph{
		successors: make([][]int32, len(code)), predecessors: make([][]int32, len(code)),
		marks: make([]int, len(code)),
	}
	all := make([]int32, len(code))
	for pc := range code {
		in, next := &code[pc], jumpTable(pc)
		if in.flow == jump {
			next = append(next, in.target)
		}
		if (in.flow == onward || in.flow == pause || in.guard != always) && pc+1 < len(code) {
			next = append(next, int32(pc+1))
		}
		all[pc], g.successors[pc] = int32(pc), next
		for _, to := range next {
			g.predecessors[to] = append(g.predecessors[to], int32(pc))
		}
	}
	for rank, pc := range g.order(all, 0) {
		code[pc].rank = int32(rank)
	}
}

type flowGraph struct {
	successors, predecessors [][]int32
	// A search may enter only the nodes that have the latest mark, and unmarks those that it enters.
	marks []int
	mark  int
}

func (g *flowGraph) allow(nodes []int32) {
	g.mark++
	for _, n := range nodes {
		g.marks[n] = g.mark
	}
}

// search appends the allowed nodes that start leads to, each after those that it leads to.
func (g *flowGraph) search(found []int32, start int32, edges [][]int32) []int32 {
	type visit struct{ node, edge int32 }
	var stack []visit
	enter := func(n int32) {
		if g.marks[n] == g.mark {
			g.marks[n], stack = 0, append(stack, visit{node: n})
		}
	}
	for enter(start); len(stack) > 0; {
		top := &stack[len(stack)-1]
		if int(top.edge) == len(edges[top.node]) {
			found, stack = append(found, top.node), stack[:len(stack)-1]
			continue
		}
		top.edge++
		enter(edges[top.node][top.edge-1])
	}
	return found
}

// order sorts nodes. It finds their loops as Kosaraju's algorithm does, which also yields
// them in the order of the flow. Within a loop it puts the head first and sorts the rest in the same way.
func (g *flowGraph) order(nodes []int32, depth int) []int32 {
	if len(nodes) <= 1 || depth == maxLoopDepth {
		return nodes
	}
	var finished []int32
	g.allow(nodes)
	for _, n := range nodes {
		finished = g.search(finished, n, g.successors)
	}
	g.allow(nodes)
	sorted := make([]int32, 0, len(nodes))
	var loops [][]int32
	for _, head := range slices.Backward(finished) {
		start := len(sorted)
		if sorted = g.search(sorted, head, g.predecessors); len(sorted) > start+1 {
			slices.Reverse(sorted[start:])
			loops = append(loops, sorted[start+1:])
		}
	}
	for _, body := range loops {
		copy(body, g.order(body, depth+1))
	}
	return sorted
}
