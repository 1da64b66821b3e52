//go:build amd64

package codecache

import (
	"slices"

	"golang.org/x/sys/cpu"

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

// granule is the unit of the arena's table, which has 1 for checked memory. Addresses 4 GiB apart share an entry.
const granule = 256

// Set makes translated code exit before an instruction that may access one of ranges. It may exit for
// accesses nearby too, until the instruction is a site. Those parts of ranges that are logged are left to the sites.
func (c *Checks) Set(level CheckLevel, ranges, logged []arch.Range) {
	c.level, c.shared.Checking = level, uint64(min(len(ranges), 1))
	c.list(ranges, logged)
	gone, added := c.ranges, ranges
	for len(gone) > 0 && len(added) > 0 && gone[0] == added[0] {
		gone, added = gone[1:], added[1:]
	}
	for len(gone) > 0 && len(added) > 0 && gone[len(gone)-1] == added[len(added)-1] {
		gone, added = gone[:len(gone)-1], added[:len(added)-1]
	}
	if len(gone)+len(added) == 0 {
		return
	}
	for _, r := range gone {
		c.fill(r, 0)
	}
	for _, r := range added {
		c.fill(r, 1)
	}
	for _, r := range ranges {
		if slices.ContainsFunc(gone, func(old arch.Range) bool { return shareEntries(old, r) }) {
			c.fill(r, 1)
		}
	}
	c.ranges = append(c.ranges[:0], ranges...)
}

// list tells the access routine of the ranges. Those for which it has no room are joined.
func (c *Checks) list(ranges, logged []arch.Range) {
	list := c.shared.Access.List[:0]
	for _, r := range logged[:min(len(logged), maxListed*3/4)] {
		list = append(list, listedRange{r.Start, r.End, true})
	}
	listed := logged[:len(list)]
	for _, r := range ranges {
		switch {
		case len(listed) > 0 && listed[0] == r:
			listed = listed[1:]
		case len(list) < maxListed:
			list = append(list, listedRange{Start: r.Start, End: r.End})
		default:
			last := &list[maxListed-1]
			last.Start, last.End = min(last.Start, r.Start), max(last.End, r.End)
		}
	}
	c.shared.Access.Listed = uint64(len(list)) * listedSize
}

// entriesOf returns the entries at which an access to r can begin. They may wrap around the table's end.
func entriesOf(r arch.Range) (first, count uint64) {
	start := (r.Start - x86.MaxAccess + 1) &^ (granule - 1)
	return uint64(start) / granule % checksSize, min((uint64(r.End-start)-1)/granule+1, checksSize)
}

func shareEntries(a, b arch.Range) bool {
	firstA, countA := entriesOf(a)
	firstB, countB := entriesOf(b)
	return (firstB-firstA)%checksSize < countA || (firstA-firstB)%checksSize < countB
}

func (c *Checks) fill(r arch.Range, value byte) {
	table := c.memory[checksAt:][:checksSize]
	first, count := entriesOf(r)
	for n := range count {
		table[(first+n)%checksSize] = value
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
	if t.mode.checks == CheckNothing || i.Repeats() && i.Segment == 0 {
		return true
	}
	_, ok := t.checkedOperands(i)
	return ok
}

// checkAccesses emits a check of each operand, and reports whether the instruction has become a site.
func (t *translator) checkAccesses(i *Instruction) bool {
	if t.mode.checks == CheckNothing {
		return false
	}
	if i.Repeats() {
		t.checkRepeated(i)
	}
	operands, _ := t.checkedOperands(i)
	if len(operands) > 0 && t.checkSite(i) {
		return true
	}
	for _, o := range operands {
		t.lookUp(i, o)
		t.operand(dword, opLea, x86.RCX, at(x86.RCX, -1)) // so that the usual way takes no branch
		checked := t.forward(opJrcxz)
		t.bytes(0x0f, 0x1f, 0x40) // makes the int3 the operand of a nop
		t.land(checked)
		t.exit(exitStep)
		t.reload(x86.RCX)
	}
	return false
}

// hasRorx is a variable for the sake of tests.
var hasRorx = cpu.X86.HasBMI2

// lookUp spills rcx, and gives it an operand's entry in the table. It leaves the flags alone.
func (t *translator) lookUp(i *Instruction, o operand) {
	const indexBits = 24
	t.spill(x86.RCX)
	switch {
	case o.base != x86.RIP:
		t.operand(dword, opLea, x86.RCX, o)
	case i.Segment == 0:
		t.bytes(0x0f)
		t.local(dword, opMovzxByte, x86.RCX, checksAt+offset(uint32(i.End()+arch.Addr(o.disp))/granule))
		return
	default:
		t.constant(x86.RCX, uint64(uint32(i.End()+arch.Addr(o.disp))))
	}
	if i.Segment == x86.PrefixFS {
		t.addToRCX(dword, opLoad, field(t.arena, &t.shared.FsBase))
	}
	table := t.addr(checksAt)
	if hasRorx { // the table's high bits go in beside the index, with no other register
		t.bytes(0xb1, 0) // mov cl, 0
		t.rotateRCX(32)
		t.operand(qword, opLea, x86.RCX, at(x86.RCX, int32(table>>indexBits)))
		t.rotateRCX(64 - indexBits)
		table %= 1 << indexBits
	} else {
		scratch := field(t.arena, &t.shared.Access.Scratch)
		t.local(qword, opStore, x86.RCX, scratch)
		t.local(dword, opLoad, x86.RCX, scratch+1)
		t.addToRCX(qword, opLea, checksAt)
		table = 0
	}
	t.bytes(0x0f)
	t.operand(dword, opMovzxByte, x86.RCX, at(x86.RCX, int32(table)))
}

// addToRCX adds a place in the arena, or what it holds.
func (t *translator) addToRCX(w width, op byte, place offset) {
	t.spill(x86.R10)
	t.local(w, op, x86.R10, place)
	t.operand(w, opLea, x86.RCX, operand{x86.RCX, x86.R10, 1, 0})
	t.reload(x86.R10)
}

// rotateRCX emits a rorx.
func (t *translator) rotateRCX(right byte) { t.bytes(0xc4, 0xe3, 0xfb, 0xf0, 0xc9, right) }
