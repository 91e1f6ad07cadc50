package highlevel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"syscall"

	"github.com/cubind/cubind/highlevel/internal/layout"
	"github.com/cubind/cubind/highlevel/internal/staging"
	"github.com/cubind/cubind/highlevel/internal/sys"
	"github.com/cubind/cubind/highlevel/internal/transfer"
)

// LoadOptions adjusts [View.Load].
type LoadOptions struct {
	// Offset is where in the source the bytes start.
	Offset int64
	// Direct bypasses the page cache, at any offset and length. The source must be
	// an *os.File. If its file system refuses, the error matches errors.ErrUnsupported.
	Direct bool
	// Progress, if set, hears how many bytes have arrived. Its calls do not
	// overlap, and the numbers rise. It must not close the buffer.
	Progress func(done, total int64)
}

// Load fills v from a file, or any source that allows parallel reads. Several
// goroutines read straight into the GPU's pinned slots, so host memory does not
// grow with the size. Otherwise it is like [View.Upload]. If the source ends
// early, the error matches [io.ErrUnexpectedEOF].
//
// A source or a Progress that stalls holds up no other transfer, and does not keep Load from
// returning when ctx ends. That one call then finishes later, and no new one starts.
func (v View[T]) Load(ctx context.Context, src io.ReaderAt, options LoadOptions) error {
	return v.r.wrap("load", v.r.load(ctx, src, options))
}

func (r region) load(ctx context.Context, src io.ReaderAt, options LoadOptions) error {
	if src == nil || options.Offset < 0 || options.Offset > math.MaxInt64-int64(r.size)-staging.Align {
		return invalid("the source is nil, or the offset %d is negative or overflows", options.Offset)
	}
	read := readChunk
	if options.Direct {
		file, ok := src.(*os.File)
		if !ok || file == nil {
			return invalid("a direct load needs an *os.File, not %T", src)
		}
		direct, err := sys.ReopenDirect(file)
		if err != nil {
			return explainDirect(fmt.Errorf("%s: %w", file.Name(), err))
		}
		defer direct.Close()
		src, read = direct, readDirect
	}
	source := &transfer.Source{Read: func(buffer []byte, offset, size int) ([]byte, error) {
		at := options.Offset + int64(offset)
		chunk, err := read(ctx, src, buffer, at, size)
		if err != nil {
			return nil, fmt.Errorf("read %d bytes at offset %d: %w", size, at, err)
		}
		return chunk, nil
	}}
	source.InMemory = inMemory(src)
	if options.Progress != nil {
		source.Progress = func(done int) { options.Progress(int64(done), int64(r.size)) }
	}
	return r.transfer(ctx, ReadWrite, nil, func(engine *transfer.Engine) error { return engine.Load(ctx, r.target(), source) })
}

// inMemory reports whether a reader is known only to copy memory.
func inMemory(src io.ReaderAt) bool {
	switch src := src.(type) {
	case *bytes.Reader, *strings.Reader:
		return true
	case *io.SectionReader:
		if src != nil {
			outer, _, _ := src.Outer()
			return inMemory(outer)
		}
	}
	return false
}

func readChunk(ctx context.Context, src io.ReaderAt, slot []byte, at int64, size int) ([]byte, error) {
	_, err := readAll(ctx, io.NewSectionReader(src, at, int64(size)), slot[:size])
	return slot[:size], err
}

// readDirect reads the aligned blocks around a chunk.
func readDirect(_ context.Context, src io.ReaderAt, slot []byte, at int64, size int) ([]byte, error) {
	skip := int(at % staging.Align)
	n, err := src.ReadAt(slot[:layout.RoundUp(skip+size, staging.Align)], at-int64(skip))
	switch {
	case n >= skip+size:
		return slot[skip : skip+size], nil
	case errors.Is(err, io.EOF) || n%staging.Align != 0: // only the end of a file is unaligned
		return nil, io.ErrUnexpectedEOF
	}
	return nil, explainDirect(err)
}

func explainDirect(err error) error {
	if errors.Is(err, syscall.EINVAL) {
		return because(errors.ErrUnsupported, "the file system refuses O_DIRECT: %w", err)
	}
	return err
}
