// Package staging is the arithmetic of a transfer through pinned slots: how many
// workers it gets, and how it is cut into chunks. docs/performance.md says how the
// sizes were chosen.
//
// It imports only layout.
package staging

import "github.com/cubind/cubind/highlevel/internal/layout"

const (
	// MaxChunk is a balance: each chunk costs the copy engine a few microseconds, but
	// larger ones slow the host's copy by more than they save.
	MaxChunk = 2 << 20
	minChunk = 1 << 20
	// Align divides every chunk but the last, and suits the direct reads of every common disk.
	Align = 4096
	// ramp is how many chunks lie between a small chunk and the transfer's slow end.
	ramp       = 8
	maxWorkers = 12
)

// Plan is one transfer.
type Plan struct {
	Size  int // in bytes
	Up    bool
	Cores int
}

// Workers returns how many goroutines take chunks. One chunk repays waking a thread.
func (p Plan) Workers() int { return max(1, min(p.Cores, maxWorkers, p.Size/minChunk)) }

// Chunk returns the size of the chunk at an offset, which is 0 at the end. The link
// is idle while the host stages an upload's first chunk, or drains a download's
// last, so chunks are smaller towards that end.
func (p Plan) Chunk(offset int) int {
	left := p.Size - offset
	distance := left
	if p.Up {
		distance = offset
	}
	return min(layout.RoundUp(max(distance/ramp, minChunk), Align), MaxChunk, left)
}

// Cached returns how many of an upload's first bytes should be staged through the
// CPU's caches, whose shared level has the given size. The rest should bypass them.
//
// The GPU reads fastest from the shared cache, and slowest from a core's own, where
// a chunk stays until the worker's next pushes it out. So the caches pay only in
// a long upload that keeps the link's queue full, if the slots fit well in the
// shared one, and never for a worker's last chunk.
func (p Plan) Cached(sharedCache int) int {
	const long, enoughWorkers, room = 128 << 20, 9, 4
	round := p.Workers() * MaxChunk
	if p.Size <= long || p.Workers() < enoughWorkers || sharedCache < room*2*round {
		return 0
	}
	return p.Size - round
}
