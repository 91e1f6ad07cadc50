package highlevel

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cubind/cubind/highlevel/internal/driver"
	"github.com/cubind/cubind/highlevel/internal/errs"
)

// Match these with errors.Is. A missing capability matches [errors.ErrUnsupported],
// and a driver's status matches its cudadrv constant.
var (
	// ErrClosed is the use of something after its Close.
	ErrClosed = errs.ErrClosed
	// ErrInvalid is an argument that cannot be right.
	ErrInvalid = errs.ErrInvalid
	// ErrNoDevice is a GPU that does not exist, or that this process cannot see.
	ErrNoDevice = errors.New("no such GPU")
	// ErrUnreachable is memory that a GPU cannot access, or has not been granted, or a write through a read-only key.
	ErrUnreachable = errors.New("memory is out of reach")
	// ErrNoPair is a machine on which no two GPUs can share a pool.
	ErrNoPair = errors.New("no pair of GPUs can share a pool")
	// ErrOverlap is a host range of which only a part is registered.
	ErrOverlap = errors.New("the range partly overlaps pinned memory")
	// ErrNotShareable is memory or an event that cannot be exported.
	ErrNotShareable = errors.New("cannot be shared between processes")
	// ErrBadKey is a key that is damaged, of another version or from another host.
	ErrBadKey = errs.ErrBadKey
	// ErrRevoked is a key that its exporter no longer honours.
	ErrRevoked = errs.ErrRevoked
	// ErrNoExporter is a key whose exporter has ended, or does not answer as it should.
	ErrNoExporter = errs.ErrNoExporter
	// ErrAbandoned is a record of a shared event whose work was not done. The process that made it has
	// ended or lost its GPU, or work before it has failed. If the exporter has ended, the error matches ErrNoExporter too.
	ErrAbandoned = errors.New("the event's record was abandoned")
	// ErrSpoilt is work, or bytes, that depend on work which has failed: a host function, an aborted collective,
	// or a wait that ended in ErrAbandoned. The error matches that first cause too. See [View.Trust].
	ErrSpoilt = errs.ErrSpoilt
)

// Error is the type of this package's errors.
type Error struct {
	Op     string
	Device int    // the GPU's ordinal, or -1
	Bytes  int    // the size involved, or 0
	Log    string // the JIT compiler's messages, if any
	// Fatal is true if the GPU's context is now unusable, which only a restart of
	// the process cures.
	Fatal bool
	Err   error
}

// Error gives the operation, the device, the size, the cause and any log.
func (e *Error) Error() string {
	text := e.Op
	if e.Bytes != 0 {
		text += fmt.Sprintf(" (%d bytes)", e.Bytes)
	}
	if e.Device >= 0 {
		text += fmt.Sprintf(" on GPU %d", e.Device)
	}
	text += ": " + e.Err.Error()
	if e.Fatal {
		text += " (the context is now unusable)"
	}
	return strings.TrimSpace(text + "\n" + e.Log)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// wrap turns a cause into an *Error, and nil into nil. The GPU may be nil.
func wrap(op string, g *gpu, bytes int, err error) error {
	if err == nil {
		return nil
	}
	return newError(op, g, bytes, err)
}

func newError(op string, g *gpu, bytes int, err error) *Error {
	e := &Error{Op: op, Device: -1, Bytes: bytes, Err: err}
	if g != nil {
		e.Device = g.Ordinal
	}
	if e.Fatal = driver.Fatal(err); e.Fatal && g != nil {
		g.noteCrash() // a launch, a wait or a Close that learns of a crash comes by here
	}
	return e
}

// because adds detail to one of the errors above.
func because(kind error, format string, args ...any) error {
	return errs.Because(kind, format, args...)
}

func invalid(format string, args ...any) error { return because(ErrInvalid, format, args...) }

// asInvalid marks an error of the arithmetic, and passes nil through.
func asInvalid(err error) error {
	if err == nil {
		return nil
	}
	return invalid("%w", err)
}

// require fails unless the GPU has a capability.
func (g *gpu) require(has bool, what string) error {
	if has {
		return nil
	}
	return because(errors.ErrUnsupported, "GPU %d (%s) lacks %s", g.Ordinal, g.Name, what)
}

// joined is errors.Join that leaves a single error as it is.
func joined(first, second error) error { return errs.Join(first, second) }

// spoilt says that some work or bytes are spoilt by a failure, and passes nil through.
func spoilt(what string, failure error) error {
	if failure == nil {
		return nil
	}
	return fmt.Errorf("%s %w: %w", what, ErrSpoilt, failure)
}
