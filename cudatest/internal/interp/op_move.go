package interp

import "github.com/cubind/cubind/cudatest/internal/ptx"

func (d *decoder) movePredicate(invert mask) {
	operands := d.operands(2)
	to, from := d.predicateTarget(operands[0]), d.predicateOf(operands[1])
	d.emit(func(w *warp, lanes mask) { w.setPredicate(to, lanes, w.test(from)^invert) })
}

// mov copies a value, packs several into one, or takes one apart.
func (d *decoder) mov() {
	t := d.nextType(valueClasses | predicateClass)
	switch operands := d.operands(2); {
	case t.is(predicateClass):
		d.movePredicate(0)
	case operands[0].Kind == ptx.Vector:
		d.unpack(d.registerList(operands[0].Items), d.source(operands[1], t), d.elementOf(t, operands[0]))
	case operands[1].Kind == ptx.Vector:
		element := d.elementOf(t, operands[1])
		d.pack(d.register(operands[0]), d.sourceList(operands[1].Items, element), element)
	default:
		to, from := d.register(operands[0]), d.source(operands[1], t)
		d.emit(func(w *warp, lanes mask) { w.write(to, lanes, w.read(from)) })
	}
}

func (d *decoder) registerList(operands []ptx.Operand) (list []register) {
	for _, o := range operands {
		list = append(list, d.register(o))
	}
	return list
}

// elementOf returns the type of the operands in braces that make up one value of type t.
func (d *decoder) elementOf(t *dataType, o ptx.Operand) *dataType {
	n := len(o.Items)
	if n == 0 || t.size()%n != 0 {
		d.mismatch()
	}
	element := integerType(bitsClass, 8*t.size()/n)
	return &element
}

func (d *decoder) unpack(to []register, from source, element *dataType) {
	d.emit(func(w *warp, lanes mask) {
		for i := range lanes.each {
			whole := w.read(from)[i]
			for n, part := range to {
				w.registers[part][i] = whole >> (n * element.bits)
			}
		}
	})
}

func (d *decoder) pack(to register, from []source, element *dataType) {
	d.emit(func(w *warp, lanes mask) {
		for i := range lanes.each {
			var whole uint64
			for n, part := range from {
				whole |= w.read(part)[i] & element.mask << (n * element.bits)
			}
			w.registers[to][i] = whole
		}
	})
}

var spaces = map[string]ptx.Space{
	"global": ptx.Global, "const": ptx.Const, "local": ptx.Local, "shared": ptx.Shared, "shared::cta": ptx.Shared,
	"param": ptx.Param, "param::entry": ptx.Param, "param::func": ptx.Param,
}

// window returns where a state space lies among the generic addresses, or 0 if its addresses
// are generic as they are. A device function's parameters are in local memory.
func (d *decoder) window(space ptx.Space) uint64 {
	switch {
	case space == ptx.Shared:
		return sharedWindow
	case space == ptx.Param && d.function.source.Kernel:
		return argumentWindow
	case space == ptx.Param, space == ptx.Local:
		return localWindow
	}
	return 0
}

// cvta converts between generic addresses and those of a state space.
func (d *decoder) cvta() {
	toSpace := d.flag("to")
	space, found := lookUp(d, spaces)
	d.require(found)
	t, window, keep := d.nextType(unsignedClass), d.window(space), uint64(windowOffset)
	switch {
	case window == 0:
		keep = t.mask
	case toSpace:
		window = 0
	}
	d.perWarp(rebase{keep, window}.rebaseLanes, t)
}

// isspacep asks which state space a generic address lies in. Without clusters, a cluster's shared memory is the block's.
func (d *decoder) isspacep() {
	space, found := lookUp(d, spaces)
	if !found && d.flag("shared::cluster") {
		space, found = ptx.Shared, true
	}
	d.require(found)
	operands := d.operands(2)
	to, from := d.predicateTarget(operands[0]), d.source(operands[1], &u64)
	d.emit(func(w *warp, lanes mask) {
		var inside mask
		for i := range lanes.each {
			inside |= mask(bit(w.block.kernel.program.inSpace(w.read(from)[i], space))) << i
		}
		w.setPredicate(to, lanes, inside)
	})
}

// inSpace follows a GPU in that a kernel's parameters are also global.
func (p *Program) inSpace(address uint64, space ptx.Space) bool {
	switch window := address &^ windowOffset; space {
	case ptx.Shared:
		return window == sharedWindow
	case ptx.Local:
		return window == localWindow
	case ptx.Param:
		return window == argumentWindow
	case ptx.Global:
		return window != sharedWindow && window != localWindow && !p.inSpace(address, ptx.Const)
	}
	for _, v := range p.constantVariables {
		if address-p.addresses[v] < uint64(v.Size) {
			return true
		}
	}
	return false
}
