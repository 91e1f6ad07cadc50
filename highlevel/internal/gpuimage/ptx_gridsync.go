package gpuimage

import (
	"regexp"
	"slices"
	"strings"
)

// workspaceRegister has half the address of the grid's barrier, in a cooperative launch.
const workspaceRegister = "%envreg1"

// syncSigns are what grid.sync() does: it reads the workspace, traps if there is none, and arrives
// at the barrier. Before compute_70 that takes a fence, and from then on one atomic.
var syncSigns = []string{workspaceRegister, "trap", "membar.gl", "atom.add.release.gpu.u32"}

// callGraph has, for each function, the functions that it names and the syncSigns that it has.
type callGraph map[string][]string

func newCallGraph(bodies map[string]string) callGraph {
	g := callGraph{}
	for name, body := range bodies {
		seen := map[string]bool{}
		for word := range strings.FieldsFuncSeq(body, func(r rune) bool { return strings.ContainsRune(" \t\r\n,;(){}", r) }) {
			if _, isFunction := bodies[word]; !seen[word] && (isFunction || slices.Contains(syncSigns, word)) {
				seen[word], g[name] = true, append(g[name], word)
			}
		}
	}
	return g
}

func (g callGraph) syncsGrid(kernel string) bool {
	reached := map[string]bool{kernel: true}
	for queue := []string{kernel}; len(queue) > 0; queue = queue[1:] {
		for _, word := range g[queue[0]] {
			if !reached[word] {
				reached[word], queue = true, append(queue, word)
			}
		}
	}
	return reached[syncSigns[0]] && reached[syncSigns[1]] && (reached[syncSigns[2]] || reached[syncSigns[3]])
}

var (
	// syncPart matches the barrier that starts grid.sync(), which is a call in a debug build, and the arrival.
	syncPart = regexp.MustCompile(`barrier[._]sync|\bmembar\.gl\b|\batom\.add\.release\.gpu\.u32\b`)
	label    = regexp.MustCompile(`([\w$]+):`)
	branch   = regexp.MustCompile(`\bbra(?:\.uni)?\s+([\w$]+)`)
)

// jumpsOverSync reports whether a kernel has a branch from before its syncs to after them, and none back into or over them.
func jumpsOverSync(body string) (jumps bool) {
	parts, labels := syncPart.FindAllStringIndex(body, -1), map[string]int{}
	if len(parts) == 0 {
		return false
	}
	for _, at := range label.FindAllStringSubmatchIndex(body, -1) {
		labels[body[at[2]:at[3]]] = at[0]
	}
	first, last := parts[0][0], parts[len(parts)-1][0]
	for _, at := range branch.FindAllStringSubmatchIndex(body, -1) {
		from, to := at[0], labels[body[at[2]:at[3]]]
		if from > last && to < last {
			return false
		}
		jumps = jumps || from < first && to > last && !strings.HasPrefix(afterLabel(body[to:]), "trap")
	}
	return jumps
}

func afterLabel(text string) string {
	_, text, _ = strings.Cut(text, ":")
	for text = strings.TrimSpace(text); strings.HasPrefix(text, ".loc"); text = strings.TrimSpace(text) {
		_, text, _ = strings.Cut(text, "\n")
	}
	return text
}
