//go:build linux && (amd64 || arm64)

package sim

import (
	"cmp"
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

	cooperative bool
	cluster     [3]int // zero if the launch gives none
}

// launchOf reads a kernel and the seven numbers of its shape, as the older calls take them.
func (c *call) launchOf() *launch {
	return &launch{d: c.driver, function: c.function(0), shape: Shape{
		Grid: [3]int{int(c.uint(1)), int(c.uint(2)), int(c.uint(3))}, Block: [3]int{int(c.uint(4)), int(c.uint(5)), int(c.uint(6))}, SharedBytes: int(c.uint(7)),
	}}
}

func (c *call) launchKernel() { c.launch(c.launchOf(), c.stream(8), c.a[9], c.a[10]) }

func (c *call) launchCooperativeKernel() {
	l := c.launchOf()
	l.cooperative = true
	c.launch(l, c.stream(8), c.a[9], 0)
}

func (c *call) launchKernelEx() {
	config := get[cu.LaunchConfig](c.a[0])
	l := &launch{d: c.driver, function: c.function(1), shape: Shape{
		Grid:  [3]int{int(config.GridDimX), int(config.GridDimY), int(config.GridDimZ)},
		Block: [3]int{int(config.BlockDimX), int(config.BlockDimY), int(config.BlockDimZ)}, SharedBytes: int(config.SharedMemBytes),
	}}
	for _, attribute := range config.Attrs.Slice(int(config.NumAttrs)) {
		switch attribute.ID {
		case cu.LaunchAttributeCooperative:
			l.cooperative = *attribute.Value.Cooperative() != 0
		case cu.LaunchAttributeClusterDimension:
			size := attribute.Value.ClusterDim()
			l.cluster = [3]int{int(size.X), int(size.Y), int(size.Z)}
		case cu.LaunchAttributeIgnore, cu.LaunchAttributePriority, cu.LaunchAttributeProgrammaticStreamSerialization:
			// These only allow another schedule.
		default:
			c.explain(cu.ErrNotSupported, fmt.Sprintf("cudatest does not simulate %v", attribute.ID))
		}
	}
	c.a[0] = uint64(config.HStream)
	c.launch(l, c.stream(0), c.a[2], c.a[3])
}

func (l *launch) checkCluster() {
	const portable, largest = 8, 16
	f, cluster := l.function, cmp.Or(l.cluster, l.function.RequiredCluster)
	if cluster == [3]int{} && !f.NeedsCluster {
		return
	}
	need(f.module.ctx.dev.Major >= 9, cu.ErrNotSupported)
	need(f.RequiredCluster == [3]int{} || cluster == f.RequiredCluster, cu.ErrInvalidClusterSize)
	for i, n := range cluster {
		need(n > 0 && n <= largest && l.shape.Grid[i]%n == 0, cu.ErrInvalidClusterSize)
	}
	blocks := cluster[0] * cluster[1] * cluster[2]
	need(blocks <= portable || blocks <= largest && f.largeClusters, cu.ErrInvalidClusterSize)
}

// resident returns how many of the launch's blocks a GPU can hold at once.
func (l *launch) resident() int {
	return multiprocessors * l.function.occupancy(l.shape.Block[0]*l.shape.Block[1]*l.shape.Block[2], l.shape.SharedBytes)
}

// launch checks a launch and queues it. Its arguments are in an array of pointers, or in extra's buffer.
func (c *call) launch(l *launch, s *stream, pointers, extra uint64) {
	f, grid, block := l.function, l.shape.Grid, l.shape.Block
	need(f.module.ctx == s.ctx, cu.ErrInvalidHandle)
	need(len(c.devices) == 1 || c.top().dev == s.ctx.dev, cu.ErrInvalidHandle)
	l.shape.Device = s.ctx.dev.ordinal
	for i := range 3 {
		valid(grid[i] > 0 && grid[i] <= maxGrid[i] && block[i] > 0 && block[i] <= maxBlock[i])
	}
	valid(block[0]*block[1]*block[2] <= f.threadLimit() && l.shape.SharedBytes <= f.maxDynamic)
	valid(f.RequiredThreads == [3]int{} || f.RequiredThreads == block)
	l.checkCluster()
	need(!l.cooperative || grid[0]*grid[1]*grid[2] <= l.resident(), cu.ErrCooperativeLaunchTooLarge)
	l.arguments = arguments(f, pointers, extra)

	c.loadLazily(f)
	if c.kernels[f.name] == nil && f.Lacking != "" {
		text := fmt.Sprintf("kernel %s cannot run, because %s; %s", f.name, f.Lacking, standInAdvice)
		c.fault("%s: %s", interp.Lacking, text)
		c.explain(cu.ErrNotSupported, text)
	}
	c.submit(s, cu.GraphNodeTypeKernel, f.name, func(c *call, s *stream) { new(*l).queue(c, s) })
}

func (l *launch) queue(c *call, s *stream) {
	f, run := l.function, l.interpret
	if standIn := c.kernels[f.name]; standIn != nil {
		prepared := newStandInRun(l)
		run = func() { prepared.run(standIn) }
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
