// Package scatter copies many pieces of memory at once.
//
//	list.go      a list of pieces or pages, and its checks
//	overlap.go   finds pieces that would spoil each other
//	mover.go     the choice among a kernel, the driver's batch call and plain copies
//	scatter.cu   the kernel
//
// The package knows a GPU only as a [driver.Context].
package scatter

import (
	"context"
	"fmt"
)

// Piece is a run of elements, or of bytes once it comes out of a [List].
type Piece struct{ To, From, Len int }

// List is what a caller has asked for. It only reads the caller's slices.
type List struct {
	// Pieces are used unless Paged is set.
	Pieces []Piece

	Paged    bool
	PageLen  int
	To, From []int

	Element int // the size of one, in bytes
}

// Ends is where a copy's destination and source lie, in bytes.
type Ends struct {
	Dst, Src         uint64
	DstSize, SrcSize int
}

// Len returns the number of entries.
func (l *List) Len() int {
	if l.Paged {
		return len(l.To)
	}
	return len(l.Pieces)
}

// At returns an entry in bytes. The list has passed [List.Check].
func (l *List) At(i int) Piece {
	if l.Paged {
		size := l.PageLen * l.Element
		return Piece{l.To[i] * size, l.From[i] * size, size}
	}
	p := l.Pieces[i]
	return Piece{p.To * l.Element, p.From * l.Element, p.Len * l.Element}
}

// Check fails, and names the entry, unless all lie inside both ends and none writes what another reads or writes.
// A long list takes a while, so it also fails if ctx ends.
func (l *List) Check(ctx context.Context, ends Ends) error {
	dstLen, srcLen := ends.DstSize/l.Element, ends.SrcSize/l.Element
	if l.Paged {
		return l.checkPages(ctx, ends, dstLen, srcLen)
	}
	for i, p := range l.Pieces {
		switch {
		case p.Len < 0:
			return fmt.Errorf("entry %d has the length %d", i, p.Len)
		case p.To < 0 || p.To > dstLen-p.Len:
			return fmt.Errorf("entry %d writes %d elements at %d, and the destination has %d", i, p.Len, p.To, dstLen)
		case p.From < 0 || p.From > srcLen-p.Len:
			return fmt.Errorf("entry %d reads %d elements at %d, and the source has %d", i, p.Len, p.From, srcLen)
		}
	}
	return l.findOverlap(ctx, ends)
}

func (l *List) checkPages(ctx context.Context, ends Ends, dstLen, srcLen int) error {
	switch {
	case len(l.To) != len(l.From):
		return fmt.Errorf("entry %d has no partner: there are %d pages to write and %d to read", min(len(l.To), len(l.From)), len(l.To), len(l.From))
	case len(l.To) == 0:
		return nil
	case l.PageLen <= 0:
		return fmt.Errorf("a page has %d elements", l.PageLen)
	}
	dstPages, srcPages := dstLen/l.PageLen, srcLen/l.PageLen
	for i, to := range l.To {
		if uint(to) >= uint(dstPages) {
			return fmt.Errorf("entry %d writes page %d, and the destination has %d whole pages of %d elements", i, to, dstPages, l.PageLen)
		}
		if from := l.From[i]; uint(from) >= uint(srcPages) {
			return fmt.Errorf("entry %d reads page %d, and the source has %d whole pages of %d elements", i, from, srcPages, l.PageLen)
		}
	}
	if l.pagesAreApart(ends, dstPages) {
		return nil
	}
	return l.findOverlap(ctx, ends)
}
