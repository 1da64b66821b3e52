//go:build amd64

package codecache

import (
	"math"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// A trace goes on at the target that an indirect branch is expected to have, and only compares the real one with that.

// expectedTarget returns the return address of an inlined call, or the one target that the branch has been seen to have.
func (w *traceWriter) expectedTarget(i *Instruction, from node) (arch.Addr, bool) {
	const userSpaceEnd = 1 << 47
	timesSeen := uint8(4)
	switch {
	case i.namesR11:
		return 0, false
	case i.Flow == x86.Return && from.returnTo != nil:
		return from.returnTo.pc, true
	case i.Flow == x86.Return:
		return 0, false
	case i.RIPRelative(): // a PLT's jump, as a rule
		timesSeen = 1
	}
	target, usual := w.traces.profile.usualValue(i.PC, timesSeen)
	return target, usual && target < userSpaceEnd
}

// checkTarget leaves the flags alone. For another target it takes the branch as a block would.
func (w *traceWriter) checkTarget(i *Instruction, expected arch.Addr) {
	w.counterInR11()
	w.spill(x86.RCX)
	if i.Flow == x86.Return {
		w.mapPC(inside)
		w.operand(qword, opLoad, x86.RCX, at(x86.RSP, 0))
	} else {
		w.loadTarget(i, x86.RCX)
	}
	other := w.branchUnlessRcxIs(expected)
	w.reload(x86.RCX)
	branch := *i
	w.afterwards = append(w.afterwards, func() {
		w.retarget(other, w.here())
		w.pc, w.state = branch.PC, rcxSpilled
		w.reload(x86.RCX)
		w.indirect(&branch)
	})
}

// branchUnlessRcxIs spoils rcx, and returns the branch's site.
func (a *assembler) branchUnlessRcxIs(value arch.Addr) offset {
	var onMatch int32 // what rcx comes to
	if hasFastLoop {
		onMatch = 1
	}
	low := -int32(value)
	if high := (int64(value) + int64(low)) >> 32; high != 0 || low == math.MinInt32 {
		a.operand(qword, opLea, x86.RCX, at(x86.RCX, low))
		a.bytes(0xc4, 0xe3, 0xfb, 0xf0, 0xc9, 32) // rorx rcx, rcx, 32
		a.operand(qword, opLea, x86.RCX, at(x86.RCX, onMatch-int32(high)))
	} else {
		a.operand(qword, opLea, x86.RCX, at(x86.RCX, onMatch+low))
	}
	if hasFastLoop { // the jump is the operand of a nop, so a match takes no branch
		a.bytes(opLoop, 3, 0x0f, 0x1f, 0x84)
		return a.jump(0)
	}
	match := a.forward(opJrcxz)
	site := a.jump(0)
	a.land(match)
	return site
}

// earlyCheck is a comparison that comes before an instruction which replaces the flags, and so may change them.
type earlyCheck struct {
	at      *Instruction
	compare func()
}

func (i *Instruction) freesFlags() bool {
	use := i.FlagUse()
	return (use == x86.ReplacesFlags || use == x86.OnlyCompares) && !i.HasMemory() && !i.namesR11 && !i.mayBeLocked()
}

// emit emits the check and its instruction, which is not in the pc map since the flags are gone by then.
// On a mismatch that instruction is run too, and the rest is left to the blocks.
func (c *earlyCheck) emit(w *traceWriter) {
	w.counterInR11()
	c.compare()
	mismatch, inst := w.assembler.branch(opJne, 0), *c.at
	w.copy(&inst)
	w.afterwards = append(w.afterwards, func() {
		w.retarget(mismatch, w.here())
		w.state = 0
		w.copy(&inst)
		w.leaveFor(inst.End())
	})
}

// planReturnCheck returns nil unless the run ends in an inlined return, whose address can be checked early.
func (w *traceWriter) planReturnCheck(n node) *earlyCheck {
	last := len(w.instructions) - 1
	if w.instructions[last].Flow != x86.Return || n.returnTo == nil {
		return nil
	}
	var above int32 // the return address, over the stack pointer
	for k := last - 1; k >= 0; k-- {
		i := &w.instructions[k]
		released, known := i.releasesStack()
		if !known {
			return nil
		}
		above += released
		if i.freesFlags() {
			return &earlyCheck{i, func() { w.compareSlot(at(x86.RSP, above), n.returnTo.pc) }}
		}
	}
	return nil
}

// releasesStack returns how far an instruction that stores nothing moves the stack pointer up.
func (i *Instruction) releasesStack() (int32, bool) {
	const opPopRegister, digitAdd, most = 0x58, 0, 1 << 20
	isLegacy := i.Encoding == x86.Legacy && !i.OperandSize
	switch written, known := i.Destination(); {
	case isLegacy && i.Opcode&^7 == opPopRegister:
		return 8, i.OpcodeReg() != x86.RSP
	case !known || i.UsesMemory() && !i.OnlyLoads():
		return 0, false
	case written != x86.RSP:
		return 0, true
	}
	adds := (i.Opcode == opGroup1 || i.Opcode == opGroup1Short) && i.Digit() == digitAdd && i.Rex&x86.RexW != 0
	return int32(i.Imm), adds && 0 <= i.Imm && i.Imm < most
}

// compareSlot can fault only while the flags are still the guest's.
func (w *traceWriter) compareSlot(slot operand, value arch.Addr) {
	if value <= math.MaxInt32 {
		w.mapPC(inside)
		w.operand(qword, opGroup1, digitCmp, slot)
		w.u32(uint32(value))
		return
	}
	w.spill(x86.RCX)
	w.mapPC(inside)
	w.operand(qword, opLoad, x86.RCX, slot)
	w.compareWith(x86.RCX, value)
	w.reload(x86.RCX)
}

func (w *traceWriter) compareWith(reg x86.Reg, value arch.Addr) {
	w.local(qword, opCompare, reg, 0)
	w.afterwards = append(w.afterwards, w.literalWriter(w.here()-4, value))
}
