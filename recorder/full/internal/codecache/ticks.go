//go:build amd64

package codecache

import (
	"slices"

	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/recorder"
)

// Counting a tick without touching the flags takes four instructions, and with them one. So
// where it can, a block counts its tick early, beside an instruction that is about to replace
// the flags anyway. With no tick left, it runs that instruction, and then exits a little early.
//
// With an Unlimited run there is nothing to check, and a tick is one lea.

// Unlimited is the limit of a run that only an interrupt is to end. Its translations are faster, and to change between the two kinds drops them all.
const Unlimited recorder.Tick = 1 << 62

// tickRole is what an instruction's translation does about the next tick.
type tickRole uint8

const (
	noRole     tickRole = iota
	countsTick          // no branch leaves the block before the tick
	checksTick          // one may, so this only makes sure that a tick is left
	onlyCounts          // with no limit, so that it and its branch stay next to each other for the processor to fuse
)

// canTake reports whether the instruction can have a role. Should it fault, the flags must still be there.
func (i *Instruction) canTake(role tickRole) bool {
	use := i.FlagUse()
	switch {
	case use == x86.OtherUse, i.RIPRelative(), i.mayBeLocked():
		return false
	case i.HasMemory():
		return use == x86.OnlyCompares
	}
	return use != x86.KeepsCarry || role == countsTick
}

func (i *Instruction) fuses() bool {
	return i.Class == Ordinary && i.FlagUse() != x86.OtherUse && !i.namesR11 && !i.isSite
}

// mayBeLocked errs towards yes. A lock prefix would make the instruction invalid.
func (i *Instruction) mayBeLocked() bool {
	const lock = 0xf0
	return i.Code[0] == lock || i.Code[0] != byte(i.Opcode) && i.Code[1] != byte(i.Opcode) && slices.Contains(i.Code[:i.Len], lock)
}

// assignTickRole finds the instruction that is to see to the tick of the last one so far.
func (t *translator) assignTickRole() {
	last := len(t.instructions) - 1
	if t.mode.checks != CheckNothing || t.mode.listsBranches || t.instructions[last].probe != nil || t.instructions[last].namesR11 {
		return
	}
	if t.mode.unlimited {
		if last > 0 && t.instructions[last].Flow == x86.Branch && t.instructions[last-1].fuses() {
			t.instructions[last-1].tickRole = onlyCounts
		}
		return
	}
	role := countsTick
	for n := last - 1; n >= 0; n-- {
		switch i := &t.instructions[n]; {
		case i.Exits() || i.namesR11 || i.isSite:
			return
		case i.canTake(role):
			i.tickRole = role
			return
		case i.probe != nil:
			return
		case i.Flow != x86.Next:
			role = checksTick
		}
	}
}

// lateExit is an instruction with a role, and the branch that it takes when no tick is left.
type lateExit struct {
	site offset
	inst *Instruction
}

// copyWithTick translates an instruction that has a role.
func (t *translator) copyWithTick(i *Instruction, start offset) {
	t.counterInR11()
	if i.HasMemory() { // once for its fault, and again for its flags
		t.mapPCIfMoved(start)
		t.copy(i)
	}
	if i.tickRole == countsTick {
		t.registers(qword, opGroup5, digitDec, x86.R11)
		t.state |= ticked
	} else {
		t.registers(qword, opGroup1Short, digitCmp, x86.R11)
		t.bytes(1)
		t.tickIsLeft = true
	}
	t.lateExits = append(t.lateExits, lateExit{t.branch(opJe, 0), i})
	t.copy(i)
}

func (t *translator) emitLateExits() {
	for _, late := range t.lateExits {
		t.retarget(late.site, t.here())
		t.copy(late.inst)
		t.pc, t.state = late.inst.End(), 0
		if late.inst.tickRole == countsTick {
			t.state = ticked
		}
		t.exit(exitTick)
	}
}

// tickedEarly finishes counting the tick if an earlier instruction has seen to it.
func (t *translator) tickedEarly() bool {
	if t.tickIsLeft || t.mode.unlimited && t.state&ticked == 0 {
		t.countTick()
	}
	return t.state&ticked != 0
}

// countTick counts one that is known to be left.
func (t *translator) countTick() {
	t.counterInR11()
	t.operand(qword, opLea, x86.R11, at(x86.R11, -1))
	t.state, t.tickIsLeft = t.state|ticked, false
}

// tick counts one tick. It returns the branch, if any, that is taken in place of that when none is left.
func (t *translator) tick() offset {
	if t.tickedEarly() {
		return 0
	}
	t.registers(qword, opXchg, x86.RCX, x86.R11)
	t.operand(qword, opLea, x86.RCX, at(x86.RCX, -1))
	stop := t.forward(opJrcxz)
	t.registers(qword, opXchg, x86.RCX, x86.R11)
	t.state |= ticked
	return stop
}
