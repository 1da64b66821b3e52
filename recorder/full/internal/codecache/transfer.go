//go:build amd64

package codecache

import (
	"math"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

func (t *translator) transfer(i *Instruction) {
	t.needBranchRoom()
	if !i.Flow.Direct() {
		t.indirect(i)
		return
	}
	t.counterInR11()
	var stop, literal offset
	if i.Ticks() {
		stop = t.tick()
	}
	target := i.Target(i.PC)
	switch i.Flow {
	case x86.Branch:
		t.listBranch(i)
		t.bytes(0x0f, 0x80|i.Condition())
		t.branchTo(target)
	case x86.Loop:
		t.bytes(i.Code[:i.Len-1]...)
		t.bytes(2, opJmpShort, 5)
		t.jumpTo(target)
	case x86.Call:
		literal = t.pushReturn(i)
		t.listBranch(i)
		fallthrough
	default:
		t.jumpTo(target)
	}
	t.state = 0
	if stop != 0 {
		if i.fallsThrough() {
			t.bytes(0x0f, 0x1f, 0x40) // makes the int3 the operand of a nop
		}
		t.land(stop)
		t.state = rcxInR11
		t.exit(exitTick)
		t.state = 0
	}
	t.returnLiteral(i, literal)
}

// pushReturn pushes the guest's return address. It returns the site, if any, that
// returnLiteral has to complete.
func (t *translator) pushReturn(i *Instruction) offset {
	t.successors = slices.Insert(t.successors, 0, wanted{pc: i.End(), indirect: true})
	t.mapPC(inside)
	if i.End() <= math.MaxInt32 {
		t.bytes(0x68)
		t.u32(uint32(i.End()))
		return 0
	}
	t.local(dword, opGroup5, digitPush, 0)
	return t.here() - 4
}

func (t *translator) returnLiteral(i *Instruction, site offset) {
	if site != 0 {
		t.retarget(site, t.here())
		t.u64(uint64(i.End()))
	}
}

// indirect translates a return, or an indirect jump or call. The target goes in r10.
func (t *translator) indirect(i *Instruction) {
	t.spill(x86.RCX)
	t.spill(x86.R10)
	if i.Flow != x86.Return {
		t.loadTarget(i, x86.R10)
	}
	t.counterInR11()
	var stop, literal offset
	if !t.tickedEarly() {
		t.operand(qword, opLea, x86.RCX, at(x86.R11, -1))
		stop = t.forward(opJrcxz)
	}
	switch i.Flow {
	case x86.IndirectCall:
		literal = t.pushReturn(i)
	case x86.Return:
		t.mapPC(inside)
		t.bytes(0x41, 0x5a) // pop r10
		if extra := uint16(i.Imm); extra != 0 {
			t.operand(qword, opLea, x86.RSP, at(x86.RSP, int32(extra)))
		}
	}
	if stop != 0 {
		t.registers(qword, opLoad, x86.R11, x86.RCX)
	}
	t.listBranch(i)
	if t.profiles() && i.Flow != x86.Return {
		t.noteValue(i.PC, x86.R10)
	}
	t.dispatch(t.table)
	if stop != 0 {
		t.land(stop)
		t.exit(exitTick)
	}
	t.state = 0
	t.returnLiteral(i, literal)
}

func (t *translator) loadTarget(i *Instruction, to x86.Reg) {
	if !i.HasMemory() {
		t.registers(qword, opLoad, to, i.RM())
		return
	}
	source, segment := operandOf(&i.Inst), i.Segment
	if i.RIPRelative() {
		if distance, ok := t.near(i, i.End()+arch.Addr(i.Disp)); ok {
			source, segment = at(x86.NoReg, distance), x86.PrefixGS
		} else {
			t.constant(to, uint64(i.End()))
			source.base = to
		}
	}
	t.mapPC(inside)
	if segment != 0 {
		t.bytes(segment)
	}
	if i.AddressSize {
		t.bytes(0x67)
	}
	t.operand(qword, opLoad, to, source)
}

// dispatch jumps through a table by the low 16 bits of r10. The table is aligned so
// that writing them into an eighth of its address gives an eighth of the entry's.
func (a *assembler) dispatch(table offset) {
	a.constant(x86.RCX, uint64(a.addr(table))/8)
	a.bytes(0x66)
	a.registers(dword, opLoad, x86.RCX, x86.R10)
	a.operand(dword, opGroup5, digitJump, operand{x86.NoReg, x86.RCX, 8, 0})
}

func (t *translator) jumpTo(target arch.Addr) {
	t.bytes(opJmp)
	t.branchTo(target)
}

// branchTo ends a branch instruction with the distance to a guest address.
func (t *translator) branchTo(target arch.Addr) {
	if !t.blocks.linkTo(target) {
		t.successors = append(t.successors, wanted{pc: target})
	}
}
