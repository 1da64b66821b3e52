//go:build amd64

package codecache

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// The access routine and the update routine are entered by a jump, with the guest's rcx spilled, and
// with rcx at the first of their continuations. Before that lie the operand's size and its kind.
// They use no stack, and leave every register and flag as the guest had it.

// For routines_amd64.s.
//
//nolint:unused // by the assembler
const (
	sizeBefore, kindBefore = 2, 1

	// The kinds are the roles, and these, for which the routine only looks at the list.
	otherKind    = x86.OtherRole
	storeKind    = x86.Stores
	atomicKind   = x86.UpdatesAtomically
	threadKind   = atomicKind + 1 // relative to fs
	repeatedKind = atomicKind + 2

	// The continuations after the first, which is for the stub, or for an update that has to begin again.
	whenUnchecked, whenStale, whenCopied = 1, 6, 11
	whenUpdated                          = 5

	loadEvent       = eventlog.Edit
	simpleFlag      = uint64(eventlog.Simple) << 8
	observedNote    = eventlog.ObservedNote
	observationLife = eventlog.ObservationTicks / 2
	pageSize        = amd64.PageSize
	// pageRoom is the most that the log takes for one page: every other line of it, and a note.
	pageRoom         = pageSize + (pageSize/128+2)*effectHeaderSize
	slotsFromShared  = copySlotsAt - sharedAt
	copiesFromShared = copiesAt - sharedAt
)

func accessBodyStart() *byte
func updateBodyStart() *byte

// emitAccessRoutines emits the two routines, which end alike.
func (r *routines) emitAccessRoutines() {
	enter := func(body *byte) offset {
		start := r.here()
		for _, reg := range accessRegisters {
			r.local(qword, opStore, reg, r.spillSlot(reg))
		}
		r.local(qword, opLea, x86.RBX, sharedAt)
		r.bytes(0x9f, 0x0f, 0x90, 0xc0) // lahf; seto al
		r.bytes(routineBytes(body)...)
		return start
	}
	r.update = enter(updateBodyStart())
	updated := r.jump(0)
	r.access = enter(accessBodyStart())
	r.accessLeave = r.here()
	r.retarget(updated, r.accessLeave)
	next := field(r.arena, &r.shared.Access.Next)
	r.local(qword, opStore, x86.RCX, next)
	r.local(dword, opLoad, x86.RAX, field(r.arena, &r.shared.Access.Flags))
	r.bytes(0x04, 0x7f, 0x9e) // add al, 127; sahf
	for _, reg := range accessRegisters {
		r.local(qword, opLoad, reg, r.spillSlot(reg))
	}
	r.local(qword, opLoad, x86.RCX, r.spillSlot(x86.RCX))
	r.local(dword, opGroup5, digitJump, next)
}

var accessRegisters = [...]x86.Reg{x86.RAX, x86.RDX, x86.RBX, x86.RSI, x86.RDI}

// AbandonAccess sends a thread that has faulted in one of the two routines to its first continuation. It reports whether it was there.
func (r *routines) AbandonAccess(host *arch.Registers) bool {
	if host.PC() < r.addr(r.update) || host.PC() >= r.addr(r.accessLeave) {
		return false
	}
	host.Rip = uint64(r.addr(r.accessLeave))
	return true
}

// enterRoutine emits a jump to one of the two. The continuations follow.
func (t *translator) enterRoutine(routine offset, size int, kind x86.Role) {
	t.local(qword, opLea, x86.RCX, 0)
	site := t.here() - 4
	t.jump(routine)
	t.bytes(byte(size), byte(kind))
	t.retarget(site, t.here())
	t.state &^= rcxSpilled
}

// checkRepeated exits before a rep instruction that would access checked memory.
func (t *translator) checkRepeated(i *Instruction) {
	const stos, lods = 0xaa, 0xac
	streams := []x86.Reg{x86.RSI, x86.RDI}
	if i.Opcode&^1 == lods {
		streams = streams[:1]
	} else if i.Opcode >= stos {
		streams = streams[1:]
	}
	for _, reg := range streams {
		t.spill(x86.RCX)
		t.local(qword, opStore, reg, field(t.arena, &t.shared.Access.Addr))
		t.enterRoutine(t.routines.access, int(i.ElementSize()), repeatedKind)
		t.exit(exitStep)
	}
}

// site is an instruction whose access, if that may be to checked memory, goes to code at the end of its block.
type site struct {
	inst *Instruction
	x86.Operand
	state state
	// from is the jump there. The instruction's ordinary translation lies between resume and done.
	from, resume, done offset
}

// CanBeSite reports whether there is anything to gain by AddSite while recording.
func (i *Instruction) CanBeSite() bool {
	_, described := i.Operand(i.Code[:])
	return described && i.Class == Ordinary && i.Segment != x86.PrefixGS && !i.Pops()
}

// checkSite emits the check of an instruction that is to be a site, and reports whether it is.
func (t *translator) checkSite(i *Instruction) bool {
	// A probe would take its sample again if the thread stopped between the event and the instruction.
	if !i.isSite || t.mode.replaysLoads || !i.CanBeSite() || i.probe != nil || i.Pushes() && t.mode.checks == CheckAll {
		return false
	}
	s := site{inst: i, state: t.state}
	s.Operand, _ = i.Operand(i.Code[:])
	if i.Segment == x86.PrefixFS {
		s.Role = threadKind
	} else if i.AddressSize || i.Len == x86.MaxLen {
		s.Role = otherKind
	}
	t.lookUp(i, s.address())
	unchecked := t.forward(opJrcxz)
	s.from = t.jump(0)
	t.land(unchecked)
	t.reload(x86.RCX)
	s.resume = t.here()
	t.sites = append(t.sites, s)
	return true
}

func (s *site) address() operand {
	o := operandOf(&s.inst.Inst)
	o.disp = s.Disp
	return o
}

func (t *translator) emitSites() {
	for n := range t.sites {
		t.emitSite(&t.sites[n])
	}
}

func (t *translator) emitSite(s *site) {
	i, access := s.inst, &t.shared.Access
	t.pc, t.state = i.PC, s.state
	t.retarget(s.from, t.here())
	t.reload(x86.RCX)
	t.storeLocal(dword, field(t.arena, &access.Tries), 0)
	retry := t.here()
	t.spill(x86.RCX)
	switch {
	case i.RIPRelative():
		t.constant(x86.RCX, uint64(i.End()+arch.Addr(s.Disp)))
	case i.AddressSize:
		t.operand(dword, opLea, x86.RCX, s.address())
	default:
		t.operand(qword, opLea, x86.RCX, s.address())
	}
	t.local(qword, opStore, x86.RCX, field(t.arena, &access.Addr))
	if s.Role == otherKind || s.Role == threadKind {
		t.enterRoutine(t.routines.access, s.Size, s.Role)
		t.exit(exitStep)
		t.jump(s.resume)
		return
	}
	t.counterInR11()
	t.enterRoutine(t.routines.access, s.Size, s.Role)
	returned := t.state
	t.exit(exitStep)
	unchecked, stale := t.jump(0), t.jump(0)
	t.r11AsIn(s.state)
	t.runOnCopy(s, retry)

	t.retarget(stale, t.here())
	t.state = returned
	t.callRoutine(i, loadEvent)
	t.mapPC(inside)
	t.r11AsIn(s.state)
	t.jump(retry)

	t.retarget(unchecked, t.here())
	t.state = returned
	t.r11AsIn(s.state)
	t.jump(s.resume)
}

func (t *translator) r11AsIn(wanted state) {
	if wanted&r11IsGuests != 0 {
		t.guestInR11()
	}
}

// runOnCopy emits the instruction for when its operand is as the copy has it.
func (t *translator) runOnCopy(s *site, retry offset) {
	const highBytes = 3 // without a REX prefix, ah to bh
	i, access := s.inst, &t.shared.Access
	changed := [...]x86.Reg{x86.RAX, i.Reg(), i.Reg() & highBytes}
	switch {
	case s.Role == x86.Stores && i.RIPRelative():
		t.relocated(i, 0)
	case s.Role == x86.Stores:
		t.mapPC(inside)
		t.copy(i)
	case s.Role != x86.Loads:
		for n, reg := range changed {
			t.local(qword, opStore, reg, field(t.arena, &access.Undo[n]))
		}
	}
	borrowed := i.Borrowable()
	t.local(qword, opStore, borrowed, field(t.arena, &t.shared.Borrowed))
	t.local(qword, opLoad, borrowed, field(t.arena, &access.Copy))
	if s.Role != x86.Stores { // others may have seen that already, so it must not be made again
		t.mapBorrowing(borrowed)
	}
	t.code = i.Through(t.code, i.Code[:])
	t.local(qword, opLoad, borrowed, field(t.arena, &t.shared.Borrowed))
	if s.Role == x86.Loads || s.Role == x86.Stores {
		t.jump(s.done)
		return
	}
	t.spill(x86.RCX)
	t.enterRoutine(t.routines.update, s.Size, s.Role)
	failed := t.jump(0)
	t.jump(s.done)
	t.retarget(failed, t.here())
	for n, reg := range changed {
		t.local(qword, opLoad, reg, field(t.arena, &access.Undo[n]))
	}
	t.mapPC(inside)
	t.jump(retry)
}

// canReplayLoad reports whether the instruction, as a site, would apply the events at its position.
func (i *Instruction) canReplayLoad() bool {
	return i.Class == Ordinary && i.Flow == x86.Next && !i.Repeats()
}

// replayLoads emits a call of the call routine for as long as the next record is at the present position.
func (t *translator) replayLoads(i *Instruction) {
	const digitNot x86.Reg = 2
	cursor := field(t.arena, &t.shared.Cursor)
	t.counterInR11()
	again := t.here()
	t.spill(x86.RCX)
	t.local(qword, opLoad, x86.RCX, cursor)
	t.operand(dword, opLoad, x86.RCX, at(x86.RCX, int32(headerPC)))
	t.operand(dword, opLea, x86.RCX, at(x86.RCX, -int32(i.PC)))
	samePC := t.forward(opJrcxz)
	otherPC := t.jump(0)
	t.land(samePC)
	t.spill(x86.R10)
	t.local(qword, opLoad, x86.R10, field(t.arena, &t.shared.TickBase))
	t.registers(qword, opGroup3, digitNot, x86.R10)
	t.local(qword, opLoad, x86.RCX, cursor)
	t.operand(qword, opLoad, x86.RCX, at(x86.RCX, int32(headerTick)))
	t.operand(qword, opLea, x86.RCX, operand{x86.RCX, x86.R11, 1, 1})
	t.operand(qword, opLea, x86.RCX, operand{x86.RCX, x86.R10, 1, 0})
	t.reload(x86.R10)
	due := t.forward(opJrcxz)
	otherTick := t.jump(0)
	t.land(due)
	t.reload(x86.RCX)
	t.callRoutine(i, loadEvent)
	t.jump(again)
	t.landAll([]offset{otherPC, otherTick})
	t.reload(x86.RCX)
}
