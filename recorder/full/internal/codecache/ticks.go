package codecache

import (
	"slices"

	"github.com/backstep-dev/backstep/decode/x86"
)

// Counting a tick without touching the flags takes four instructions, and with them one. So
// where it can, a block counts its tick early, beside an instruction that is about to replace
// the flags anyway. With no tick left, it runs that instruction, and then exits a little early.

// duty is what an instruction's translation does about the next tick.
type duty uint8

const (
	noDuty     duty = iota
	countsTick      // no branch leaves the block before the tick
	checksTick      // one may, so this only makes sure that a tick is left
)

// flagUse says what an instruction does to the six status flags.
type flagUse uint8

const (
	otherUse      flagUse = iota
	keepsCarry            // it replaces the other five
	replacesFlags         // all six, without reading any
	onlyCompares          // likewise, and changes nothing else
)

// flagUses is by opcode and digit.
var flagUses = func() (uses [0x100][8]flagUse) {
	const add, or, and, sub, xor, cmp = 0, 1, 4, 5, 6, 7
	all := func(use flagUse) [8]flagUse { return [8]flagUse{use, use, use, use, use, use, use, use} }
	for _, digit := range []int{add, or, and, sub, xor, cmp} {
		use := replacesFlags
		if digit == cmp {
			use = onlyCompares
		}
		for form := range 6 {
			uses[8*digit+form] = all(use)
		}
		uses[0x80][digit], uses[0x81][digit], uses[0x83][digit] = use, use, use
	}
	for _, test := range []int{0x84, 0x85, 0xa8, 0xa9} {
		uses[test] = all(onlyCompares)
	}
	const test, neg = 0, 3
	uses[0xf7] = [8]flagUse{test: onlyCompares, neg: replacesFlags}
	uses[0xff] = [8]flagUse{keepsCarry, keepsCarry} // inc, dec
	uses[0xf6], uses[0xfe] = uses[0xf7], uses[0xff]
	return uses
}()

// canServe reports whether the instruction can have a duty. Should it fault, the flags must still be there.
func (i *Instruction) canServe(d duty) bool {
	if int(i.Opcode) >= len(flagUses) || i.Encoding != x86.Legacy || i.RIPRelative() || i.mayBeLocked() {
		return false
	}
	switch use := flagUses[i.Opcode][i.Digit()]; {
	case i.HasMemory():
		return use == onlyCompares
	case use == keepsCarry:
		return d == countsTick
	default:
		return use != otherUse
	}
}

// mayBeLocked errs towards yes. A lock prefix would make the instruction invalid.
func (i *Instruction) mayBeLocked() bool {
	const lock = 0xf0
	return i.Code[0] == lock || i.Code[0] != byte(i.Opcode) && i.Code[1] != byte(i.Opcode) && slices.Contains(i.Code[:i.Len], lock)
}

// assignDuty finds the instruction that is to see to the tick of the last one so far.
func (t *translator) assignDuty() {
	last := len(t.instructions) - 1
	if t.guards.level != CheckNothing || t.Branches.on || t.instructions[last].probe != nil || t.instructions[last].namesR11 {
		return
	}
	d := countsTick
	for n := last - 1; n >= 0; n-- {
		switch i := &t.instructions[n]; {
		case i.Exits() || i.namesR11:
			return
		case i.canServe(d):
			i.duty = d
			return
		case i.probe != nil:
			return
		case i.Flow != x86.Next:
			d = checksTick
		}
	}
}

// lateExit is an instruction with a duty, and the branch that it takes when no tick is left.
type lateExit struct {
	site offset
	inst *Instruction
}

// serve translates an instruction that has a duty.
func (t *translator) serve(i *Instruction, start offset) {
	t.counterInR11()
	if i.HasMemory() { // once for its fault, and again for its flags
		t.markIfMoved(start)
		t.copy(i)
	}
	if i.duty == countsTick {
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
		if t.pc, t.state = late.inst.End(), 0; late.inst.duty == countsTick {
			t.state = ticked
		}
		t.exit(exitTick)
	}
}

// tickedEarly finishes counting the tick if an earlier instruction has seen to it.
func (t *translator) tickedEarly() bool {
	if t.tickIsLeft {
		t.operand(qword, opLea, x86.R11, at(x86.R11, -1))
		t.state, t.tickIsLeft = t.state|ticked, false
	}
	return t.state&ticked != 0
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
