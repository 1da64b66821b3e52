//go:build amd64

package codecache

import (
	"math"
	"math/bits"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// CheckLevel says which accesses are checked against the ranges of Checks. Checking makes
// translated code several times slower, and changing the level drops every translation.
type CheckLevel uint8

// The levels.
const (
	CheckNothing CheckLevel = iota
	CheckData               // all but the stack
	CheckAll
)

// Checks makes translated code exit before it accesses certain ranges.
type Checks struct {
	*arena
	level  CheckLevel
	ranges []arch.Range
}

// granule is the unit of the arena's table of checked memory. Addresses 4 GiB apart share an entry.
const granule = 256

// Set makes translated code exit before an instruction that may access one of ranges.
// It may exit for accesses nearby too.
func (c *Checks) Set(level CheckLevel, ranges []arch.Range) {
	c.level, c.shared.Checking = level, uint64(min(len(ranges), 1))
	gone, added := c.ranges, ranges
	for len(gone) > 0 && len(added) > 0 && gone[0] == added[0] {
		gone, added = gone[1:], added[1:]
	}
	for len(gone) > 0 && len(added) > 0 && gone[len(gone)-1] == added[len(added)-1] {
		gone, added = gone[:len(gone)-1], added[:len(added)-1]
	}
	if len(gone)+len(added) > 0 {
		c.count(gone, -1)
		c.count(added, 1)
		c.ranges = append(c.ranges[:0], ranges...)
	}
}

// count changes the number of ranges that each entry of the table stands for. One that is full stays so.
func (c *Checks) count(ranges []arch.Range, by int) {
	table := c.memory[checksAt:][:checksSize]
	for _, r := range ranges {
		start := (r.Start - x86.MaxAccess + 1) &^ (granule - 1)
		for done := arch.Addr(0); done < min(r.End-start, 1<<32); done += granule {
			if entry := &table[bits.ReverseBytes32(uint32(start+done))]; *entry != math.MaxUint8 {
				*entry += byte(by)
			}
		}
	}
}

// checkedOperands returns the operands to check before i, and whether they tell all that it accesses.
func (t *translator) checkedOperands(i *Instruction) (operands []operand, complete bool) {
	if t.needsNoCheck(i) {
		return nil, true
	}
	stack := t.mode.checks == CheckAll
	if stack && i.Pushes() {
		operands = append(operands, at(x86.RSP, -8))
	}
	if stack && i.Pops() {
		operands = append(operands, at(x86.RSP, 0))
	}
	switch {
	case i.Segment == x86.PrefixGS || i.Segment != 0 && len(operands) > 0 || i.Repeats() || i.Pops() && i.HasMemory():
		return nil, false
	case i.Opcode == x86.OpLeave:
		return append(operands, at(x86.RBP, 0)), true
	case i.IsString():
		return append(operands, at(x86.RSI, 0), at(x86.RDI, 0)), i.Segment == 0
	case i.ScaledDisplacement():
		for scaled := operandOf(&i.Inst); scaled.disp != i.Disp*2*x86.MaxAccess; scaled.disp *= 2 {
			operands = append(operands, scaled)
		}
	}
	if i.UsesMemory() && (stack || i.Base != x86.RSP) {
		operands = append(operands, operandOf(&i.Inst))
	}
	return operands, !i.Irregular()
}

func (t *translator) checkable(i *Instruction) bool {
	if t.mode.checks == CheckNothing {
		return true
	}
	_, ok := t.checkedOperands(i)
	return ok
}

// checkAccesses emits, for each operand, a look-up in the table that leaves the flags alone.
func (t *translator) checkAccesses(i *Instruction) {
	if t.mode.checks == CheckNothing {
		return
	}
	operands, _ := t.checkedOperands(i)
	for _, o := range operands {
		t.spill(x86.RCX)
		t.spill(x86.R10)
		if o.base == x86.RIP {
			t.constant(x86.RCX, uint64(uint32(i.End()+arch.Addr(o.disp))))
		} else {
			t.operand(dword, opLea, x86.RCX, o)
		}
		if i.Segment == x86.PrefixFS {
			t.local(dword, opLoad, x86.R10, field(t.arena, &t.shared.FsBase))
			t.operand(dword, opLea, x86.RCX, operand{x86.RCX, x86.R10, 1, 0})
		}
		t.bytes(0xb1, 0, 0x0f, 0xc9) // mov cl, 0; bswap ecx
		t.local(qword, opLea, x86.R10, checksAt)
		t.bytes(0x41, 0x0f, 0xb6, 0x0c, 0x0a) // movzx ecx, byte [r10+rcx]
		t.reload(x86.R10)
		unchecked := t.forward(opJrcxz)
		t.exit(exitStep)
		t.land(unchecked)
		t.reload(x86.RCX)
	}
}
