package highlevel

import (
	"context"
	"fmt"

	"github.com/cubind/cubind/highlevel/internal/interval"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// Use declares that some work reads memory, writes memory, or needs an object. Make one
// with [Reads], [Writes], [Overwrites], [Module.Use] or [Resource.Use].
//
// The work then comes after other streams' earlier work on the same bytes, unless both only read them.
// What it has declared is not released until it is over, and transfers of that memory wait for it.
type Use struct {
	r      region
	effect track.Effect
	// plain is true for memory that was given with no declaration. It counts as written,
	// yet needs only the right to read, since CUDA does not know what a kernel does with its arguments.
	plain    bool
	object   *resource // if it is not of memory
	exchange *Exchange
}

// Reads declares that work only reads some memory. It can then run beside other work that does, and
// a download need not wait for it. The result can also be a kernel's argument, for a pointer to const.
func Reads(memory Memory) Use { return Use{r: regionOf(memory), effect: track.Reads} }

// Writes declares that work writes some memory, and may read it too. The work's GPU must
// have the right to write it. The result can also be a kernel's argument.
func Writes(memory Memory) Use { return Use{r: regionOf(memory), effect: track.Changes} }

// Overwrites is [Writes] for work that sets every byte of some memory, and reads none of it
// first. Like a copy, such work makes spoilt bytes sound again, and a failure spoils no others.
func Overwrites(memory Memory) Use { return Use{r: regionOf(memory), effect: track.Replaces} }

func (u Use) region() region { return u.r }

// useOf returns the use that some memory stands for.
func useOf(memory Memory) Use {
	if u, declared := memory.(Use); declared {
		return u
	}
	return Use{r: regionOf(memory), effect: track.Changes, plain: true}
}

var (
	errReadOnly = because(ErrUnreachable, "the memory was imported with a read-only key")
	errMayWrite = fmt.Errorf("%w, which the GPU does not enforce, and the work may write it: declare it with Reads", errReadOnly)
)

// declare notes one use by the work being queued, and checks that it is allowed. The caller has begun s.
func (s *Stream) declare(u *Use) error {
	if u.object == nil {
		return s.declareMemory(&u.r, u.effect, u.plain, nil)
	}
	var err error
	switch {
	case u.effect == track.Runs:
		return s.declareModule(u.object)
	case u.exchange != nil:
		err = s.q.UseExchange(&u.object.Resource, *u.exchange)
	default:
		err = s.q.Use(track.Use{Resource: &u.object.Resource, Effect: u.effect})
	}
	if err != nil {
		return u.object.FailureOr(err)
	}
	return nil
}

func (s *Stream) declareModule(module *resource) error {
	if s.q.Repeat(&module.Resource, track.Everywhere, track.Runs, false) {
		return nil
	}
	if err := s.q.UseAfresh(track.Use{Resource: &module.Resource, Addresses: track.Everywhere, Effect: track.Runs}); err != nil {
		return because(err, "the module")
	}
	return nil
}

func (s *Stream) declareAll(uses []Use) error {
	for i := range uses {
		if err := s.declare(&uses[i]); err != nil {
			return err
		}
	}
	return nil
}

// declareMemory is declare for memory. Unless pieces is nil, the work touches only those.
func (s *Stream) declareMemory(r *region, effect track.Effect, plain bool, pieces interval.Set) (err error) {
	if err := r.check(); err != nil {
		return err
	}
	a, need := r.a, ReadWrite
	writable := a.rights.allows(s.gpu, ReadWrite)
	switch {
	case effect == track.Reads:
		need = ReadOnly
	case a.readOnly && !plain:
		return errReadOnly
	case a.readOnly && writable:
		return errMayWrite
	case plain && !writable:
		// Otherwise the need stays, so that a graph is refused once its kernel could no longer write.
		need = ReadOnly
		// A right can be raised unseen, or between two replays. That of an import or a registration cannot.
		if effect == track.Changes && (a.askDriver == nil && s.captured == nil || a.readOnly || a.onHost) {
			effect = track.Reads
		}
	}
	// The use is noted before the checks. Whoever restricts the memory does the reverse, so one sees the other.
	addresses := interval.Range{Start: uint64(r.ptr), End: uint64(r.ptr) + uint64(r.size)}
	if pieces != nil || !s.q.Repeat(&a.Resource, addresses, effect, r.unordered) {
		err = s.q.UseAfresh(track.Use{Resource: &a.Resource, Addresses: addresses, Effect: effect, Unordered: r.unordered, Pieces: pieces})
	}
	if err == nil && !a.rights.allows(s.gpu, need) && r.size > 0 {
		err = a.checkAccess(s.gpu, need)
	}
	if err == nil && a.end != nil {
		err = r.checkEnd()
	}
	if err == nil && s.captured != nil {
		s.captured.recording.addRegion(*r, need)
	}
	return err
}

// declareCopy declares work that replaces dst from src. For a fill, src is nil.
func (s *Stream) declareCopy(dst region, src *region) error {
	err := s.declareMemory(&dst, track.Replaces, false, nil)
	if src != nil {
		err = joined(err, s.declareMemory(src, track.Reads, false, nil))
	}
	return err
}

// pieceList returns ranges of a region's bytes, counted from its start. It is called only where they matter.
type pieceList func() []interval.Range

// declarePieces is declareCopy for work that touches only pieces of regions, which are valid.
// It is ordered as if it touched all. The pieces decide only what a failure spoils, and what the work makes sound.
func (s *Stream) declarePieces(dst region, src *region, to, from pieceList) error {
	effect, exact := track.Updates, s.q.WantsPieces(&dst.a.Resource)
	if src != nil {
		exact = exact || src.a.Doubted()
	}
	var dstPieces, srcPieces interval.Set
	if exact {
		effect, dstPieces = track.Replaces, dst.offsets(to())
	}
	if exact && src != nil {
		srcPieces = src.offsets(from())
	}
	err := s.declareMemory(&dst, effect, false, dstPieces)
	if src != nil {
		err = joined(err, s.declareMemory(src, track.Reads, false, srcPieces))
	}
	return err
}

// offsets takes over the result of a [pieceList], and returns its offsets in r's memory.
func (r region) offsets(pieces []interval.Range) interval.Set {
	for i := range pieces {
		pieces[i] = pieces[i].Shift(uint64(r.ptr) + r.a.Place().Shift)
	}
	return interval.NewSet(pieces)
}

// hostUse returns the use of r by a host call. pieces may be nil.
func (r region) hostUse(effect track.Effect, pieces pieceList) track.Use {
	u := track.Use{Resource: &r.a.Resource, Addresses: r.addresses(), Effect: effect}
	if pieces != nil && r.a.Doubted() {
		u.Pieces = r.offsets(pieces())
	} else if pieces != nil {
		u.Pieces = interval.Set{}
	}
	return u
}

// awaitSound follows the wait for the work on some bytes that had doubts before it. It fails if they are spoilt.
func awaitSound(ctx context.Context, doubts track.Doubts) error {
	failure, err := doubts.Await(ctx)
	if failure != nil {
		return fmt.Errorf("%w (call Wait on the stream, and then overwrite the bytes or call Trust)", spoilt("the bytes are", failure))
	}
	return err
}

// Trust says that v's bytes are sound, although work that failed has spoilt them.
//
// When work fails, all that it was to write is spoilt. For a kernel that is the whole buffer or part. So
// is what any work writes that reads spoilt bytes, or that was queued behind the failure before a Wait reported it.
// A download or a [Hold] of those fails with [ErrSpoilt], until an upload, a fill or a copy has replaced them.
// A kernel replaces nothing, since it may write only some. So call Trust before a kernel that computes them anew.
//
// Memory that the host or another process can write needs none of this. The Wait that reports the failure clears it.
func (v View[T]) Trust() error {
	return v.r.wrap("trust", v.r.whileHeld(func() error {
		v.r.hostUse(track.Replaces, nil).Trust()
		return nil
	}))
}
