package cache

import (
	"math"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

const (
	maxBlockInstructions = 96
	maxBlockBytes        = 640 // of guest code
	maxBlockSize         = 64 << 10
)

// translator emits one block.
type translator struct {
	*Cache
	instructions []Instruction
	pc           arch.Addr
	state        state // where the guest's registers are at this point
	branches     []branch
	successors   []wanted
}

// branch is a direct branch out of the block.
type branch struct {
	site   offset
	target arch.Addr
}

// translate emits and installs a block, and returns where it can go next.
func (c *Cache) translate(w wanted, e *entry) []wanted {
	t := &c.work
	*t = translator{Cache: c, instructions: t.instructions[:0], branches: t.branches[:0], successors: t.successors[:0]}
	code, verified := t.scan(w.pc)
	b := &block{guest: arch.Span(w.pc, uint64(max(len(code), 1))), firstMark: len(c.marks)}
	if w.indirect {
		c.emitCheck(w.pc, e)
	}
	b.body = c.here()
	var stale []offset
	for n := range t.instructions {
		i := &t.instructions[n]
		t.pc = i.PC
		t.mark(boundary)
		if n == 0 && verified {
			stale = t.verify(code)
		}
		t.instruction(i)
	}
	if last := &t.instructions[len(t.instructions)-1]; last.fallsThrough() {
		t.counterInR11()
		t.jumpTo(last.End())
	}
	t.staleExit(w.pc, stale)
	t.linkBranches()
	b.lastMark = len(c.marks)
	c.install(b, e)
	if w.indirect {
		c.chain(w.pc, e, w.depth == 0)
	}
	return t.successors
}

func (i *Instruction) fallsThrough() bool {
	if i.Class == Call {
		return i.Kind != vdsoCall
	}
	return i.Class == Ordinary && (i.Flow == x86.Next || i.Flow == x86.Branch || i.Flow == x86.Loop)
}

// scan decodes the block at pc. It returns its bytes, and whether they can change unseen.
func (t *translator) scan(pc arch.Addr) (code []byte, verified bool) {
	code, kind := t.codeAt(pc, maxBlockBytes)
	verified = kind == writableCode || kind == volatileCode
	in, size := t.pageAt(pc), 0
	for {
		t.instructions = append(t.instructions, Instruction{})
		i := &t.instructions[len(t.instructions)-1]
		t.decode(i, pc+arch.Addr(size), code[size:], in)
		if i.Class == Invalid {
			return code[:min(size+x86.MaxLen, len(code))], verified
		}
		size += i.Len
		// The next instruction may be the very one that a store or a system call rewrites.
		rewrites := verified && (i.Class == Call || i.mayStoreToCode())
		if !i.fallsThrough() || rewrites || i.End().PageDown() != pc.PageDown() ||
			len(t.instructions) == maxBlockInstructions || size > maxBlockBytes-x86.MaxLen {
			return code[:size], verified
		}
	}
}

func (t *translator) mark(kind markKind) {
	t.marks = append(t.marks, mark{pc: t.pc, host: t.here(), kind: kind, state: t.state})
}

// exit emits a trap to the stub.
func (t *translator) exit(kind markKind) {
	t.mark(kind)
	t.bytes(opInt3)
}

func (t *translator) instruction(i *Instruction) {
	start := t.here()
	switch {
	case i.Class == Call:
		t.call(i)
		return
	case i.Class != Ordinary || !t.guardable(i) || !t.traceable(i):
		t.bytes(opNop) // where a breakpoint goes
		t.exit(exitStep)
		return
	case i.MayName(x86.R11):
		t.guestInR11()
	}
	t.guard(i)
	switch {
	case i.Flow != x86.Next:
		t.transfer(i)
	case i.RIPRelative():
		t.relocated(i, start)
	case i.Repeats():
		t.local(qword, opStore, x86.RCX, field(&t.arena, &t.shared.RepStart))
		t.mark(repeating)
		t.bytes(i.Code[:i.Len]...)
	default:
		t.markIfMoved(start)
		t.bytes(i.Code[:i.Len]...)
	}
	t.ranX87 = t.ranX87 || i.IsX87()
}

// markIfMoved marks the copy of a guest instruction, unless the boundary at start is that mark.
func (t *translator) markIfMoved(start offset) {
	if t.here() != start || t.marks[len(t.marks)-1].host != start {
		t.mark(inside)
	}
}

func (t *translator) relocated(i *Instruction, start offset) {
	addr := i.End() + arch.Addr(i.Disp)
	switch {
	case i.Opcode == opLea && i.Rex&x86.RexW != 0:
		t.markIfMoved(start)
		t.constant(i.Reg(), uint64(addr))
	case addr <= math.MaxInt32 && i.Len < x86.MaxLen && !i.IsX87():
		t.markIfMoved(start)
		t.code = i.Absolute(t.code, i.Code[:], int32(addr))
	default:
		borrowed, slot := i.Borrowable(), field(&t.arena, &t.shared.Borrowed)
		t.local(qword, opStore, borrowed, slot)
		t.constant(borrowed, uint64(i.End()))
		t.marks = append(t.marks, mark{pc: t.pc, host: t.here(), kind: inside, state: t.state, borrowed: borrowed})
		t.code = i.Rebase(t.code, i.Code[:])
		t.local(qword, opLoad, borrowed, slot)
	}
}

func (c *Cache) slot(reg x86.Reg) offset { return field(&c.arena, &c.shared.Regs[reg]) }

func (c *Cache) counterSlot() offset { return field(&c.arena, &c.shared.Counter) }

func (t *translator) spill(reg x86.Reg) {
	t.local(qword, opStore, reg, t.slot(reg))
	t.state |= spilledState[reg]
}

func (t *translator) reload(reg x86.Reg) {
	t.local(qword, opLoad, reg, t.slot(reg))
	t.state &^= spilledState[reg]
}

// guestInR11 gives r11 to the guest, until the next branch.
func (t *translator) guestInR11() {
	if t.state&r11IsGuests == 0 {
		t.local(qword, opStore, x86.R11, t.counterSlot())
		t.local(qword, opLoad, x86.R11, t.slot(x86.R11))
		t.state |= r11IsGuests
	}
}

func (t *translator) counterInR11() {
	if t.state&r11IsGuests != 0 {
		t.local(qword, opStore, x86.R11, t.slot(x86.R11))
		t.local(qword, opLoad, x86.R11, t.counterSlot())
		t.state &^= r11IsGuests
	}
}
