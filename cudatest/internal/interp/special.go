package interp

import (
	"regexp"
	"strings"
	"time"

	"github.com/cubind/cubind/cudatest/internal/ptx"
)

// dimensions has the special registers with an x, a y and a z that are the same in a whole block.
var dimensions = map[string]func(b *block) [3]int{
	"%ntid":   func(b *block) [3]int { return b.Block },
	"%ctaid":  func(b *block) [3]int { return b.position },
	"%nctaid": func(b *block) [3]int { return b.Grid },
}

// laneValues has the special registers that depend on the lane alone.
var laneValues = map[string]func(lane int) mask{
	"%laneid":      func(lane int) mask { return mask(lane) },
	"%lanemask_eq": laneBit,
	"%lanemask_lt": func(lane int) mask { return laneBit(lane) - 1 },
	"%lanemask_le": func(lane int) mask { return laneBit(lane)<<1 - 1 },
	"%lanemask_gt": func(lane int) mask { return ^(laneBit(lane)<<1 - 1) },
	"%lanemask_ge": func(lane int) mask { return ^(laneBit(lane) - 1) },
}

// warpValues has the special registers that are the same in a whole warp.
var warpValues = map[string]func(w *warp) uint64{
	"%warpid":            func(w *warp) uint64 { return uint64(w.index) },
	"%nwarpid":           func(*warp) uint64 { return 64 },
	"%smid":              func(w *warp) uint64 { return uint64(w.block.index % int64(w.block.Multiprocessors)) },
	"%nsmid":             func(w *warp) uint64 { return uint64(w.block.Multiprocessors) },
	"%gridid":            func(w *warp) uint64 { return w.block.ID },
	"%envreg1":           func(w *warp) uint64 { return w.block.Workspace >> 32 },
	"%envreg2":           func(w *warp) uint64 { return w.block.Workspace & (1<<32 - 1) },
	"%dynamic_smem_size": func(w *warp) uint64 { return uint64(w.block.SharedBytes) },
	"%total_smem_size":   (*warp).totalShared,
	"%aggr_smem_size":    (*warp).totalShared,
	"%clock":             (*warp).cycles,
	"%clock64":           (*warp).cycles,
	"%clock_hi":          func(w *warp) uint64 { return w.cycles() >> 32 },
	"%globaltimer":       (*warp).nanoseconds,
	"%globaltimer_lo":    (*warp).nanoseconds,
	"%globaltimer_hi":    func(w *warp) uint64 { return w.nanoseconds() >> 32 },
}

var (
	// These read as zero: the performance counters, and the rest of what the driver can pass to a kernel.
	zeroRegister    = regexp.MustCompile(`^%(envreg\d\d?|pm\d(_64)?|current_graph_exec)$`)
	clusterRegister = regexp.MustCompile(`^%(n?clusterid|cluster_n?cta(id|rank)|is_explicit_cluster)$`)
)

// started is where the clocks count from. They follow the host's, so a kernel that
// spins for a millisecond takes about as long here as on a GPU.
var started = time.Now()

// elapsed counts as a poll, since a loop that reads a clock is waiting.
func (w *warp) elapsed() time.Duration {
	w.polled(0, 0)
	return time.Since(started)
}

func (w *warp) nanoseconds() uint64 { return uint64(started.UnixNano() + int64(w.elapsed())) }
func (w *warp) cycles() uint64      { return uint64(float64(w.elapsed()) * float64(w.block.ClockKHz) / 1e6) }
func (w *warp) totalShared() uint64 { return uint64(w.block.kernel.Shared + w.block.SharedBytes) }

func (d *decoder) refuseClusterRegister(o ptx.Operand) {
	if strings.Contains(o.Name, "cluster") && clusterRegister.MatchString(o.Name) {
		panic(lacking(o.Name))
	}
}

// special returns an input that names no variable, and so must be a special register.
func (d *decoder) special(o ptx.Operand) source {
	axis := strings.Index(".x.y.z", o.Suffix) / 2
	hasAxis := o.Suffix == ".x" || o.Suffix == ".y" || o.Suffix == ".z"
	switch name := o.Name; {
	case name == "%tid" && hasAxis:
		return d.computed(func(w *warp, out *vec) { *out = w.threadID[axis] })
	case dimensions[name] != nil && hasAxis:
		size := dimensions[name]
		return d.computed(func(w *warp, out *vec) { out.fill(uint64(size(w.block)[axis])) })
	case name == "%tid" || dimensions[name] != nil:
		panic(lacking(name + o.Suffix))
	case laneValues[name] != nil:
		values := new(vec)
		for lane := range values {
			values[lane] = uint64(laneValues[name](lane))
		}
		return source{fixed: values}
	case warpValues[name] != nil:
		value := warpValues[name]
		return d.computed(func(w *warp, out *vec) { out.fill(value(w)) })
	case strings.HasPrefix(name, "%reserved_smem_offset_"):
		return d.reservedShared(strings.TrimPrefix(name, "%reserved_smem_offset_"))
	case zeroRegister.MatchString(name):
		return source{fixed: d.constant(0)}
	}
	d.refuseClusterRegister(o)
	if _, isLabel := d.in.Scope.Label(o.Name); isLabel {
		panic(lacking("the address of the label " + o.Name))
	}
	d.invalid("unknown symbol '%.60s'", o.Name)
	return source{}
}

// reservedShared locates the shared memory that the system sets aside in each block.
// Cooperative groups keep the state of tiles that are larger than a warp there.
func (d *decoder) reservedShared(part string) source {
	offset, known := map[string]uint64{"begin": 0, "0": 0, "1": 64, "end": reservedSharedBytes, "cap": reservedSharedBytes}[part]
	if !known {
		d.invalid("unknown symbol '%%reserved_smem_offset_%.20s'", part)
	}
	d.function.usesReservedShared = true
	return source{fixed: d.constant(sharedAddress(reservedSlot) + offset)}
}
