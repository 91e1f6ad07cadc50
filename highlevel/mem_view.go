package highlevel

import (
	"reflect"
	"unsafe"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/interval"
	"github.com/cubind/cubind/highlevel/internal/layout"
	"github.com/cubind/cubind/internal/plaindata"
)

// View is a range of elements in memory that a GPU can use. It owns nothing and
// is cheap to copy. A view that could not be made, such as a slice out of range,
// carries the error, and every use of it returns that.
type View[T any] struct{ r region }

// Memory is a [View] or a [Buffer] of any element type, or a [Use] of one.
type Memory interface{ region() region }

// Viewer is a [View] or a [Buffer] of T.
type Viewer[T any] interface {
	Memory
	view() View[T]
}

// region is a view without its type.
type region struct {
	a         *allocation
	ptr       cudadrv.DevicePtr
	size      int
	unordered bool
}

func (v View[T]) region() region { return v.r }
func (v View[T]) view() View[T]  { return v }

// regionOf gives the zero region for nil, and for a nil pointer to a view or to a type that
// embeds one. Only this package implements the method, so nothing else can panic in it.
func regionOf(m Memory) region {
	if m == nil {
		return region{}
	}
	defer func() { _ = recover() }()
	// A call through an interface would move each view that is passed as one to the heap. The method keeps
	// nothing but a copy of the region, so the compiler is told only that: what m's value points to escapes.
	if never {
		escaped = *(*[2]*unsafe.Pointer)(unsafe.Pointer(&m))[1]
	}
	return (*hideFromEscapeAnalysis(&m)).region()
}

var (
	never   bool
	escaped unsafe.Pointer //nolint:unused // only the compiler looks at it
)

// hideFromEscapeAnalysis returns p. The stack must not move while that is an integer.
//
//go:nosplit
//go:nocheckptr
//go:norace
func hideFromEscapeAnalysis(p *Memory) *Memory {
	address := uintptr(unsafe.Pointer(p))
	return *(**Memory)(unsafe.Pointer(&address))
}

func badRegion(err error) region { return region{a: &allocation{traits: &traits{invalid: err}}} }

var nullMemory = badRegion(invalid("the view is Null, which only a kernel's argument can be")).a

// Null returns the view that a kernel gets as a null pointer. Any other use of it is an error.
func Null[T any]() View[T] { return View[T]{region{a: nullMemory}} }

var errNoMemory = invalid("the buffer is nil, or the view is the zero value")

// check fails for a region that never was valid.
func (r region) check() error {
	switch {
	case r.a == nil:
		return errNoMemory
	case r.a.gpu == nil:
		return r.a.invalid
	}
	return nil
}

// checkEnd fails for a region that a growable buffer has shrunk away from.
func (r region) checkEnd() error {
	if r.a.end == nil {
		return nil
	}
	if end, reach := r.a.end.Load(), r.addresses().End; reach > end {
		return invalid("the view reaches %d bytes past the end of a buffer that has shrunk", reach-end)
	}
	return nil
}

func (r region) addresses() interval.Range { return extent{r.ptr, r.size}.addresses() }

// whileHeld runs fn while r's memory cannot go.
func (r region) whileHeld(fn func() error) error {
	if err := r.check(); err != nil {
		return err
	}
	return r.a.WhileHeld(func() error {
		if err := r.checkEnd(); err != nil {
			return err
		}
		return fn()
	})
}

// checkOpen fails for a region that cannot be used now.
func (r region) checkOpen() error { return r.whileHeld(func() error { return nil }) }

func (r region) wrap(op string, err error) error {
	if r.a == nil {
		return wrap(op, nil, 0, err)
	}
	return wrap(op, r.a.gpu, r.size, err)
}

func (r region) sub(offset, size int) region {
	return region{r.a, r.ptr + cudadrv.DevicePtr(offset), size, r.unordered}
}

func (r region) hostBytes() []byte { return cubind.HostPtr(r.ptr + r.a.hostOffset).Slice(r.size) }

func sizeOf[T any]() int { return int(unsafe.Sizeof(*new(T))) }

// bytesOf returns the memory of s, whose elements hold no pointers.
func bytesOf[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*sizeOf[T]())
}

// bytesFor checks an element type, and returns the size of n elements.
func bytesFor[T any](n int) (int, error) {
	t := reflect.TypeFor[T]()
	if kind := t.Kind(); reflect.Bool <= kind && kind <= reflect.Complex128 && 0 <= n && n <= layout.Max/sizeOf[complex128]() {
		return n * sizeOf[T](), nil // a pool allocation is quick enough for the general case to show
	}
	if !plaindata.Is(t) {
		return 0, invalid("the element type %v holds Go pointers", t)
	}
	if t.Size() == 0 {
		return 0, invalid("the element type %v has no size", t)
	}
	size, err := layout.Bytes(n, sizeOf[T]())
	return size, asInvalid(err)
}

// checkElements fails unless size bytes at ptr are whole, aligned elements.
func checkElements[T any](ptr cudadrv.DevicePtr, size int) error {
	if _, err := bytesFor[T](0); err != nil {
		return err
	}
	t := reflect.TypeFor[T]()
	if size%sizeOf[T]() != 0 || uint64(ptr)%uint64(t.Align()) != 0 {
		return invalid("%d bytes at %#x are not whole elements of %v (%d bytes, aligned to %d)", size, uint64(ptr), t, t.Size(), t.Align())
	}
	return nil
}

// Len returns the number of elements.
func (v View[T]) Len() int { return v.r.size / max(sizeOf[T](), 1) }

// Size returns the number of bytes.
func (v View[T]) Size() int { return v.r.size }

// Ptr returns the GPU address of the first element. Work that gets it by other means than a
// launch argument must declare the view: see [Use]. For new memory, Ptr waits until that has been zeroed.
func (v View[T]) Ptr() cudadrv.DevicePtr {
	v.r.a.awaitZeroed()
	return v.r.ptr
}

// Device returns the GPU that the memory was made, registered or imported for, or nil for a
// view that carries an error. All streams and views of one GPU give the same pointer. It can be
// used while anything else keeps that GPU open, and its Close does nothing.
func (v View[T]) Device() *Device {
	if v.r.check() != nil {
		return nil
	}
	return &v.r.a.gpu.shared
}

// Err returns why the view cannot be used, or nil.
func (v View[T]) Err() error { return v.r.wrap("view", v.r.checkOpen()) }

// Slice returns the elements from lo up to, but not including, hi.
func (v View[T]) Slice(lo, hi int) View[T] {
	if v.r.check() != nil {
		return v
	}
	if lo < 0 || hi < lo || hi > v.Len() {
		return View[T]{badRegion(invalid("the slice [%d:%d] is out of range for %d elements", lo, hi, v.Len()))}
	}
	return View[T]{v.r.sub(lo*sizeOf[T](), (hi-lo)*sizeOf[T]())}
}

// Unordered returns the same bytes as a view whose uses do not wait for each other. For all other
// work they count as writes. Slices and boxes of the result are unordered too.
//
// It is for counters and flags that kernels on several streams share, and for work
// that is given a whole array and touches only a part of it that no other work does.
func (v View[T]) Unordered() View[T] {
	v.r.unordered = true
	return v
}

// Host returns pinned, registered or managed memory as a slice, and nil for any
// other, or after Close. Wait for the GPU's work before you touch it, and drop
// the slice before Close. For managed memory, see also [AllocManaged].
func (v View[T]) Host() []T {
	if v.r.check() != nil || !v.r.a.onHost && !v.r.a.module.isManaged(v.r.ptr) || v.r.a.Closed() {
		return nil
	}
	v.r.a.awaitZeroed()
	return cubind.Ptr[T](v.r.ptr + v.r.a.hostOffset).Slice(v.Len())
}

// Cast returns the same bytes as elements of T. They must be whole and aligned.
func Cast[T any](memory Memory) View[T] {
	r := regionOf(memory)
	if err := checkElements[T](r.ptr, r.size); err != nil && r.check() == nil {
		r = badRegion(err)
	}
	return View[T]{r}
}
