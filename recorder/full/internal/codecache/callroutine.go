//go:build amd64

package codecache

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

const (
	ruleCount = 512
	// descriptorClasses is the modulus by which the routine tells descriptors apart.
	descriptorClasses = 4096
)

// These are declared here for their offsets in go_asm.h.
type (
	rule      syscalls.Rule
	condition syscalls.Condition //nolint:unused // by the assembler
	input     syscalls.InputArg  //nolint:unused // by the assembler
	registers arch.Registers     //nolint:unused // by the assembler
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
	checksFromShared = checksAt - sharedAt
	headerArgs       = unsafe.Offsetof(eventlog.Header{}.Args)
	inputNote        = eventlog.Input
	pathInput        = syscalls.Path
	bytesInput       = syscalls.SentBytes
	messageInput     = syscalls.SentMessage
	maxPath          = syscalls.MaxPath
	maxSent          = syscalls.MaxSent
	sentPrefix       = syscalls.SentPrefix
	inputsRoom       = 2 * (effectHeaderSize + maxPath + 8)
	listedSize       = uint64(unsafe.Sizeof(listedRange{}))
	// stubSignals are those of which the stub must know whether they are blocked.
	stubSignals = 1<<(unix.SIGTRAP-1) | 1<<(unix.SIGBUS-1) | 1<<(unix.SIGSEGV-1) //nolint:unused // by the assembler
	// sitePC is how far before a call site's exit its guest pc is stored.
	sitePC = 9
)

// call translates an instruction of class Call:
//
//	      tick check; describe the call; jump to the routine
//	      the guest pc, as data
//	      int3             out of ticks
//	Site: int3             the routine returns here if it cannot help,
//	      set registers    and here if it has
func (t *translator) call(i *Instruction) {
	t.needBranchRoom()
	t.counterInR11()
	t.callRoutine(i, i.Kind)
	t.listBranch(i)
	t.finishCall(i)
}

// callRoutine emits all of that but the setting of registers.
func (t *translator) callRoutine(i *Instruction, kind eventlog.Kind) {
	s := t.shared
	t.spill(x86.RCX)
	t.operand(qword, opLea, x86.RCX, at(x86.R11, -1))
	stop := t.forward(opJrcxz)
	if kind == eventlog.Syscall {
		t.local(qword, opStore, x86.RAX, field(t.arena, &s.CallNr))
	} else {
		t.storeConstant(&s.CallNr, uint64(i.Number))
	}
	t.storeConstant(&s.CallKind, uint64(kind))
	if kind == vdsoCall {
		t.storeConstant(&s.Extra, uint64(t.guest.vdso.Return))
	}
	t.local(qword, opLea, x86.RCX, 0)
	site := t.here() - 4
	t.mapPC(inside) // so that the routine is never single-stepped
	t.jump(t.routines.callEnter)
	t.u64(uint64(i.PC))
	t.land(stop)
	t.exit(exitTick)
	t.retarget(site, t.here())
	t.state = 0
	t.exit(exitStep)
}

func (t *translator) storeConstant(to *uint64, value uint64) {
	t.constant(x86.RCX, value)
	t.local(qword, opStore, x86.RCX, field(t.arena, to))
}

// finishCall emits what FinishCall does.
func (t *translator) finishCall(i *Instruction) {
	s := t.shared
	result := field(t.arena, &s.Result)
	switch i.Kind {
	case eventlog.Syscall:
		t.local(qword, opLoad, x86.RAX, result)
		t.local(qword, opLoad, x86.RCX, field(t.arena, &s.Extra))
		t.local(qword, opStore, x86.RCX, t.spillSlot(x86.R11))
		t.constant(x86.RCX, uint64(i.End()))
	case eventlog.VDSOCall:
		t.local(qword, opLoad, x86.RAX, result)
		t.jumpTo(t.guest.vdso.Return)
	case eventlog.Rdtscp:
		t.local(dword, opLoad, x86.RCX, field(t.arena, &s.Extra))
		fallthrough
	default:
		t.local(dword, opLoad, x86.RAX, result)
		t.local(dword, opLoad, x86.RDX, result+4)
	}
}

// emitCallWrapper emits what saves and restores the guest around callBody.
func (r *routines) emitCallWrapper() {
	site := field(r.arena, &r.shared.Site)
	r.shared.Rules[numberRdtsc].Enabled, r.shared.Rules[numberRdtscp].Enabled = true, true
	for _, errno := range append([]unix.Errno{unix.EINTR}, syscalls.LateErrors...) {
		r.shared.LateErrors[errno] = true
	}
	r.callEnter = r.here()
	r.local(qword, opStore, x86.RCX, site)
	for reg := range x86.Reg(16) {
		if reg != x86.RCX {
			r.local(qword, opStore, reg, r.saveSlot(reg))
		}
	}
	r.local(qword, opLea, x86.RBX, sharedAt)
	r.saveFlags()
	r.bytes(opCld, opCall)
	r.rel32(r.callBody)
	r.local(qword, opAdd, x86.RAX, site)
	r.local(qword, opSub, x86.RAX, r.saveSlot(x86.R11))
	r.restoreFlags()
	for reg := range x86.Reg(16) {
		r.local(qword, opLoad, reg, r.saveSlot(reg))
	}
	r.callLeave = r.here()
	r.local(dword, opGroup5, digitJump, site)
}
