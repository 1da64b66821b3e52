//go:build amd64

package codecache

import (
	"math"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// The arena is too far from a module for RIP-relative operands, and a mapping near the executable would harm the program.
// Linux programs have no use for the gs segment, so an Unlimited run has its base at the hottest module, and traces reach that through it.

// usesGS reports whether an instruction reads or changes that segment, but for wrgsbase, which is never translated.
func (i *Instruction) usesGS() bool {
	const opLoadSegment, opStoreSegment, opPushGS, opPopGS, opLoadFar, opBases, gs, readBase = 0x8e, 0x8c, 0x1a8, 0x1a9, 0x1b5, 0x1ae, 5, 1
	if i.Segment == x86.PrefixGS {
		return true
	}
	switch i.Opcode {
	case opLoadSegment, opStoreSegment:
		return i.Digit() == gs
	case opBases:
		return i.Digit() == readBase && !i.HasMemory()
	}
	return i.Opcode == opPushGS || i.Opcode == opPopGS || i.Opcode == opLoadFar
}

// MayRunUnlimited is false for a thread that uses gs itself.
func MayRunUnlimited(regs *arch.Registers) bool { return regs.Gs == 0 && regs.GsBase == 0 }

// chooseNearBase goes by the first of the traces that are above the reach of an absolute address.
func (w *traceWriter) chooseNearBase(heads []arch.Addr) {
	const regionBits = 32
	if w.pcs.nearBase != 0 {
		return
	}
	counts := map[arch.Addr]int{}
	for _, pc := range heads {
		if pc <= math.MaxInt32 {
			continue
		}
		counts[pc>>regionBits]++
		if counts[pc>>regionBits] > counts[w.pcs.nearBase>>regionBits] {
			w.pcs.nearBase = pc
		}
	}
}

// near returns the distance to addr from the base of gs, if the instruction can use that.
func (t *translator) near(i *Instruction, addr arch.Addr) (int32, bool) {
	distance := int64(addr - t.pcs.nearBase)
	return int32(distance), t.pcs.nearBase != 0 && int64(int32(distance)) == distance && i.Len+2 <= x86.MaxLen && !i.hasSegmentPrefix()
}

// hasSegmentPrefix errs towards yes. Processors differ over which of two such prefixes counts.
func (i *Instruction) hasSegmentPrefix() bool {
	for _, b := range i.Code[:i.DispOffset()-1] {
		if b&^0x18 == 0x26 || b == x86.PrefixFS || b == x86.PrefixGS {
			return true
		}
	}
	return false
}

// restoreGS gives a thread that was entered for an Unlimited run its own base.
func (a *arena) restoreGS(regs *arch.Registers) {
	if a.borrowsGS {
		regs.GsBase = 0
	}
}
