package highlevel

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/cubind/cubind/cudadrv"
)

// Kernel is a function that runs on the GPU.
type Kernel struct {
	module *Module
	name   string
	handle cudadrv.Function
	params []param
	words  int // of scratch, for all parameters

	maxThreads   int
	staticShared int
	// allowedShared is the dynamic shared memory that the driver has been asked
	// to allow. It only rises, so a small launch cannot spoil a large one.
	allowedShared atomic.Int64
	mu            sync.Mutex
}

// Dim3 is the extent of a grid or a block. A Y or Z of 0 counts as 1.
type Dim3 struct{ X, Y, Z int }

// LaunchConfig is the shape of a launch. With a Grid.X of 0 nothing runs.
type LaunchConfig struct {
	Grid        Dim3 // in blocks
	Block       Dim3 // in threads
	SharedBytes int  // of dynamic shared memory, up to the GPU's limit
}

// Cover returns a launch of at least n threads, in blocks of the given size.
func Cover(n, block int) LaunchConfig {
	config := LaunchConfig{Grid: Dim3{X: n}, Block: Dim3{X: block}}
	if n > 0 && block > 0 { // otherwise Launch says what is wrong
		config.Grid.X = (n-1)/block + 1
	}
	return config
}

func newKernel(m *Module, name string) (*Kernel, error) {
	handle, err := cudadrv.ModuleGetFunction(m.handle, name)
	if err != nil {
		return nil, err
	}
	var sizes []int
	for {
		_, size, err := cudadrv.FuncGetParamInfo(handle, uint64(len(sizes)))
		if errors.Is(err, cudadrv.ErrInvalidValue) { // past the last
			break
		} else if err != nil {
			return nil, err
		}
		sizes = append(sizes, int(size))
	}
	threads, err1 := cudadrv.FuncGetAttribute(cudadrv.FuncAttributeMaxThreadsPerBlock, handle)
	static, err2 := cudadrv.FuncGetAttribute(cudadrv.FuncAttributeSharedSizeBytes, handle)
	allowed, err3 := cudadrv.FuncGetAttribute(cudadrv.FuncAttributeMaxDynamicSharedSizeBytes, handle)
	k := &Kernel{module: m, name: name, handle: handle, params: make([]param, len(sizes)), maxThreads: int(threads), staticShared: int(static)}
	k.allowedShared.Store(int64(allowed))
	for i, size := range sizes {
		k.params[i].size, k.params[i].word = size, k.words
		k.words += size/8 + 1
	}
	return k, errors.Join(err1, err2, err3)
}

// Handle returns the driver's function. Work that launches it should declare [Module.Use].
func (k *Kernel) Handle() cudadrv.Function {
	if k == nil || k.module == nil {
		return 0
	}
	k.module.exposed.Store(true)
	return k.handle
}

// Launch queues the kernel, and allocates nothing. Each argument is one of these:
//
//   - For a pointer: a [Buffer], a [View], a type that embeds one, or the result of [Reads] or [Writes].
//   - A value that holds no Go pointers and has the parameter's size: C's int is int32.
//   - A struct whose fields are of those two sorts. It is laid out as C would, with a
//     pointer in the place of each buffer or view.
//
// The number and sizes of the arguments are checked, but CUDA does not know their types,
// or how far the kernel reads. Unless it is given by Reads, memory counts as written.
func (k *Kernel) Launch(stream *Stream, config LaunchConfig, args ...any) error {
	return k.LaunchUsing(stream, config, nil, args...)
}

// LaunchUsing is [Kernel.Launch] for a kernel that also uses what is not among its
// arguments, such as memory that it finds through a table of addresses.
func (k *Kernel) LaunchUsing(stream *Stream, config LaunchConfig, uses []Use, args ...any) error {
	if k == nil || k.module == nil {
		return wrap("launch", nil, 0, invalid("the kernel is nil"))
	}
	err := stream.begin(entry)
	if err == nil {
		if stream.needsContext {
			err = stream.call(func() error { return k.launch(stream, &config, uses, args) })
		} else {
			err = k.launch(stream, &config, uses, args)
		}
		stream.end(entry)
	}
	if err != nil {
		return newError("launch "+k.name, k.module.memory.gpu, 0, err)
	}
	return nil
}

func (k *Kernel) launch(s *Stream, config *LaunchConfig, uses []Use, args []any) error {
	if s.gpu != k.module.memory.gpu {
		return invalid("the stream belongs to GPU %d: load the module there too", s.gpu.Ordinal)
	}
	if err := s.useModule(k.module); err != nil {
		return err
	}
	if len(uses) > 0 {
		if err := s.declareAll(uses); err != nil {
			return err
		}
	}
	if err := k.pack(s, args); err != nil {
		return err
	}
	grid, block := config.Grid.filled(), config.Block.filled()
	if grid.X < 0 || !grid.within(s.gpu.MaxGrid) {
		return invalid("the grid %v is negative, or exceeds %v", config.Grid, s.gpu.MaxGrid)
	}
	if block.X < 1 || !block.within(s.gpu.MaxBlock) || block.X*block.Y*block.Z > k.maxThreads {
		return invalid("the block %v is empty, or exceeds %v or the kernel's %d threads", config.Block, s.gpu.MaxBlock, k.maxThreads)
	}
	if uint64(config.SharedBytes) > uint64(k.allowedShared.Load()) {
		if err := k.allowShared(config.SharedBytes); err != nil {
			return err
		}
	}
	if grid.X == 0 {
		return nil
	}
	return cudadrv.LaunchKernel(k.handle, uint32(grid.X), uint32(grid.Y), uint32(grid.Z),
		uint32(block.X), uint32(block.Y), uint32(block.Z), uint32(config.SharedBytes), s.handle, s.args[:len(args)], nil)
}

func (d Dim3) filled() Dim3 { return Dim3{d.X, cmp.Or(d.Y, 1), cmp.Or(d.Z, 1)} }

func (d Dim3) within(limit Dim3) bool {
	return uint(d.X) <= uint(limit.X) && uint(d.Y) <= uint(limit.Y) && uint(d.Z) <= uint(limit.Z)
}

func (k *Kernel) allowShared(bytes int) error {
	g := k.module.memory.gpu
	if limit := g.MaxSharedBytes - k.staticShared; bytes < 0 || bytes > limit {
		return invalid("%d bytes of dynamic shared memory are not from 0 to %d (the GPU has %d for a block, and the kernel declares %d)",
			bytes, limit, g.MaxSharedBytes, k.staticShared)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if int64(bytes) <= k.allowedShared.Load() {
		return nil
	}
	err := g.ctx.Do(func() error {
		return cudadrv.FuncSetAttribute(k.handle, cudadrv.FuncAttributeMaxDynamicSharedSizeBytes, int32(bytes))
	})
	if err == nil {
		k.allowedShared.Store(int64(bytes))
	}
	return err
}
