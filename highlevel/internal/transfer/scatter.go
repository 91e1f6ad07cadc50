package transfer

import (
	"context"
	"runtime"
	"sort"

	"github.com/cubind/cubind/highlevel/internal/scatter"
	"github.com/cubind/cubind/internal/ffi"
)

// A scattered transfer is an ordinary one of all its pieces laid end to end. The CPU moves a chunk's
// pieces between the caller's slice and a slot, and the GPU between the slot and the target.

// packedPiece is a piece, and its place when they are all laid end to end.
type packedPiece struct{ packed, onGPU, onHost, size int }

// smallPiece is the mean size below which the pieces are for the kernel, and so for its stream.
const smallPiece = 512 << 10

// Scatter is [Engine.Copy] for a list of pieces that has been checked. It keeps nothing of the list.
func (e *Engine) Scatter(ctx context.Context, target Target, host []byte, list *scatter.List, up bool) error {
	j, size := e.newJob(target, up), 0
	j.pieces = make([]packedPiece, 0, list.Len())
	for i := range list.Len() {
		p := list.At(i)
		if up {
			p.To, p.From = p.From, p.To
		}
		if p.Len > 0 {
			j.pieces, size = append(j.pieces, packedPiece{size, p.From, p.To, p.Len}), size+p.Len
		}
	}
	if size == 0 {
		return nil
	}
	j.plan.Size, j.byKernel = size, e.mover.HasKernel() && len(j.pieces) > 1 && size/len(j.pieces) < smallPiece
	j.host, j.lanes = host, &e.small
	if size >= minLarge {
		j.lanes, j.plan.Cores = &e.large, runtime.GOMAXPROCS(0)
	}
	return j.do(ctx)
}

// pieceAt returns the index of the piece that has a packed offset.
func (j *job) pieceAt(offset int) int {
	return sort.Search(len(j.pieces), func(i int) bool { return j.pieces[i].packed > offset }) - 1
}

// pieceLimit returns the most bytes that a chunk at an offset may have, so that its pieces make one batch.
func (j *job) pieceLimit(offset int) int {
	if beyond := j.pieceAt(offset) + j.engine.mover.SurelyFit(); beyond < len(j.pieces) {
		return j.pieces[beyond].packed - offset
	}
	return j.plan.Size - offset
}

// eachPiece visits the parts of pieces that a chunk has. Their packed offsets are in the chunk.
func (j *job) eachPiece(c chunk, visit func(packedPiece)) {
	for i := j.pieceAt(c.offset); i < len(j.pieces) && j.pieces[i].packed < c.offset+c.size; i++ {
		p := j.pieces[i]
		skip, end := max(0, c.offset-p.packed), min(p.size, c.offset+c.size-p.packed)
		visit(packedPiece{p.packed + skip - c.offset, p.onGPU + skip, p.onHost + skip, end - skip})
	}
}

// copyPiecesOnHost gathers an upload's chunk into a slot, or delivers a download's, unless the caller has gone.
func (j *job) copyPiecesOnHost(slot []byte, c chunk) error {
	if err := j.enter(&j.touching); err != nil {
		return err
	}
	defer j.exit(&j.touching)
	return guarded(func() {
		j.eachPiece(c, func(p packedPiece) {
			if packed, host := slot[p.packed:][:p.size], j.host[p.onHost:][:p.size]; j.plan.Up {
				copy(packed, host)
			} else {
				copy(host, packed)
			}
		})
	})
}

// queuePieces gives the GPU a chunk's pieces.
func (j *job) queuePieces(slot []byte, c chunk) error {
	route := scatter.Route{Dst: ffi.Data(slot), Src: uint64(j.target.Ptr), OverLink: true, OnlyKernel: j.byKernel}
	if j.plan.Up {
		route.Dst, route.Src = route.Src, route.Dst
	}
	batch := j.engine.mover.NewBatch(route)
	defer batch.Release()
	j.eachPiece(c, func(p packedPiece) {
		if j.plan.Up {
			batch.Add(scatter.Piece{To: p.onGPU, From: p.packed, Len: p.size})
		} else {
			batch.Add(scatter.Piece{To: p.packed, From: p.onGPU, Len: p.size})
		}
	})
	batch.Seal()
	return batch.Queue(j.stream())
}

// ScatterOnHost is [OnHost] for a list of pieces that has been checked.
func ScatterOnHost(ctx context.Context, dst, src []byte, list *scatter.List) error {
	for i := range list.Len() {
		p := list.At(i)
		if err := OnHost(ctx, dst[p.To:][:p.Len], src[p.From:][:p.Len]); err != nil {
			return err
		}
	}
	return nil
}
