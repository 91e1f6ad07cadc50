//go:build linux && (amd64 || arm64)

package sim

import (
	"fmt"

	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest/internal/interp"
	"github.com/cubind/cubind/internal/ccall"
)

// launch is a queued kernel.
type launch struct {
	d         *driver
	op        *op
	function  *function
	shape     Shape
	arguments []byte
}

func (c *call) launchKernel() {
	f, s := c.function(0), c.stream(8)
	need(f.module.ctx == s.ctx, cu.ErrInvalidHandle)
	need(len(c.devices) == 1 || c.top().dev == s.ctx.dev, cu.ErrInvalidHandle)
	l := &launch{d: c.driver, function: f, shape: Shape{SharedBytes: int(c.uint(7)), Device: s.ctx.dev.ordinal}}
	for i := range 3 {
		grid, block := int(c.uint(1+i)), int(c.uint(4+i))
		valid(grid > 0 && grid <= maxGrid[i] && block > 0 && block <= maxBlock[i])
		l.shape.Grid[i], l.shape.Block[i] = grid, block
	}
	valid(l.shape.Block[0]*l.shape.Block[1]*l.shape.Block[2] <= f.threadLimit() && l.shape.SharedBytes <= f.maxDynamic)
	valid(f.RequiredThreads == [3]int{} || f.RequiredThreads == l.shape.Block)
	l.arguments = arguments(f, c.a[9], c.a[10])

	c.loadLazily(f)
	run := l.interpret
	if standIn := c.kernels[f.name]; standIn != nil {
		prepared := newStandInRun(l)
		run = func() { prepared.run(standIn) }
	} else if f.Lacking != "" {
		text := fmt.Sprintf("kernel %s cannot run, because %s; %s", f.name, f.Lacking, standInAdvice)
		c.fault("%s: %s", interp.Lacking, text)
		c.explain(cu.ErrNotSupported, text)
	}
	l.op = c.enqueueEntry(s, "kernel "+f.name, func(o *op) {
		if f.module.unloaded {
			l.d.fault("use after free: %v was still queued when its module was unloaded", o)
			return
		}
		run()
	})
	l.op.names = l.pointsInto
}

const standInAdvice = "register a stand-in for it with Simulator.Kernel"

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
