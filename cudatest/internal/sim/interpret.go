//go:build linux && (amd64 || arm64)

package sim

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"sync/atomic"

	"github.com/cubind/cubind"
	cu "github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/cudatest/internal/interp"
	"github.com/cubind/cubind/cudatest/internal/ptx"
)

// The faults that only the driver can tell.
const (
	useAfterFree interp.Kind = "use after free"
	noGrant      interp.Kind = "access without a grant"
)

// crashCodes has the status with which a GPU ends for each kind of fault. For any other it is a failed launch.
var crashCodes = map[interp.Kind]cu.Result{
	interp.IllegalAddress: cu.ErrIllegalAddress, useAfterFree: cu.ErrIllegalAddress, noGrant: cu.ErrIllegalAddress,
	interp.StackOverflow: cu.ErrIllegalAddress, interp.MisalignedAddress: cu.ErrMisalignedAddress,
	interp.Assertion: cu.ErrAssert, interp.Timeout: cu.ErrLaunchTimeout, interp.Lacking: cu.ErrNotSupported,
}

var faultAdvice = map[interp.Kind]string{
	interp.Lacking: "; " + standInAdvice,
	interp.Timeout: "; if it needs longer, raise Machine.KernelTimeout",
}

// interpretedRun is a launch whose PTX is running. It is the kernel's [interp.Memory].
// Its fields are guarded by the driver's lock.
type interpretedRun struct {
	*launch
	serial    uint64 // at its start
	opened    map[windowName]*openWindow
	order     []*openWindow        // in the order of their opening
	freed     map[uint64][]*region // what it has given to free, by size
	workspace []byte               // of a cooperative launch
}

// workspaceAddress is where a cooperative launch finds its grid's barrier. No region is ever there.
const workspaceAddress = deviceBase - interp.WindowBytes

type windowName struct {
	region *region
	use    interp.Use
	start  uint64 // in the region
}

// openWindow is part of a region that the kernel has touched. It holds the region's block.
type openWindow struct {
	windowName
	touched byteRange
}

// interpret runs the kernel's PTX. It is called with the lock held, and lets go of it meanwhile.
func (l *launch) interpret() {
	d, run := l.d, &interpretedRun{launch: l, serial: serials.Add(1), opened: map[windowName]*openWindow{}, freed: map[uint64][]*region{}}
	d.interpreting[run] = true
	var workspace uint64
	if l.cooperative {
		workspace, run.workspace = workspaceAddress, cubind.Bytes(make([]uint64, 1))
	}
	var result interp.Result
	d.unlocked(func() {
		result = l.function.Run(interp.Launch{
			Grid: l.shape.Grid, Block: l.shape.Block, SharedBytes: l.shape.SharedBytes, Arguments: l.arguments, Memory: run,
			ID: run.serial, Multiprocessors: multiprocessors, ClockKHz: clockKHz,
			Resident: max(1, l.resident()), Workspace: workspace, Timeout: d.kernelTimeout, Stop: &d.halt,
		})
	})
	d.output = append(d.output, result.Output...)
	if result.Fault != nil || len(d.output) > maxHeldOutput {
		d.flushOutput()
	}
	delete(d.interpreting, run)
	for _, race := range result.Races {
		d.fault("%s: %v, %s", race.Kind, l.op, race.Text)
	}
	if f := result.Fault; f != nil {
		d.fault("%s: %v, %s%s", f.Kind, l.op, f.Text, faultAdvice[f.Kind])
		d.crash(cmp.Or(crashCodes[f.Kind], cu.ErrLaunchFailed))
	} else {
		run.commit(result.Fenced)
	}
	run.endFreed()
	for _, w := range run.order {
		w.region.block.release()
	}
}

// maxHeldOutput bounds the output that waits for a synchronize.
const maxHeldOutput = 8 << 20

// flushOutput writes what kernels have printed. The driver does so when it is
// synchronized, and never when it is only queried.
func (d *driver) flushOutput() {
	if len(d.output) > 0 {
		_, _ = os.Stdout.Write(d.output) // a GPU has nobody to tell either
		d.output = nil
	}
}

// Open checks an access that the kernel is about to make.
func (l *interpretedRun) Open(address, size uint64, use interp.Use) (*interp.Window, *interp.Fault) {
	if offset, n := address-workspaceAddress, uint64(len(l.workspace)); offset < n && size <= n-offset {
		return &interp.Window{Address: workspaceAddress, Bytes: l.workspace, Touched: make([]atomic.Uint64, 1)}, nil
	}
	l.d.mu.Lock()
	defer l.d.mu.Unlock()
	r, fault := l.target(address, size, use.Writes())
	if fault != nil {
		return nil, fault
	}
	chunk := address &^ (interp.WindowBytes - 1)
	start, end := max(chunk, r.base)-r.base, min(chunk+interp.WindowBytes, r.base+r.size)-r.base
	name := windowName{r, use, start}
	w := l.opened[name]
	if w == nil {
		w = &openWindow{name, byteRange{start, end - start, make([]atomic.Uint64, (end-start+63)/64)}}
		l.opened[name], l.order = w, append(l.order, w)
		r.block.hold()
		l.dropFullBits()
	}
	window := &interp.Window{Address: r.base + start, Bytes: r.block.bytes(start, end-start), Touched: w.touched.bits}
	if window.Touched == nil {
		window.Touched = make([]atomic.Uint64, (end-start+63)/64)
	}
	return window, nil
}

// dropFullBits frees the bits of a window that was opened a while ago, if all are set. So a
// kernel that streams through a large array does not keep a bit for each of its bytes.
func (l *interpretedRun) dropFullBits() {
	const lag = 256
	if len(l.order) >= lag {
		if r := &l.order[len(l.order)-lag].touched; r.next(0, false) == r.size {
			r.bits = nil
		}
	}
}

// target returns the region that an access lies in, or what is wrong with the access.
func (l *interpretedRun) target(address, size uint64, write bool) (*region, *interp.Fault) {
	refuse := func(kind interp.Kind, format string, args ...any) (*region, *interp.Fault) {
		return nil, &interp.Fault{Kind: kind, Text: fmt.Sprintf(format, args...)}
	}
	d, o := l.d, l.op
	r := d.asOf(address, o.horizon)
	// Memory that is newer than the launch is fine if its address came through a mailbox. But if the address is
	// in the arguments, it was stale when they were given, and only by chance names something again.
	if newer := d.find(address); r == nil && newer != nil && !l.pointsInto(newer) {
		r = newer
	}
	if r == nil {
		if freed := d.grave(address); freed != nil {
			return refuse(useAfterFree, "in %s", freed.describeFreed())
		}
		r = l.nearest(address)
	}
	switch {
	case r == nil:
		return refuse(interp.IllegalAddress, "which is not memory that a GPU can reach")
	case !r.contains(address) || !r.contains(address+size-1):
		return refuse(interp.IllegalAddress, "which is offset %d in %s", int64(address-r.base), r.describe())
	case r.ended != "":
		return refuse(useAfterFree, "in %s", r.describeFreed())
	case write && r.variable != nil && r.variable.Space == ptx.Const:
		return refuse(noGrant, "in %s, which is constant", r.describe())
	}
	if reason := r.denial(o.stream.ctx, write, o.horizon); reason != "" {
		return refuse(noGrant, "in %s", reason)
	}
	return r, nil
}

// pointsInto reports whether any word of the arguments is an address in a region.
func (l *launch) pointsInto(r *region) bool {
	for word := range slices.Chunk(l.arguments, 8) {
		if len(word) == 8 && r.contains(binary.LittleEndian.Uint64(word)) {
			return true
		}
	}
	return false
}

// nearest returns the region that an address which lies in none was probably meant for, or nil.
func (l *launch) nearest(address uint64) (best *region) {
	const furthest = 1 << 20
	distance := uint64(furthest)
	consider := func(r *region) {
		if n := min(r.base-address, address-(r.base+r.size)); n < distance && r.serial <= l.op.horizon {
			best, distance = r, n
		}
	}
	i := l.d.index(address)
	for _, r := range l.d.regions[max(i-1, 0):min(i+1, len(l.d.regions))] {
		consider(r)
	}
	for r := range l.d.leaving {
		if r.vacated > l.op.horizon {
			consider(r)
		}
	}
	return best
}

// accesses returns what the kernel has touched so far: one access for each region and use.
func (l *interpretedRun) accesses() (list []access) {
	windows := slices.SortedFunc(slices.Values(l.order), func(a, b *openWindow) int {
		return cmp.Or(cmp.Compare(a.region.serial, b.region.serial), cmp.Compare(a.use, b.use), cmp.Compare(a.start, b.start))
	})
	for _, w := range windows {
		touched := w.touched.compact()
		if touched.size == 0 {
			continue
		}
		if len(list) == 0 || list[len(list)-1].region != w.region || list[len(list)-1].use != w.use {
			list = append(list, access{op: l.op, region: w.region, use: w.use})
		}
		set := &list[len(list)-1].bytes
		if n := len(*set); n > 0 && (*set)[n-1].bits == nil && touched.bits == nil && (*set)[n-1].start+(*set)[n-1].size == touched.start {
			(*set)[n-1].size += touched.size
		} else {
			*set = append(*set, touched)
		}
	}
	return list
}

// commit gives a finished kernel's accesses to the checks for missing waits and use after free.
func (l *interpretedRun) commit(fenced bool) {
	accesses := l.accesses()
	for _, a := range accesses {
		// A kernel can wait for a flag with a volatile or atomic load, or with an atomic and a fence.
		if a.use == interp.Poll || a.use == interp.Update && fenced {
			l.followFlags(a)
		}
		if a.use == interp.Update && fenced && a.region.hostCanReach() {
			l.op.signalsHost = l.serial
		}
	}
	for len(accesses) > 0 {
		n := 1
		for n < len(accesses) && accesses[n].region == accesses[0].region {
			n++
		}
		if !l.d.record(accesses[:n]...) {
			l.d.crash(cu.ErrIllegalAddress)
			return
		}
		accesses = accesses[n:]
	}
}

// followFlags orders the kernel after whatever may have written the flags that it read:
// the host, work that has finished, and kernels that are still running.
func (l *interpretedRun) followFlags(flags access) {
	o, block := l.op, flags.region.block
	if flags.region.hostCanReach() {
		o.seen = o.seen.join(l.d.host)
	}
	writers := slices.Clone(block.history)
	for other := range l.d.interpreting {
		writers = append(writers, other.accesses()...)
	}
	for _, w := range writers {
		if w.use.Writes() && w.region.block == block && !o.follows(w.op.tick) && flags.bytes.overlaps(w.bytes) {
			o.seen = o.seen.join(w.op.seen).with(w.op.tick)
		}
	}
}
