// Package errs holds the kinds of error that highlevel exports and that its
// internal packages return too. Package highlevel documents what each one means.
package errs

import (
	"errors"
	"fmt"

	"github.com/cubind/cubind/cudadrv"
)

// The kinds of error.
var (
	ErrClosed     = errors.New("already closed")
	ErrInvalid    = errors.New("invalid argument")
	ErrBadKey     = errors.New("bad key")
	ErrRevoked    = errors.New("the key is revoked")
	ErrNoExporter = errors.New("the exporter is not available")
)

// ErrLimit is a request beyond a fixed limit. To users it is an ErrInvalid.
var ErrLimit = fmt.Errorf("%w: at a limit", ErrInvalid)

// Because adds detail to a kind of error. The result matches the kind, and any %w in the format.
func Because(kind error, format string, args ...any) error {
	return fmt.Errorf("%w: %w", kind, fmt.Errorf(format, args...))
}

// Join is errors.Join for two errors, except that it leaves a single error as it is.
func Join(first, second error) error {
	switch {
	case second == nil:
		return first
	case first == nil:
		return second
	}
	return errors.Join(first, second)
}

// ErrCapturing is a query of a stream that is being captured, or a wait for it.
var ErrCapturing = Because(cudadrv.ErrStreamCaptureUnsupported, "the stream is being captured into a graph, which a wait would spoil")

// ErrSpoilt is data that depends on work which has failed.
var ErrSpoilt = errors.New("spoilt by work that failed")
