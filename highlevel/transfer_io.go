package highlevel

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// IO is the bytes of a view as an [io.ReaderAt] and an [io.WriterAt].
type IO struct {
	ctx context.Context
	r   region
}

// IO returns v's bytes for random access. Each read and write is a
// [View.Download] or [View.Upload] under ctx.
func (v View[T]) IO(ctx context.Context) *IO { return &IO{ctx, v.r} }

// Size returns the number of bytes.
func (b *IO) Size() int64 {
	return int64(b.r.size)
}

// ReadAt downloads into p. At the end it returns what there is, and [io.EOF].
func (b *IO) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, b.r.wrap("download", invalid("the offset %d is negative", offset))
	}
	start := int(min(offset, b.Size()))
	part := b.r.sub(start, min(len(p), b.r.size-start))
	if err := part.move(b.ctx, p[:part.size], ReadOnly); err != nil {
		return 0, part.wrap("download", err)
	}
	if part.size < len(p) {
		return part.size, io.EOF
	}
	return part.size, nil
}

// WriteAt uploads p. If p does not fit, it writes nothing.
func (b *IO) WriteAt(p []byte, offset int64) (int, error) {
	if offset < 0 || offset > b.Size()-int64(len(p)) {
		return 0, b.r.wrap("upload", joined(b.r.check(), invalid("%d bytes at offset %d are out of range", len(p), offset)))
	}
	part := b.r.sub(int(offset), len(p))
	if err := part.move(b.ctx, p, ReadWrite); err != nil {
		return 0, part.wrap("upload", err)
	}
	return len(p), nil
}

// streamBytes is the Go memory that UploadFrom and DownloadTo use. They keep off
// the pinned slots, which a stalled peer would otherwise take from other transfers.
const streamBytes = 16 << 20

// UploadFrom fills v from r, and returns how many bytes arrived. If r ends early,
// the error matches [io.ErrUnexpectedEOF]. ctx cannot interrupt a Read. For a
// file, [View.Load] is faster.
func (v View[T]) UploadFrom(ctx context.Context, r io.Reader) (int64, error) {
	n, err := v.r.stream(ctx, r == nil, func(part region, buffer []byte) (int, error) {
		n, err := readAll(ctx, r, buffer)
		if err != nil {
			err = fmt.Errorf("read: %w", err)
		}
		if moveErr := part.sub(0, n).move(ctx, buffer[:n], ReadWrite); moveErr != nil {
			return 0, moveErr
		}
		return n, err
	})
	return n, v.r.wrap("upload from a reader", err)
}

// DownloadTo writes v's bytes to w, and returns how many w took. ctx cannot interrupt a Write.
func (v View[T]) DownloadTo(ctx context.Context, w io.Writer) (int64, error) {
	n, err := v.r.stream(ctx, w == nil, func(part region, buffer []byte) (int, error) {
		if err := part.move(ctx, buffer, ReadOnly); err != nil {
			return 0, err
		}
		n, err := w.Write(buffer)
		if err == nil && n < len(buffer) {
			err = io.ErrShortWrite
		}
		return n, err
	})
	return n, v.r.wrap("download to a writer", err)
}

func (r region) stream(ctx context.Context, isNil bool, step func(part region, buffer []byte) (int, error)) (done int64, err error) {
	if isNil {
		return 0, invalid("the reader or writer is nil")
	}
	if err := joined(ctx.Err(), r.whileHeld(func() error { return nil })); err != nil {
		return 0, err
	}
	buffer := make([]byte, min(r.size, streamBytes))
	for offset := 0; offset < r.size; offset += streamBytes {
		if err := ctx.Err(); err != nil {
			return done, err
		}
		size := min(streamBytes, r.size-offset)
		n, err := step(r.sub(offset, size), buffer[:size])
		done += int64(n)
		if err != nil {
			return done, err
		}
	}
	return done, nil
}

// maxEmptyReads is how often a reader may give neither bytes nor an error.
const maxEmptyReads = 100

// readAll is io.ReadFull that heeds ctx between reads, and always finds an early end unexpected.
func readAll(ctx context.Context, r io.Reader, buffer []byte) (done int, err error) {
	for empty := 0; done < len(buffer) && err == nil; {
		var n int
		if n, err = r.Read(buffer[done:]); n > 0 {
			done, empty = done+n, 0
		} else if empty++; empty > maxEmptyReads {
			err = io.ErrNoProgress
		}
		err = joined(err, ctx.Err())
	}
	switch {
	case done == len(buffer):
		return done, nil
	case errors.Is(err, io.EOF):
		return done, io.ErrUnexpectedEOF
	}
	return done, err
}
