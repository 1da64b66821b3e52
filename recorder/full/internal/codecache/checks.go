package codecache

import (
	"math/bits"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// CheckLevel says which accesses are checked against the guarded ranges. Checking makes
// translated code several times slower, and changing the level drops every translation.
type CheckLevel uint8

// The levels.
const (
	CheckNothing CheckLevel = iota
	CheckData               // all but the stack
	CheckAll
)

type guards struct {
	level, wanted CheckLevel
	ranges        []arch.Range
}

// granule is the unit of the guard table. Addresses 4 GiB apart share an entry.
const granule = 256

// Guard makes translated code exit before an instruction that may access one of ranges.
// It may exit for accesses nearby too.
func (c *Cache) Guard(level CheckLevel, ranges []arch.Range) {
	c.guards.wanted = level
	if !slices.Equal(ranges, c.guards.ranges) {
		c.fillGuards(0)
		c.guards.ranges = slices.Clone(ranges)
		c.fillGuards(1)
	}
}

func (c *Cache) fillGuards(value byte) {
	table := c.arena.memory[guardsAt:][:guardsSize]
	for _, r := range c.guards.ranges {
		start := (r.Start - x86.MaxAccess + 1) &^ (granule - 1)
		for done := arch.Addr(0); done < min(r.End-start, 1<<32); done += granule {
			table[bits.ReverseBytes32(uint32(start+done))] = value
		}
	}
}

// guardedOperands appends the operands to check before i, if they tell all that it accesses.
func (t *translator) guardedOperands(operands []operand, i *Instruction) ([]operand, bool) {
	stack := t.guards.level == CheckAll
	if stack && i.Pushes() {
		operands = append(operands, at(x86.RSP, -8))
	}
	if stack && i.Pops() {
		operands = append(operands, at(x86.RSP, 0))
	}
	switch {
	case i.Segment == x86.PrefixGS || i.Segment != 0 && len(operands) > 0 || i.Repeats() || i.Pops() && i.HasMemory():
		return nil, false
	case i.Opcode == opcodeLeave:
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

func (t *translator) guardable(i *Instruction) bool {
	if t.guards.level == CheckNothing {
		return true
	}
	_, ok := t.guardedOperands(nil, i)
	return ok
}

func (t *translator) guard(i *Instruction) {
	if t.guards.level == CheckNothing {
		return
	}
	operands, _ := t.guardedOperands(nil, i)
	for _, o := range operands {
		t.spill(x86.RCX)
		t.spill(x86.R10)
		if o.base == x86.RIP {
			t.constant(x86.RCX, uint64(uint32(i.End()+arch.Addr(o.disp))))
		} else {
			t.operand(dword, opLea, x86.RCX, o)
		}
		if i.Segment == x86.PrefixFS {
			t.local(dword, opLoad, x86.R10, field(&t.arena, &t.shared.FsBase))
			t.operand(dword, opLea, x86.RCX, operand{x86.RCX, x86.R10, 1, 0})
		}
		t.bytes(0xb1, 0, 0x0f, 0xc9) // mov cl, 0; bswap ecx
		t.local(qword, opLea, x86.R10, guardsAt)
		t.bytes(0x41, 0x0f, 0xb6, 0x0c, 0x0a) // movzx ecx, byte [r10+rcx]
		t.reload(x86.R10)
		unguarded := t.forward(opJrcxz)
		t.exit(exitStep)
		t.land(unguarded)
		t.reload(x86.RCX)
	}
}
