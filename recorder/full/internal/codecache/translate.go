//go:build amd64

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

// mode is what all translations have in common. Changing it drops them.
type mode struct {
	stores              int // their version
	checks              CheckLevel
	listsBranches       bool
	replaysLoads        bool
	unlimited, profiled bool
}

// noMode makes the first translation begin with a flush.
var noMode = mode{stores: -1}

// translator emits blocks.
type translator struct {
	*assembler
	routines    *routines
	guest       *guestCode
	pcs         *pcMap
	blocks      *blockTable
	stores      *Stores
	breakpoints *Breakpoints
	loads       *Loads
	reuse       *reuse
	mode        mode
	table       offset // of lookups

	// The rest is about one block. The slices are kept for their memory.
	instructions []Instruction
	pc           arch.Addr
	state        state // where the guest's registers are at this point
	tickIsLeft   bool  // as an earlier instruction has made sure
	lateExits    []lateExit
	sites        []site
	successors   []wanted
}

// translate emits and installs a block, and returns where it can go next, the likeliest first.
// The arena must have room for maxBlockSize.
func (t *translator) translate(w wanted, id entryID) []wanted {
	t.instructions, t.lateExits, t.successors = t.instructions[:0], t.lateExits[:0], t.successors[:0]
	t.state, t.tickIsLeft, t.sites = 0, false, t.sites[:0]
	code, verified := t.scan(w.pc)
	b := block{guest: arch.Span(w.pc, uint64(max(len(code), 1))), entry: id, firstPC: t.pcs.count(), special: verified}
	if w.indirect {
		t.blocks.emitLookup(&t.blocks.entries[id])
	}
	b.body = t.here()
	var stale []offset
	tableLoad := -1
	if t.profiles() {
		tableLoad, _ = findTableLoad(t.instructions)
	}
	for n := range t.instructions {
		i := &t.instructions[n]
		t.pc = i.PC
		t.mapPC(boundary)
		if n == 0 && verified {
			stale = t.verify(code)
		}
		if t.profiles() && !verified && (n == 0 || t.instructions[n-1].Flow != x86.Next) {
			t.mark(i.PC)
		}
		if n == tableLoad && i.Base != x86.NoReg {
			t.noteValue(i.PC+1, i.Base) // a jump has the slot of its own address
		}
		if i.probe != nil {
			t.probeBefore(i)
		}
		if i.samplesStore {
			t.noteStore(i)
		}
		t.instruction(i)
		b.hasX87, b.special = b.hasX87 || i.IsX87(), b.special || i.probe != nil || i.Class == Invalid
		if i.samplesStore {
			t.sampleStore(i)
		}
	}
	if last := &t.instructions[len(t.instructions)-1]; last.fallsThrough() {
		t.counterInR11()
		t.jumpTo(last.End())
	}
	t.emitLateExits()
	t.emitSites()
	t.staleExit(w.pc, stale)
	b.lastPC = t.pcs.count()
	t.pcs.ranX87 = t.pcs.ranX87 || b.hasX87
	t.reuse.mirror(t.code)
	t.breakpoints.patchBlock(b)
	t.blocks.install(b)
	if w.indirect {
		t.blocks.chain(id, w.depth == 0)
	}
	return t.successors
}

// profiles reports whether this emits blocks that tell which code is hot.
func (t *translator) profiles() bool {
	return t.mode == mode{unlimited: true, profiled: true} && t.table == tableAt
}

func (i *Instruction) fallsThrough() bool {
	if i.Class == Call {
		return i.Kind != vdsoCall
	}
	return i.Class == Ordinary && (i.Flow == x86.Next || i.Flow == x86.Branch || i.Flow == x86.Loop)
}

// scan decodes the block at pc. It returns its bytes, and whether they can change unseen.
func (t *translator) scan(pc arch.Addr) (code []byte, verified bool) {
	code, kind := t.guest.codeAt(pc, maxBlockBytes)
	verified = kind == writableCode || kind == sharedCode
	in, size, probed := t.guest.pageAt(pc), 0, false
	for {
		t.instructions = append(t.instructions, Instruction{})
		i := &t.instructions[len(t.instructions)-1]
		t.guest.decode(i, pc+arch.Addr(size), code[size:], in)
		i.probe, i.namesR11 = t.breakpoints.probeAt(i.PC), i.MayName(x86.R11)
		i.isSite = len(t.loads.sites) > 0 && t.loads.sites[i.PC]
		if i.probe != nil && probed { // one is all that fits
			t.instructions = t.instructions[:len(t.instructions)-1]
			return code[:size], verified
		}
		probed = probed || i.probe != nil
		if i.Class == Invalid {
			return code[:min(size+x86.MaxLen, len(code))], verified
		}
		size += i.Len
		i.samplesStore = t.stores.probe != nil && t.stores.learnt[i.PC] && i.sampledWidth() != 0
		if i.Class == Ordinary && i.Ticks() {
			t.assignTickRole()
		}
		// The next instruction may be the very one that a store or a system call rewrites.
		rewrites := verified && (i.Class == Call || i.mayStoreToCode())
		if !i.fallsThrough() || rewrites || i.samplesStore || i.End().PageDown() != pc.PageDown() ||
			len(t.instructions) == maxBlockInstructions || size > maxBlockBytes-x86.MaxLen {
			return code[:size], verified
		}
	}
}

// mapPC adds the next host instruction to the pc map.
func (t *translator) mapPC(kind pcKind) {
	t.pcs.entries = append(t.pcs.entries, pcMapEntry{pc: t.pc, host: t.here(), kind: kind, state: t.state})
}

// exit emits a trap to the stub.
func (t *translator) exit(kind pcKind) {
	t.mapPC(kind)
	t.bytes(opInt3)
}

func (t *translator) instruction(i *Instruction) {
	start := t.here()
	switch {
	case i.Class == Call:
		t.call(i)
		return
	case t.logsInTarget(i):
		t.logged(i)
		return
	case i.Class != Ordinary || !t.checkable(i) || !t.listable(i) || t.mode.unlimited && i.usesGS():
		t.bytes(opNop) // where a breakpoint goes
		t.exit(exitStep)
		return
	case i.isSite && t.mode.replaysLoads && i.canReplayLoad():
		t.replayLoads(i)
	}
	if i.namesR11 {
		t.guestInR11()
	}
	if i.tickRole == onlyCounts {
		t.countTick()
	}
	isSite := t.checkAccesses(i)
	t.noteX87(i)
	switch {
	case i.Flow != x86.Next:
		t.transfer(i)
	case i.tickRole == countsTick || i.tickRole == checksTick:
		t.copyWithTick(i, start)
	case i.RIPRelative():
		t.relocated(i, start)
	case i.Repeats():
		t.local(qword, opStore, x86.RCX, field(t.arena, &t.shared.RepStart))
		t.mapPC(repeating)
		t.copy(i)
	default:
		t.mapPCIfMoved(start)
		t.copy(i)
	}
	if isSite {
		t.sites[len(t.sites)-1].done = t.here()
	}
}

// copy emits an instruction as it is. A copy of fixed size is the faster one.
func (t *translator) copy(i *Instruction) {
	end := len(t.code)
	*(*[x86.MaxLen]byte)(t.code[end : end+x86.MaxLen]) = i.Code
	t.code = t.code[:end+i.Len]
}

// mapPCIfMoved maps the copy of a guest instruction, unless the boundary at start is its entry.
func (t *translator) mapPCIfMoved(start offset) {
	if t.here() != start || t.pcs.entries[len(t.pcs.entries)-1].host != start {
		t.mapPC(inside)
	}
}

// relocated copies an instruction with a RIP-relative operand, which the arena is too far away to reach.
func (t *translator) relocated(i *Instruction, start offset) {
	const plainLength = 6 // opcode, ModRM and displacement
	addr := i.End() + arch.Addr(i.Disp)
	isMove := (i.Opcode == opLoad || i.Opcode == opStore) && (i.Len == plainLength || i.Len == plainLength+1 && i.HasRex())
	distance, isNear := t.near(i, addr)
	switch {
	case i.Opcode == opLea && i.Rex&x86.RexW != 0:
		t.mapPCIfMoved(start)
		t.constant(i.Reg(), uint64(addr))
	case addr <= math.MaxInt32 && i.Len < x86.MaxLen && !i.IsX87():
		t.mapPCIfMoved(start)
		t.code = i.Absolute(t.code, i.Code[:], int32(addr))
	case isNear && i.Opcode != opLea:
		t.mapPCIfMoved(start)
		t.bytes(x86.PrefixGS)
		t.code = i.Absolute(t.code, i.Code[:], distance)
	case isMove && i.Reg() == x86.RAX:
		const opLoadAbsolute, opStoreAbsolute = 0xa1, 0xa3
		t.mapPCIfMoved(start)
		t.rex(width(i.Rex&x86.RexW), x86.NoReg, x86.NoReg, x86.NoReg)
		if i.Opcode == opLoad {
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
		t.local(qword, opLoad, borrowed, field(t.arena, &t.shared.Borrowed))
	}
}

// borrow gives a register another value for the next host instruction.
func (t *translator) borrow(reg x86.Reg, value arch.Addr) {
	t.local(qword, opStore, reg, field(t.arena, &t.shared.Borrowed))
	t.constant(reg, uint64(value))
	t.mapBorrowing(reg)
}

func (t *translator) mapBorrowing(reg x86.Reg) {
	t.pcs.entries = append(t.pcs.entries, pcMapEntry{pc: t.pc, host: t.here(), kind: inside, state: t.state, borrowed: reg})
}

func (t *translator) spill(reg x86.Reg) {
	t.local(qword, opStore, reg, t.spillSlot(reg))
	t.state |= spilledState[reg]
}

func (t *translator) reload(reg x86.Reg) {
	t.local(qword, opLoad, reg, t.spillSlot(reg))
	t.state &^= spilledState[reg]
}

// guestInR11 gives r11 to the guest, until the next branch.
func (t *translator) guestInR11() {
	if t.state&r11IsGuests == 0 {
		t.local(qword, opStore, x86.R11, t.saveSlot(x86.R11))
		t.local(qword, opLoad, x86.R11, t.spillSlot(x86.R11))
		t.state |= r11IsGuests
	}
}

func (t *translator) counterInR11() {
	if t.state&r11IsGuests != 0 {
		t.local(qword, opStore, x86.R11, t.spillSlot(x86.R11))
		t.local(qword, opLoad, x86.R11, t.saveSlot(x86.R11))
		t.state &^= r11IsGuests
	}
}
