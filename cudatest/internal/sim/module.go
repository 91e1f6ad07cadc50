//go:build linux && (amd64 || arm64)

package sim

import (
	"fmt"
	"maps"
	"slices"

	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest/internal/interp"
	"github.com/cubind/cubind/cudatest/internal/ptx"
	"github.com/cubind/cubind/internal/ccall"
)

type module struct {
	handle    uint64
	ctx       *context
	target    int
	functions map[string]*function
	globals   []*region
	unloaded  bool
}

type function struct {
	*interp.Kernel
	handle     uint64
	name       string
	module     *module
	maxDynamic int
	carveout   int
	loaded     bool // its code is on the GPU
}

func (m *module) describe() string {
	return fmt.Sprintf("module %#x on GPU %d", m.handle, m.ctx.dev.ordinal)
}

func (*function) describe() string { return "" }

func (f *function) threadLimit() int {
	if f.MaxThreads > 0 {
		return min(f.MaxThreads, maxThreads)
	}
	return maxThreads
}

func (c *call) module(i int) *module     { return resolve[*module](c, c.a[i], cu.ErrInvalidHandle) }
func (c *call) function(i int) *function { return resolve[*function](c, c.a[i], cu.ErrInvalidHandle) }

func (c *call) moduleLoadData() {
	c.a[2] = 0
	c.moduleLoadDataEx()
}

func (c *call) moduleLoadDataEx() {
	valid(c.a[1] != 0)
	program, failure := c.compile(c.a[1])
	c.putLog(cu.JITInfoLogBuffer, cu.JITInfoLogBufferSizeBytes, "")
	c.putLog(cu.JITErrorLogBuffer, cu.JITErrorLogBufferSizeBytes, failure.log)
	if failure.code != cu.Success && c.uint(2) == 0 {
		c.explain(failure.code, failure.log) // since the caller gave no place for the log
	}
	need(failure.code == cu.Success, failure.code)
	m := &module{ctx: c.ctx, target: program.Target(), functions: map[string]*function{}}
	c.placeGlobals(m, program)
	for name, k := range program.Kernels {
		f := &function{Kernel: k, name: name, module: m, maxDynamic: defaultShared - k.Shared, carveout: -1}
		f.handle, m.functions[name] = c.adopt(f), f
	}
	m.handle = c.adopt(m)
	put(c.a[0], m.handle)
	c.stall(c.ctx)
	c.flushOutput()
}

// placeGlobals gives a module's variables their memory and their initial values.
func (c *call) placeGlobals(m *module, program *interp.Program) {
	var total uint64
	for _, v := range program.Globals {
		total += uint64(v.Size)
	}
	c.ctx.dev.needRoom(total)
	addresses := map[*ptx.Variable]uint64{}
	for _, v := range program.Globals {
		b := c.heap.allocate(uint64(max(v.Size, 1)))
		r := c.place(&region{kind: globalMemory, size: b.size, block: b, dev: c.ctx.dev, ctx: c.ctx, variable: v})
		m.globals, addresses[v] = append(m.globals, r), r.base
	}
	program.Link(addresses)
	for _, r := range m.globals {
		program.Initialize(r.variable, r.block.bytes(0, r.size))
		r.block.dirty = true
	}
}

// putLog fills the log that a pair of options asks for, and reports its length.
func (c *call) putLog(bufferOption, sizeOption cu.JITOption, log string) {
	n := uint64(c.uint(2))
	if n == 0 {
		return
	}
	valid(c.a[3] != 0 && c.a[4] != 0)
	buffer, size, values := uint64(0), new(uint64), ccall.Slice[uint64](c.a[4], n)
	for i, option := range ccall.Slice[cu.JITOption](c.a[3], n) {
		switch option {
		case bufferOption:
			buffer = values[i]
		case sizeOption:
			size = &values[i]
		}
	}
	*size = putText(buffer, uint64(uint32(*size)), log)
}

func (c *call) moduleUnload() {
	for _, r := range c.module(0).globals {
		c.synchronize(r.implicit)
	}
	m := c.module(0)
	c.unload(m)
	c.outwait(m.ctx)
	c.flushOutput()
}

func (d *driver) unload(m *module) {
	m.unloaded = true
	delete(d.objects, m.handle)
	for _, f := range m.functions {
		delete(d.objects, f.handle)
	}
	for _, r := range m.globals {
		d.free(r, "unloaded")
	}
}

func (c *call) moduleGetFunction() {
	f := c.module(1).functions[ccall.String(c.a[2])]
	need(f != nil, cu.ErrNotFound)
	c.loadLazily(f)
	put(c.a[0], f.handle)
}

func (c *call) moduleGetFunctionCount() { put(c.a[0], uint32(len(c.module(1).functions))) }

func (c *call) moduleEnumerateFunctions() {
	functions := c.module(2).functions
	valid(c.a[0] != 0)
	for i, name := range slices.Sorted(maps.Keys(functions))[:min(len(functions), int(c.uint(1)))] {
		put(c.a[0]+8*uint64(i), functions[name].handle)
	}
}

func (c *call) moduleGetGlobal() {
	globals, name := c.module(2).globals, ccall.String(c.a[3])
	i := slices.IndexFunc(globals, func(r *region) bool { return r.variable.Name == name })
	need(i >= 0, cu.ErrNotFound)
	put(c.a[0], globals[i].base)
	put(c.a[1], globals[i].size)
}

func (c *call) funcLoad() { c.loadLazily(c.function(0)) }

func (c *call) funcGetParamInfo() {
	f := c.function(0)
	valid(c.a[1] < uint64(len(f.Params)))
	put(c.a[2], uint64(f.Params[c.a[1]].Offset))
	put(c.a[3], uint64(f.Params[c.a[1]].Size))
}

func (c *call) funcGetAttribute() {
	f, attribute, value := c.function(2), cu.FunctionAttribute(c.uint(1)), 0
	valid(c.uint(1) < uint32(cu.FuncAttributeMax))
	switch dev := f.module.ctx.dev; attribute {
	case cu.FuncAttributeMaxThreadsPerBlock:
		value = f.threadLimit()
	case cu.FuncAttributeSharedSizeBytes:
		value = f.Shared
	case cu.FuncAttributeNumRegs:
		value = 32
	case cu.FuncAttributePTXVersion:
		value = f.module.target
	case cu.FuncAttributeBinaryVersion:
		value = dev.arch()
	case cu.FuncAttributeMaxDynamicSharedSizeBytes:
		value = f.maxDynamic
	case cu.FuncAttributePreferredSharedMemoryCarveout:
		value = f.carveout
	}
	put(c.a[0], int32(value))
}

func (c *call) funcSetAttribute() {
	switch f, value := c.function(0), c.int(2); cu.FunctionAttribute(c.uint(1)) {
	case cu.FuncAttributeMaxDynamicSharedSizeBytes:
		valid(value >= 0 && value+f.Shared <= f.module.ctx.dev.sharedLimit())
		f.maxDynamic = value
	case cu.FuncAttributePreferredSharedMemoryCarveout:
		valid(value >= -1 && value <= 100)
		f.carveout = value
	default:
		refuse(cu.ErrInvalidValue)
	}
}
