package codecache

import (
	"math"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

const (
	maxBlockInstructions = 96
	maxBlockBytes        = 640 // of guest code
	maxBlockSize         = 256 << 10
)

// translator emits one block.
type translator struct {
	*Cache
	instructions []Instruction
	pc           arch.Addr
	state        state // where the guest's registers are at this point
	tickIsLeft   bool  // as an earlier instruction has made sure
	lateExits    []lateExit
	successors   []wanted
}

// translate emits and installs a block, and returns where it can go next, the likeliest first.
func (c *Cache) translate(w wanted, id entryID) []wanted {
	t := &c.work
	*t = translator{Cache: c, instructions: t.instructions[:0], lateExits: t.lateExits[:0], successors: t.successors[:0]}
	code, verified := t.scan(w.pc)
	b := block{guest: arch.Span(w.pc, uint64(max(len(code), 1))), entry: id, firstMark: uint32(len(c.marks))}
	if w.indirect {
		c.emitCheck(&c.entries[id])
	}
	body := c.here()
	var stale []offset
	for n := range t.instructions {
		i := &t.instructions[n]
		t.pc = i.PC
		t.mark(boundary)
		if n == 0 && verified {
			stale = t.verify(code)
		}
		if i.probe != nil {
			t.emitProbe(i)
		}
		t.instruction(i)
	}
	if last := &t.instructions[len(t.instructions)-1]; last.fallsThrough() {
		t.counterInR11()
		t.jumpTo(last.End())
	}
	t.emitLateExits()
	t.staleExit(w.pc, stale)
	b.lastMark = uint32(len(c.marks))
	if c.install(b, body); w.indirect {
		c.chain(id, w.depth == 0)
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
	in, size, probed := t.pageAt(pc), 0, false
	for {
		t.instructions = append(t.instructions, Instruction{})
		i := &t.instructions[len(t.instructions)-1]
		t.decode(i, pc+arch.Addr(size), code[size:], in)
		if i.probe, i.namesR11 = t.probeAt(i.PC), i.MayName(x86.R11); i.probe != nil && probed { // one is all that fits
			t.instructions = t.instructions[:len(t.instructions)-1]
			return code[:size], verified
		}
		if probed = probed || i.probe != nil; i.Class == Invalid {
			return code[:min(size+x86.MaxLen, len(code))], verified
		}
		if size += i.Len; i.Class == Ordinary && i.Ticks() {
			t.assignDuty()
		}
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
	case i.namesR11:
		t.guestInR11()
	}
	t.guard(i)
	switch {
	case i.Flow != x86.Next:
		t.transfer(i)
	case i.duty != noDuty:
		t.serve(i, start)
	case i.RIPRelative():
		t.relocated(i, start)
	case i.Repeats():
		t.local(qword, opStore, x86.RCX, field(&t.arena, &t.shared.RepStart))
		t.mark(repeating)
		t.copy(i)
	default:
		t.markIfMoved(start)
		t.copy(i)
	}
	t.ranX87 = t.ranX87 || i.IsX87()
}

// copy emits an instruction as it is. A copy of fixed size is the faster one.
func (t *translator) copy(i *Instruction) {
	end := len(t.code)
	*(*[x86.MaxLen]byte)(t.code[end : end+x86.MaxLen]) = i.Code
	t.code = t.code[:end+i.Len]
}

// markIfMoved marks the copy of a guest instruction, unless the boundary at start is that mark.
func (t *translator) markIfMoved(start offset) {
	if t.here() != start || t.marks[len(t.marks)-1].host != start {
		t.mark(inside)
	}
}

func (t *translator) relocated(i *Instruction, start offset) {
	const plainLength = 6 // opcode, ModRM and displacement
	addr := i.End() + arch.Addr(i.Disp)
	isMove := (i.Opcode == opLoad || i.Opcode == opStore) && (i.Len == plainLength || i.Len == plainLength+1 && i.HasRex())
	switch {
	case i.Opcode == opLea && i.Rex&x86.RexW != 0:
		t.markIfMoved(start)
		t.constant(i.Reg(), uint64(addr))
	case addr <= math.MaxInt32 && i.Len < x86.MaxLen && !i.IsX87():
		t.markIfMoved(start)
		t.code = i.Absolute(t.code, i.Code[:], int32(addr))
	case isMove && i.Reg() == x86.RAX:
		const opLoadAbsolute, opStoreAbsolute = 0xa1, 0xa3
		t.markIfMoved(start)
		if t.rex(width(i.Rex&x86.RexW), x86.NoReg, x86.NoReg, x86.NoReg); i.Opcode == opLoad {
			t.bytes(opLoadAbsolute)
		} else {
			t.bytes(opStoreAbsolute)
		}
		t.u64(uint64(addr))
	case isMove && i.Opcode == opLoad && i.Reg() != x86.RSP: // its destination can hold the address
		t.borrow(i.Reg(), addr)
		t.operand(width(i.Rex&x86.RexW), opLoad, i.Reg(), at(i.Reg(), 0))
	default:
		borrowed := i.Borrowable()
		t.borrow(borrowed, i.End())
		t.code = i.Rebase(t.code, i.Code[:])
		t.local(qword, opLoad, borrowed, field(&t.arena, &t.shared.Borrowed))
	}
}

// borrow gives a register another value for the next host instruction.
func (t *translator) borrow(reg x86.Reg, value arch.Addr) {
	t.local(qword, opStore, reg, field(&t.arena, &t.shared.Borrowed))
	t.constant(reg, uint64(value))
	t.marks = append(t.marks, mark{pc: t.pc, host: t.here(), kind: inside, state: t.state, borrowed: reg})
}

func (c *Cache) slot(reg x86.Reg) offset { return field(&c.arena, &c.shared.Regs[reg]) }

func (c *Cache) counterSlot() offset { return field(&c.arena, &c.shared.Counter) }

// home is where a routine that needs every register saves the host's.
func (c *Cache) home(reg x86.Reg) offset {
	if reg == x86.R11 {
		return c.counterSlot()
	}
	return c.slot(reg)
}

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
