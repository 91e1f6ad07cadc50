package interp

import "github.com/cubind/cubind/cudatest/internal/ptx"

// slot is where one side of a call keeps an argument or a result: in a parameter, or else in a register or a constant.
type slot struct {
	place *place
	value source
}

// callSite is the caller's side of a call.
type callSite struct {
	arguments, results []slot
	site               uint32 // in Program.sites, for a system call's accesses
}

// slots returns the callee's side of a call.
func (f *function) slots(variables []*ptx.Variable) (list []slot) {
	for _, v := range variables {
		if v.Space == ptx.Param {
			list = append(list, slot{place: f.places[v]})
		} else if !v.Predicate {
			list = append(list, slot{value: source{register: register(f.number(v, 0))}})
		}
	}
	return list
}

// slots reads the arguments or the results of a call.
func (d *decoder) slots(list ptx.Operand, results bool) (slots []slot) {
	if list.Kind != ptx.List {
		list.Items = []ptx.Operand{list} // a single constant in brackets parses as that constant
	}
	for _, o := range list.Items {
		switch v, _ := d.variable(o); {
		case v != nil && v.Space == ptx.Param && !d.function.places[v].argument:
			slots = append(slots, slot{place: d.function.places[v]})
		case v != nil && v.Predicate:
			panic(lacking("a call that passes a predicate"))
		case results:
			slots = append(slots, slot{value: source{register: d.register(o)}})
		default:
			slots = append(slots, slot{value: d.source(o, &u64)})
		}
	}
	return slots
}

// word returns the first 8 bytes of a lane's value in a slot. Parameters are padded, so there are that many.
func (f *frame) word(s slot, lane int) uint64 {
	switch {
	case s.place != nil && s.place.Size == 0:
		return 0
	case s.place != nil:
		return le.Uint64(f.bytes(lane, s.place.offset))
	case s.value.fixed != nil:
		return s.value.fixed[lane]
	}
	return f.registers[s.value.register][lane]
}

func (f *frame) setWord(s slot, lane int, x uint64) {
	if s.place == nil {
		f.registers[s.value.register][lane] = x
	} else if s.place.Size > 0 {
		le.PutUint64(f.bytes(lane, s.place.offset), x)
	}
}

// pass copies arguments or results from one frame to another.
func pass(to *frame, toSlots []slot, from *frame, fromSlots []slot, lanes mask) {
	for i := range min(len(toSlots), len(fromSlots)) {
		target, origin := toSlots[i], fromSlots[i]
		for lane := range lanes.each {
			if target.place == nil || origin.place == nil {
				to.setWord(target, lane, from.word(origin, lane))
				continue
			}
			size := min(target.place.Size, origin.place.Size)
			copy(to.bytes(lane, target.place.offset)[:size], from.bytes(lane, origin.place.offset))
		}
	}
}

// call decodes "call (results), function, (arguments), prototype", of which only the function must be there.
func (d *decoder) call() {
	d.flag("uni")
	operands, call := d.operands(3, 1, 2, 4), &callSite{site: uint32(len(d.sites))}
	d.sites = append(d.sites, d.in)
	if operands[0].Kind == ptx.List {
		call.results, operands = d.slots(operands[0], true), operands[1:]
	}
	if len(operands) == 0 {
		d.mismatch()
	}
	if len(operands) > 1 && operands[1].Kind != ptx.Name {
		call.arguments = d.slots(operands[1], false)
	}
	v, _ := d.variable(operands[0])
	if declared := d.module.Function(operands[0].Name); v == nil && declared != nil {
		d.directCall(d.decoded[declared], call)
		return
	}
	target, functions := source{register: d.register(operands[0])}, d.functions
	d.function.callsIndirectly = true
	d.emitFlow(pause, func(w *warp, lanes mask) {
		for lanes != 0 {
			address, same := agreeing(w.read(target), lanes, u64.mask)
			index := (address - codeWindow) / functionAddressStep
			if index >= uint64(len(functions)) || functions[index].address() != address || !functions[index].callable() {
				w.fail(IllegalAddress, same.first(), "calls %#x, which is no device function of its module", address)
			}
			w.call(functions[index], call, same)
			lanes &^= same
		}
	})
}

// callable reports whether an indirect call may reach the function. Only then has the kernel been checked for what it lacks.
func (f *function) callable() bool { return f.addressTaken && f.defined() && !f.source.Kernel }

func (d *decoder) directCall(callee *function, call *callSite) {
	name := callee.source.Name
	if len(call.arguments) != len(callee.source.Params) || callee.source.Kernel {
		d.invalid("the call does not fit the declaration of %.60s", name)
	}
	if callee.defined() {
		d.function.callees = append(d.function.callees, callee)
		d.emitFlow(pause, func(w *warp, lanes mask) { w.call(callee, call, lanes) })
		return
	}
	system, known := systemCalls[name]
	if !known || len(call.arguments) != system.arguments {
		panic(lacking("the call of " + name))
	}
	d.emit(func(w *warp, lanes mask) {
		for lane := range lanes.each {
			var arguments [maxSystemArguments]uint64
			for i, argument := range call.arguments {
				arguments[i] = w.frame.word(argument, lane)
			}
			result := system.run(caller{w, lane, call.site}, arguments)
			for _, s := range call.results {
				w.frame.setWord(s, lane, result)
			}
		}
	})
}

func (w *warp) call(callee *function, call *callSite, lanes mask) {
	switch caller, lane := w.frame, lanes.first(); {
	case caller.depth == maxCallDepth:
		w.fail(StackOverflow, lane, "is more than %d calls deep", maxCallDepth)
	case caller.stackBytes+callee.frameBytes > maxLocalBytes:
		w.fail(StackOverflow, lane, "needs more than %d bytes of local memory, %d calls deep", maxLocalBytes, caller.depth+1)
	case caller.stackRegisters+int(callee.registers) > maxRegisters:
		w.fail(StackOverflow, lane, "needs more than %d registers, %d calls deep", maxRegisters, caller.depth+1)
	}
	f := w.block.newFrame(callee, w.frame, lanes)
	f.call, f.callPC = call, w.pc
	pass(f, callee.parameters, w.frame, call.arguments, lanes)
	if entry := (path{frame: f, lanes: lanes}); !w.countStep(entry) {
		w.paths = append(w.paths, entry)
	}
}

func (w *warp) returnToCaller(lanes mask) {
	f := w.frame
	pass(f.caller, f.call.results, f, f.function.results, lanes)
	w.paths = append(w.paths, path{frame: f.caller, pc: f.callPC + 1, lanes: lanes})
	w.block.leaveFrame(f, lanes)
}
