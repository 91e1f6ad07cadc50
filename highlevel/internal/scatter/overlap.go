package scatter

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"
	"sync"
)

func (e Ends) overlap() bool {
	return e.Dst < e.Src+uint64(e.SrcSize) && e.Src < e.Dst+uint64(e.DstSize)
}

var bitmaps = sync.Pool{New: func() any { return new([]uint64) }}

// pagesAreApart is the quick proof that no pages overlap, with a bit for each page of the
// destination. It also returns false where that does not apply, or would be slower than sorting.
func (l *List) pagesAreApart(ends Ends, dstPages int) bool {
	size, apart := int64(l.PageLen*l.Element), int64(ends.Src-ends.Dst)
	if dstPages/64 > 64*len(l.To) || ends.overlap() && apart%size != 0 {
		return false
	}
	kept := bitmaps.Get().(*[]uint64)
	defer bitmaps.Put(kept)
	*kept = append((*kept)[:0], make([]uint64, dstPages/64+1)...)
	written := *kept
	for _, page := range l.To {
		word, bit := &written[uint(page)/64], uint64(1)<<(uint(page)%64)
		if *word&bit != 0 {
			return false
		}
		*word |= bit
	}
	if !ends.overlap() {
		return true
	}
	for _, from := range l.From {
		if page := uint64(int64(from) + apart/size); page < uint64(dstPages) && written[page/64]>>(page%64)&1 != 0 {
			return false
		}
	}
	return true
}

// write is the bytes that an entry writes, as offsets in the destination.
type write struct{ start, end, entry int }

var writeLists = sync.Pool{New: func() any { return new([]write) }}

// findOverlap fails if two entries write the same byte, or if one reads a byte that any writes.
func (l *List) findOverlap(ctx context.Context, ends Ends) error {
	kept := writeLists.Get().(*[]write)
	defer writeLists.Put(kept)
	writes, pace := slices.Grow((*kept)[:0], l.Len()), Pace{Ctx: ctx}
	for i := 0; i < l.Len() && !pace.Ended(); i++ {
		if p := l.At(i); p.Len > 0 {
			writes = append(writes, write{p.To, p.To + p.Len, i})
		}
	}
	*kept = writes
	slices.SortFunc(writes, func(a, b write) int {
		if pace.Ended() {
			return 0 // which ends the sort soon
		}
		return cmp.Compare(a.start, b.start)
	})
	if err := ctx.Err(); err != nil {
		return err
	}
	for i := 1; i < len(writes); i++ {
		if a, b := writes[i-1], writes[i]; b.start < a.end {
			return fmt.Errorf("entries %d and %d write the same memory", min(a.entry, b.entry), max(a.entry, b.entry))
		}
	}
	if !ends.overlap() {
		return nil
	}
	for i := 0; i < l.Len() && !pace.Ended(); i++ {
		p := l.At(i)
		start := p.From + int(int64(ends.Src-ends.Dst))
		next := sort.Search(len(writes), func(j int) bool { return writes[j].end > start })
		if p.Len > 0 && next < len(writes) && writes[next].start < start+p.Len {
			return fmt.Errorf("entry %d reads memory that entry %d writes", i, writes[next].entry)
		}
	}
	return ctx.Err()
}

// Pace lets a loop of tiny steps end with a context, at little cost.
type Pace struct {
	Ctx   context.Context
	steps uint
	ended bool
}

// Ended is for each step. It asks the context only now and then.
func (p *Pace) Ended() bool {
	if p.steps++; p.steps%4096 == 0 {
		p.ended = p.Ctx.Err() != nil
	}
	return p.ended
}
