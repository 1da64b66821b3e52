//go:build amd64

package codecache

import (
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// Every program's start has dozens of cpuid instructions, and an xsavec for each symbol that is bound lazily.
// The call routine logs those as the stub would, with no exit. It leaves their replay to the stub.

// In the cpuid leaf ExtendedFeatures, HiddenFeatures are the bits of rbx for transactional memory, whose aborts cannot be replayed.
const ExtendedFeatures, HiddenFeatures = 7, 1<<4 | 1<<11

// For routines_amd64.s.
//
//nolint:unused // by the assembler
const (
	instructionEvent = eventlog.Instruction
	atExitFlag       = uint64(eventlog.AtExit) << 8
	registersEffect  = eventlog.Registers
	// savedComponents are those that the routine has an xsavec save: not x87's, with its pointers, nor the tiles.
	// They take no more than savedSize.
	savedComponents, savedSize = 0x802fe, 2752
	// cpuidLength tells it from an xsavec.
	cpuidLength = 2
)

func (t *translator) logsInTarget(i *Instruction) bool {
	const opXsavec = 0x1c7
	if i.Class != Logged || t.mode.checks != CheckNothing || t.mode.listsBranches || i.namesR11 || i.mayBeLocked() {
		return false
	}
	if i.Opcode == opXsavec {
		return i.SavesXState() && i.Segment == 0 && i.Repeat == 0 && !i.OperandSize && !i.AddressSize && !i.RIPRelative()
	}
	return i.Encoding == x86.Legacy && i.Opcode == x86.OpCpuid && i.Len == cpuidLength
}

// logged gives the routine the instruction's length as its number, and in Extra an xsavec's address.
func (t *translator) logged(i *Instruction) {
	t.counterInR11()
	i.Number = i.Len
	if i.HasMemory() {
		t.spill(x86.RCX)
		t.operand(qword, opLea, x86.RCX, operandOf(&i.Inst))
		t.local(qword, opStore, x86.RCX, field(t.arena, &t.shared.Extra))
		t.reload(x86.RCX)
	}
	t.callRoutine(i, eventlog.Instruction)
	t.jumpTo(i.End())
}
