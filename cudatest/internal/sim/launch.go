//go:build linux && (amd64 || arm64)

package sim

import (
	"encoding/binary"
	"math/bits"
	"runtime/debug"
	"syscall"

	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/internal/ccall"
)

// launch is a queued kernel.
type launch struct {
	d         *driver
	op        *op
	function  *function
	shape     Shape
	arguments []byte
	// targets holds what each parameter pointed into when the kernel was queued. By
	// the time it runs, the address may belong to something else.
	targets []*region
	undo    []func()
}

// crash unwinds a stand-in whose fault has been recorded.
type crash struct{}

func (c *call) launchKernel() {
	f, s := c.function(0), c.stream(8)
	need(f.module.ctx == s.ctx, cu.ErrInvalidHandle)
	l := &launch{d: c.driver, function: f, shape: Shape{SharedBytes: int(c.uint(7)), Device: s.ctx.dev.ordinal}}
	for i := range 3 {
		grid, block := int(c.uint(1+i)), int(c.uint(4+i))
		valid(grid > 0 && grid <= maxGrid[i] && block > 0 && block <= maxBlock[i])
		l.shape.Grid[i], l.shape.Block[i] = grid, block
	}
	valid(l.shape.Block[0]*l.shape.Block[1]*l.shape.Block[2] <= f.threadLimit() && l.shape.SharedBytes <= f.maxDynamic)
	l.arguments = arguments(f, c.a[9], c.a[10])
	l.targets = make([]*region, len(f.Params))
	for i, p := range f.Params {
		if p.Size >= 8 {
			l.targets[i] = c.find(l.pointer(i))
		}
	}
	standIn := c.kernels[f.name]
	if standIn == nil {
		c.fault("kernel %s has no stand-in: give it one with Simulator.Kernel", f.name)
		refuse(cu.ErrNotSupported)
	}
	l.op = c.enqueue(s, "kernel "+f.name, func(*op) { l.run(standIn) })
}

// arguments copies a launch's values, from an array of pointers or from a buffer.
func arguments(f *function, pointers, extra uint64) []byte {
	valid(pointers == 0 || extra == 0)
	if len(f.Params) == 0 {
		return nil
	}
	last := f.Params[len(f.Params)-1]
	values := make([]byte, last.Offset+last.Size)
	if pointers != 0 {
		for i, p := range f.Params {
			address := get[uint64](pointers + 8*uint64(i))
			valid(address != 0)
			copy(values[p.Offset:], ccall.Slice[byte](address, uint64(p.Size)))
		}
		return values
	}
	var buffer, size uint64
	for ; get[uint64](extra) != cu.LaunchParamEndAsInt; extra += 16 {
		switch value := get[uint64](extra + 8); get[uint64](extra) {
		case cu.LaunchParamBufferPointerAsInt:
			buffer = value
		case cu.LaunchParamBufferSizeAsInt:
			size = get[uint64](value)
		default:
			refuse(cu.ErrInvalidValue)
		}
	}
	valid(buffer != 0 && size > 0)
	need(size <= uint64(len(values)), cu.ErrLaunchOutOfResources)
	fill(values, []byte{poison})
	copy(values, ccall.Slice[byte](buffer, size))
	return values
}

func (l *launch) pointer(param int) uint64 {
	return binary.LittleEndian.Uint64(l.arguments[l.function.Params[param].Offset:])
}

// run gives the stand-in a goroutine of its own, so that neither a panic nor
// runtime.Goexit can unwind the scheduler.
func (l *launch) run(standIn func(Launch)) {
	d := l.d
	if l.function.module.unloaded {
		d.fault("use after free: %v was still queued when its module was unloaded", l.op)
		return
	}
	var cause any
	var stack []byte
	d.unlocked(func() {
		done := make(chan struct{})
		go func() {
			defer close(done)
			defer func() {
				if cause = recover(); cause != nil {
					stack = debug.Stack()
				}
			}()
			standIn(l)
		}()
		<-done
	})
	if cause != nil && cause != (crash{}) {
		d.fault("%v panicked: %v\n%s", l.op, cause, stack)
		d.sticky = cu.ErrLaunchFailed
	}
	for _, undo := range l.undo {
		undo()
	}
}

func (l *launch) crash(code cu.Result) {
	if l.d.sticky == cu.Success {
		l.d.sticky = code
	}
	panic(crash{})
}

func (l *launch) Shape() Shape { return l.shape }

func (l *launch) Param(i, size int) []byte {
	params := l.function.Params
	if i < 0 || i >= len(params) || params[i].Size != size {
		l.d.mu.Lock()
		defer l.d.mu.Unlock()
		l.d.fault("%v has no parameter %d of %d bytes: its offsets and sizes are %v", l.op, i, size, params)
		l.crash(cu.ErrLaunchFailed)
	}
	return l.arguments[params[i].Offset:][:size]
}

func (l *launch) Memory(param, n, size, align int, write bool) uint64 {
	// A struct that is passed by value can start with the pointer.
	width := 8
	if params := l.function.Params; param >= 0 && param < len(params) {
		width = max(width, params[param].Size)
	}
	l.Param(param, width)
	if n == 0 || size == 0 {
		return 0
	}
	overflow, length := bits.Mul64(uint64(n), uint64(size))
	if overflow != 0 {
		length = 1<<64 - 1
	}
	pieces, address := l.acquire(param, length, uint64(align), write)
	for _, p := range pieces {
		p.bytes()
	}
	return address
}

// acquire checks an access, and keeps its memory until the kernel ends.
func (l *launch) acquire(param int, length, align uint64, write bool) ([]piece, uint64) {
	d, o, address := l.d, l.op, l.pointer(param)
	d.mu.Lock()
	defer d.mu.Unlock()
	if l.targets[param] == nil {
		if !d.buried(o, address, write) {
			d.fault("illegal address: %v %s %#x, which is not memory that a GPU can reach", o, verb(write), address)
		}
		l.crash(cu.ErrIllegalAddress)
	}
	if address%align != 0 {
		d.fault("misaligned address: %v %s %#x, which is no multiple of %d", o, verb(write), address, align)
		l.crash(cu.ErrMisalignedAddress)
	}
	pieces, missing := d.span(l.targets[param], address, length, o.horizon)
	for _, p := range pieces {
		if !d.touch(o, p, write) || !d.permitted(o, o.stream.ctx, p, write, o.horizon) {
			l.crash(cu.ErrIllegalAddress)
		}
		p.block.hold()
		l.undo = append(l.undo, p.block.release)
	}
	if last := pieces[len(pieces)-1]; missing > 0 {
		if last.kind != mappedMemory || !d.buried(o, last.base+last.size, write) {
			d.fault("illegal address: %v %s %d bytes past the end of %s", o, verb(write), missing, last.describe())
		}
		l.crash(cu.ErrIllegalAddress)
	}
	if len(pieces) == 1 {
		return pieces, pieces[0].block.data + pieces[0].offset
	}
	return pieces, l.window(pieces)
}

// window maps adjacent stripes side by side, so that one slice can cross them.
func (l *launch) window(pieces []piece) uint64 {
	first, last := pieces[0], pieces[len(pieces)-1]
	size := last.base + last.size - first.base
	base := mmap(0, size, syscall.PROT_NONE, anonymous, -1, 0)
	if base != 0 {
		l.undo = append(l.undo, func() { munmap(base, size) })
	}
	for _, p := range pieces {
		if base == 0 || !p.block.mapAt(base+p.base-first.base, p.size, readWrite) {
			l.d.fault("%v spans more mappings than this process can make", l.op)
			l.crash(cu.ErrLaunchFailed)
		}
	}
	return base + first.offset
}
