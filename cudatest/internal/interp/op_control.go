package interp

import (
	"time"

	"github.com/cubind/cubind/cudatest/internal/ptx"
)

func (d *decoder) label(name string) ptx.Label {
	label, found := d.in.Scope.Label(name)
	if !found {
		d.invalid("unknown label '%.60s'", name)
	}
	return label
}

// branch leaves the label's index in the body as its target, for decodeBody to turn into one in the code.
func (d *decoder) branch() {
	d.flag("uni")
	target := d.label(d.operands(1)[0].Name)
	d.emitFlow(jump, nil)
	d.function.code[len(d.function.code)-1].target = int32(target.Index)
}

// maxJumpTargets bounds the work of decoding, since many branches can name one long table.
const maxJumpTargets = 1 << 20

// indexedBranch decodes brx.idx, which a switch statement becomes.
func (d *decoder) indexedBranch() {
	d.flag("uni")
	d.require(d.flag("idx"))
	operands, f := d.operands(2), d.function
	index := d.source(operands[0], &u32)
	var table []int
	for _, name := range d.label(operands[1].Name).Targets {
		table = append(table, d.label(name).Index)
	}
	if d.jumpTargets += len(table); d.jumpTargets > maxJumpTargets {
		d.invalid("the simulator handles at most %d targets of indexed branches in a module", maxJumpTargets)
	}
	if d.jumpTables == nil {
		d.jumpTables = map[int][]int{}
	}
	d.jumpTables[len(f.code)] = table
	d.emitFlow(depart, func(w *warp, lanes mask) {
		for lanes != 0 {
			n, same := agreeing(w.read(index), lanes, u32.mask)
			if n >= uint64(len(table)) {
				w.fail(IllegalAddress, same.first(), "jumps to entry %d of a table of %d", n, len(table))
			}
			w.jump(f.starts[table[n]], same)
			lanes &^= same
		}
	})
}

// agreeing returns some bits of the first lane's value, and the lanes that have the same.
func agreeing(values *vec, lanes mask, bits uint64) (value uint64, same mask) {
	value = values[lanes.first()] & bits
	for lane := range lanes.each {
		same |= mask(bit(values[lane]&bits == value)) << lane
	}
	return value, same
}

// ret decodes ret and exit.
func (d *decoder) ret() {
	d.flag("uni")
	d.operands(0)
	if d.name == "exit" || d.function.source.Kernel {
		d.emitFlow(depart, (*warp).exit)
	} else {
		d.emitFlow(depart, (*warp).returnToCaller)
	}
}

func (d *decoder) trap() {
	d.operands(0)
	name := d.name
	d.emitFlow(depart, func(w *warp, lanes mask) { w.fail(Trap, lanes.first(), "executes %s", name) })
}

// nanosleep parks its lanes, so that the rest of the block runs meanwhile.
func (d *decoder) nanosleep() {
	const longest = time.Millisecond // as on a GPU
	t := d.nextType(unsignedClass)
	duration := d.source(d.operands(1)[0], t)
	d.emitFlow(pause, func(w *warp, lanes mask) {
		var sleep time.Duration
		for lane := range lanes.each {
			sleep = max(sleep, time.Duration(uint32(w.read(duration)[lane])))
		}
		w.paths = append(w.paths, path{frame: w.frame, pc: w.pc + 1, lanes: lanes, parked: true, until: time.Since(started) + min(sleep, longest)})
	})
}
