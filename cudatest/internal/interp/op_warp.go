package interp

import (
	"slices"

	"github.com/cubind/cubind/cudatest/internal/ptx"
)

// collective is an instruction in which the lanes of a mask meet, such as a shuffle. They need
// not come to it together, or even come to the same instruction, as long as it is of the same form.
type collective struct {
	form         string
	ordersMemory bool // only __syncwarp does
	// finish stores the results of some lanes, once all the members have come.
	finish func(w *warp, lanes, members mask)
}

// meeting has what a warp's lanes have brought to collectives.
type meeting struct {
	lanes   mask // those that wait in one
	members [warpSize]mask
	values  vec
	at      [warpSize]*collective
}

// emitCollective emits an instruction in which each lane offers a value to the others in a mask.
// The instructions that are older than .sync have no mask, and take the lanes that happen to be together.
func (d *decoder) emitCollective(membersOperand *ptx.Operand, value source, finish func(w *warp, lanes, members mask)) {
	c := &collective{d.in.Opcode, d.name == "bar", finish}
	var members source
	synchronizes := membersOperand != nil
	if synchronizes {
		members = d.source(*membersOperand, &u32)
	}
	d.emitFlow(pause, func(w *warp, lanes mask) {
		m, values, masks := &w.meeting, w.read(value), w.read(members)
		for lane := range lanes.each {
			m.members[lane], m.values[lane], m.at[lane] = mask(masks[lane]), values[lane], c
			if !synchronizes {
				m.members[lane] = lanes
			}
			if !m.members[lane].has(lane) {
				w.fail(Barrier, lane, "executes %s with the mask %#08x, which leaves out its own lane", c.form, m.members[lane])
			}
		}
		m.lanes |= lanes
		w.hold(waiting{collective: c}, lanes)
		w.completeMeetings()
	})
}

// completeMeetings finishes each collective to which all of its members have come, or have ended.
func (w *warp) completeMeetings() {
	m := &w.meeting
	for rest := m.lanes; rest != 0; {
		first := rest.first()
		members, c := m.members[first]&w.live, m.at[first]
		var agree mask
		for lane := range (members & m.lanes).each {
			if m.members[lane]&w.live == members && (m.at[lane] == c || m.at[lane].form == c.form) {
				agree |= laneBit(lane)
			}
		}
		if rest &^= agree; agree == members {
			w.orderLanes(members, c.ordersMemory)
			w.release(members, func(wait *waiting, lanes mask) { wait.collective.finish(w, lanes, members) })
			m.lanes &^= members
		}
	}
}

// syncOperands returns an instruction's n operands and its mask, if it has one.
func (d *decoder) syncOperands(n int) ([]ptx.Operand, *ptx.Operand) {
	if !d.flag("sync") {
		return d.operands(n), nil
	}
	operands := d.operands(n + 1)
	return operands, &operands[n]
}

// shuffle gives each lane another's value. A lane that is not taking part gives zero, where PTX leaves it open.
func (d *decoder) shuffle() {
	mode, t := d.needChoice("up", "down", "bfly", "idx"), d.nextType(bitsClass)
	operands, membersOperand := d.syncOperands(4)
	value, flag := split(operands[0])
	to, inRange, from := d.register(value), d.predicateTarget(flag), d.sourceList(operands[1:4], t)
	partner := map[string]func(lane, b, segment int) int{
		"up":   func(lane, b, _ int) int { return lane - b },
		"down": func(lane, b, _ int) int { return lane + b },
		"bfly": func(lane, b, _ int) int { return lane ^ b },
		"idx":  func(lane, b, segment int) int { return lane&segment | b&^segment },
	}[mode]
	up := mode == "up"
	d.emitCollective(membersOperand, from[0], func(w *warp, lanes, members mask) {
		var valid mask
		out, b, c := &w.registers[to], w.read(from[1]), w.read(from[2])
		for lane := range lanes.each {
			// c holds a mask for the bits of the lane's segment, and the bound within that segment.
			segment := int(c[lane] >> 8 & 31)
			other, bound := partner(lane, int(b[lane]&31), segment), lane&segment|int(c[lane]&31)&^segment
			if up && other >= bound || !up && other <= bound {
				valid |= laneBit(lane)
			} else {
				other = lane
			}
			out[lane] = w.meeting.values[other] * bit(members.has(other))
		}
		w.setPredicate(inRange, lanes, valid)
	})
}

// matching returns the members that offered a value.
func (m *meeting) matching(members mask, value uint64, t *dataType) (same mask) {
	for lane := range members.each {
		same |= mask(bit((m.values[lane]^value)&t.mask == 0)) << lane
	}
	return same
}

func (d *decoder) vote() {
	mode := d.needChoice("all", "any", "uni", "ballot")
	d.nextType(predicateClass | bitsClass)
	operands, membersOperand := d.syncOperands(2)
	p := d.predicateOf(operands[1])
	votes := d.computed(func(w *warp, out *vec) {
		yes := uint64(w.test(p))
		for lane := range out {
			out[lane] = yes >> lane & 1
		}
	})
	if mode == "ballot" {
		to := d.register(operands[0])
		d.emitCollective(membersOperand, votes, func(w *warp, lanes, members mask) {
			w.broadcast(to, lanes, uint64(w.meeting.matching(members, 1, &u32)))
		})
		return
	}
	to := d.predicateTarget(operands[0])
	d.emitCollective(membersOperand, votes, func(w *warp, lanes, members mask) {
		yes := w.meeting.matching(members, 1, &u32)
		w.setPredicate(to, lanes, -mask(bit(yes == members || mode == "any" && yes != 0 || mode == "uni" && yes == 0)))
	})
}

func (d *decoder) match() {
	all, t := d.needChoice("any", "all") == "all", d.nextType(bitsClass)
	operands, membersOperand := d.syncOperands(2)
	value, flag := split(operands[0])
	to, agreed := d.register(value), d.predicateTarget(flag)
	d.emitCollective(membersOperand, d.source(operands[1], t), func(w *warp, lanes, members mask) {
		for lane := range lanes.each {
			same := w.meeting.matching(members, w.meeting.values[lane], t)
			w.registers[to][lane] = uint64(same) * bit(!all || same == members)
			w.setPredicate(agreed, laneBit(lane), -mask(bit(same == members)))
		}
	})
}

func (d *decoder) redux() {
	name, t := d.needChoice("add", "min", "max", "and", "or", "xor"), d.nextType(integerClasses)
	combine, _ := d.atomicOperation(name, t)
	operands, membersOperand := d.syncOperands(2)
	to := d.register(operands[0])
	d.emitCollective(membersOperand, d.source(operands[1], t), func(w *warp, lanes, members mask) {
		total := w.meeting.values[members.first()]
		for lane := range (members & (members - 1)).each {
			total = combine(total, w.meeting.values[lane], 0)
		}
		w.broadcast(to, lanes, total)
	})
}

// elect picks the lowest lane.
func (d *decoder) elect() {
	d.require(slices.Contains(d.modifiers, "sync"))
	operands, membersOperand := d.syncOperands(1)
	leader, flag := split(operands[0])
	to, elected := d.register(leader), d.predicateTarget(flag)
	d.emitCollective(membersOperand, source{fixed: d.constant(0)}, func(w *warp, lanes, members mask) {
		w.broadcast(to, lanes, uint64(members.first()))
		w.setPredicate(elected, lanes, laneBit(members.first()))
	})
}

func (d *decoder) activemask() {
	d.nextType(bitsClass)
	to := d.register(d.operands(1)[0])
	d.emit(func(w *warp, lanes mask) { w.broadcast(to, lanes, uint64(lanes)) })
}
