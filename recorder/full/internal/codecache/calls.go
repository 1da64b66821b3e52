package codecache

import (
	"cmp"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// CallMode says what the call routine does. It runs system calls, vDSO functions and
// rdtsc inside the target, and exits to the stub for whatever it cannot handle.
type CallMode uint64

// The modes.
const (
	CallsExit     CallMode = iota
	CallsRecorded          // those with a Rule are made and logged
	CallsReplayed          // those among the loaded records are applied
)

const ruleCount = 512

// These are declared here for their offsets in go_asm.h.
type (
	Rule      syscalls.Rule
	Condition syscalls.Condition
)

// For routines_amd64.s.
const (
	systemCall       = eventlog.Syscall
	vdsoCall         = eventlog.VDSOCall
	simpleAtExit     = uint64(eventlog.Simple|eventlog.AtExit) << 8
	checksumRotation = eventlog.ChecksumRotation
	headerSize       = eventlog.HeaderSize
	effectHeaderSize = eventlog.EffectHeaderSize
	headerKind       = unsafe.Offsetof(eventlog.Header{}.Kind)
	headerNumber     = unsafe.Offsetof(eventlog.Header{}.Number)
	headerTick       = unsafe.Offsetof(eventlog.Header{}.Tick)
	headerPC         = unsafe.Offsetof(eventlog.Header{}.PC)
	headerCheck      = unsafe.Offsetof(eventlog.Header{}.Check)
	headerTSC        = unsafe.Offsetof(eventlog.Header{}.TSC)
	headerResult     = unsafe.Offsetof(eventlog.Header{}.Result)
	headerExtra      = unsafe.Offsetof(eventlog.Header{}.Extra)
	// sitePC is how far before a call site's exit its guest pc is stored.
	sitePC = 9
)

// Calls controls the call routine.
type Calls struct{ *arena }

var frequentCalls = sync.OnceValue(syscalls.AMD64.Rules)

// LoadRules lets the routine record the frequent system calls, but for those that must exit.
func (c *Calls) LoadRules(mustExit func(number uint64) bool) {
	for number, rule := range frequentCalls() {
		rule.Enabled = !mustExit(uint64(number))
		c.shared.Rules[number] = Rule(rule)
	}
}

// call translates an instruction of class Call:
//
//	      tick check; describe the call; jump to the routine
//	      the guest pc, as data
//	      int3             out of ticks
//	Site: int3             the routine returns here if it cannot help,
//	      set registers    and here if it has
func (t *translator) call(i *Instruction) {
	s := t.shared
	t.needBranchRoom()
	t.counterInR11()
	t.spill(x86.RCX)
	t.operand(qword, opLea, x86.RCX, at(x86.R11, -1))
	stop := t.forward(opJrcxz)
	if i.Kind == eventlog.Syscall {
		t.local(qword, opStore, x86.RAX, field(&t.arena, &s.CallNr))
	} else {
		t.storeConstant(&s.CallNr, uint64(i.Number))
	}
	t.storeConstant(&s.CallKind, uint64(i.Kind))
	if i.Kind == vdsoCall {
		t.storeConstant(&s.Extra, uint64(t.vdso.Return))
	}
	t.local(qword, opLea, x86.RCX, 0)
	site := t.here() - 4
	t.mark(inside) // so that the routine is never single-stepped
	t.jump(t.callEnter)
	t.u64(uint64(i.PC))
	t.land(stop)
	t.exit(exitTick)
	t.retarget(site, t.here())
	t.state = 0
	t.exit(exitStep)
	t.listBranch(i)
	t.finishCall(i)
}

func (t *translator) storeConstant(to *uint64, value uint64) {
	t.constant(x86.RCX, value)
	t.local(qword, opStore, x86.RCX, field(&t.arena, to))
}

// finishCall emits what FinishCall does.
func (t *translator) finishCall(i *Instruction) {
	s := t.shared
	result := field(&t.arena, &s.Result)
	switch i.Kind {
	case eventlog.Syscall:
		t.local(qword, opLoad, x86.RAX, result)
		t.local(qword, opLoad, x86.RCX, field(&t.arena, &s.Extra))
		t.local(qword, opStore, x86.RCX, t.slot(x86.R11))
		t.constant(x86.RCX, uint64(i.End()))
	case eventlog.VDSOCall:
		t.local(qword, opLoad, x86.RAX, result)
		t.jumpTo(t.vdso.Return)
	case eventlog.Rdtscp:
		t.local(dword, opLoad, x86.RCX, field(&t.arena, &s.Extra))
		fallthrough
	default:
		t.local(dword, opLoad, x86.RAX, result)
		t.local(dword, opLoad, x86.RDX, result+4)
	}
}

// CallExtra returns the Extra of a system call's or a vDSO function's event. A syscall instruction
// copies the flags to r11, and replay on another processor can have other undefined ones.
func CallExtra(kind eventlog.Kind, regs *arch.Registers, vdsoReturn arch.Addr) uint64 {
	if kind == eventlog.Syscall {
		return regs.Eflags
	}
	return uint64(vdsoReturn)
}

// FinishCall moves regs past the call that an event stands for.
func FinishCall(regs *arch.Registers, event *eventlog.Header) {
	switch event.Kind {
	case eventlog.Syscall:
		regs.Rip += 2
		regs.Rax, regs.Rcx, regs.R11 = event.Result, regs.Rip, cmp.Or(event.Extra, regs.Eflags)
	case eventlog.VDSOCall:
		regs.Rax, regs.Rip = event.Result, event.Extra
	case eventlog.Rdtscp:
		regs.Rcx = uint64(uint32(event.Extra))
		regs.Rip++
		fallthrough
	case eventlog.Rdtsc:
		regs.Rax, regs.Rdx = uint64(uint32(event.Result)), event.Result>>32
		regs.Rip += 2
	}
}

// emitCallWrapper emits what saves and restores the guest around callBody.
func (c *Cache) emitCallWrapper() {
	s := c.shared
	site, flags := field(&c.arena, &s.Site), field(&c.arena, &s.Flags)
	c.shared.Rules[numberRdtsc].Enabled, c.shared.Rules[numberRdtscp].Enabled = true, true
	c.callEnter = c.here()
	c.local(qword, opStore, x86.RCX, site)
	for reg := range x86.Reg(16) {
		if reg != x86.RCX {
			c.local(qword, opStore, reg, c.home(reg))
		}
	}
	c.local(qword, opLea, x86.RBX, sharedAt)
	c.local(qword, opLea, x86.RSP, stackEnd)
	c.bytes(opPushf)
	c.local(dword, opPop, 0, flags)
	c.bytes(opCld, opCall)
	c.rel32(c.callBody)
	c.local(qword, opAdd, x86.RAX, site)
	c.local(qword, opSub, x86.RAX, c.counterSlot())
	c.local(dword, opGroup5, digitPush, flags)
	c.bytes(opPopf)
	for reg := range x86.Reg(16) {
		c.local(qword, opLoad, reg, c.home(reg))
	}
	c.callLeave = c.here()
	c.local(dword, opGroup5, digitJump, site)
}

// InCallRoutine reports whether a host address is in the call routine, gates aside.
func (c *Cache) InCallRoutine(pc arch.Addr) bool {
	return c.addr(c.callBody) <= pc && pc < c.addr(c.indirectMiss)
}

// TrapLeavingCall chooses whether the call routine traps in place of returning.
func (c *Cache) TrapLeavingCall(trap bool) {
	if c.code[c.callLeave] = opGroup5; trap {
		c.code[c.callLeave] = opInt3
	}
}

// LeaveCall completes the routine's return, if host has trapped in place of that.
func (c *Cache) LeaveCall(host *arch.Registers) bool {
	if host.PC() != c.addr(c.callLeave) {
		return false
	}
	host.Rip = c.shared.Site
	return true
}

// OpenCall is a call that the routine has begun, and that the stub has to take over.
type OpenCall struct {
	Guest     Guest // before the call
	Kind      eventlog.Kind
	Number    int
	Performed bool
	Result    uint64
	// Buffer is where the output went in place of the guest's memory, or 0.
	Buffer arch.Addr
}

// OpenCall describes the call that a thread, which entered with host, is in the midst of.
func (c *Cache) OpenCall(host arch.Registers) OpenCall {
	s := c.shared
	for n := range 16 {
		*host.General(n) = s.Regs[n]
	}
	host.Eflags, host.R11, host.FsBase = s.Flags, s.Counter, s.FsBase
	pc := arch.Addr(binary.LittleEndian.Uint64(c.code[arch.Addr(s.Site)-c.base-sitePC:]))
	call := OpenCall{
		Guest: c.guestAt(mark{pc: pc}, host), Kind: eventlog.Kind(s.CallKind), Number: int(s.CallNr),
		Performed: s.Performed != 0, Result: s.Result,
	}
	if rule := s.Rules[s.CallNr%ruleCount]; s.Buffer != 0 && s.Args[rule.Arg] == s.Buffer {
		call.Buffer = arch.Addr(s.Buffer)
	}
	return call
}

// Start sets the routine's mode, and loads as many whole records as the caller has
// found to fit in MaxLoad.
func (c *Calls) Start(mode CallMode, records []byte) {
	s := c.shared
	s.Mode, s.Cursor, s.LastTSC = mode, uint64(c.addr(recordsAt)), 0
	if s.Limit = s.Cursor + recordsSize; mode == CallsReplayed {
		s.Limit = s.Cursor + uint64(copy(c.arena.memory[recordsAt:][:recordsSize], records))
	}
}

// MaxLoad is the most that Start takes.
const MaxLoad = recordsSize

// Take returns the records that were logged or replayed since Start, and the time
// of the last. They are valid until the next Start.
func (c *Calls) Take() ([]byte, clock.TSC) {
	s := c.shared
	records := c.Bytes(arch.Range{Start: c.addr(recordsAt), End: arch.Addr(s.Cursor)})
	s.Mode, s.Cursor = CallsExit, uint64(c.addr(recordsAt))
	return records, clock.TSC(s.LastTSC)
}

// Peek returns the records that have been logged and not yet taken, even while a thread logs more.
func (c *Calls) Peek() []byte {
	if c.shared.Mode != CallsRecorded {
		return nil
	}
	return c.Bytes(arch.Range{Start: c.addr(recordsAt), End: arch.Addr(atomic.LoadUint64(&c.shared.Cursor))})
}
