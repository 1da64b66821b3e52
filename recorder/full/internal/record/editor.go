//go:build amd64

package record

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// editor is the inferior.State of the stopped process. What the user changes is an event like any other.
type editor struct {
	*addressSpace
	log *eventWriter
}

// Registers shows a task whose entry to a call has been reported as the kernel would: inside the call.
func (e *editor) Registers(tid ptrace.TID) (arch.Registers, error) {
	regs, err := e.ThreadRegisters(tid)
	if t := e.byID[tid]; err == nil && (t.announced && t.call == nil || t.phase >= atVfork) {
		regs = insideCall(regs, regs.Rax, unix.ENOSYS)
	}
	return regs, err
}

func (e *editor) SetRegisters(tid ptrace.TID, regs arch.Registers) error {
	t, err := e.editable(tid)
	shown, _ := e.Registers(tid)
	if err != nil || regs == shown {
		return err
	}
	past := shown
	past.Rip++
	if t.claimedTrap == shown.PC() && tid == e.Current && regs == past {
		return e.finishTrap(t, regs)
	}
	// The kernel refuses some values, and corrects others.
	if err := tid.SetRegisters(&regs); err != nil {
		return err
	}
	regs, err = tid.Registers()
	if err != nil {
		return err
	}
	t.announced = e.atCallEntry(&regs)
	if t.announced { // to the history it stands before the call
		regs.Rip, regs.Rax = regs.Rip-arch.SyscallLen, regs.OrigRax
	}
	setCallAside(t)
	e.dropCall(t)
	if regs.Rip != shown.Rip {
		t.passed, t.needsStub = false, false
	}
	takeCallBack(e.addressSpace, t, regs)
	return e.log.commit(e.log.withRegisters(e.log.edit(), tid, regs))
}

// finishTrap takes the client's moving a task past an int3 that it has found to be the program's own.
// The history gets what would have happened without a client: the instruction, and then its signal.
func (e *editor) finishTrap(t *task, regs arch.Registers) error {
	if err := e.log.commit(e.log.withRegisters(e.log.event(eventlog.Instruction, eventlog.AtExit), t.TID, regs)); err != nil {
		return err
	}
	t.moved()
	info := ptrace.NewBreakpointSiginfo()
	t.reported = &info
	return e.log.commitSignal(t, info)
}

// atCallEntry reports whether regs are such as Registers shows on entry to a call.
func (e *editor) atCallEntry(regs *arch.Registers) bool {
	return regs.OrigRax != arch.NoSyscall && regs.Rax == syscalls.Failure(unix.ENOSYS) &&
		string(e.ReadSome(arch.Span(regs.PC()-arch.SyscallLen, arch.SyscallLen))) == "\x0f\x05"
}

func (e *editor) editable(tid ptrace.TID) (*task, error) {
	if _, err := e.Thread(tid); err != nil {
		return nil, err
	}
	if t := e.byID[tid]; t.isStopped() {
		return t, nil
	}
	return nil, fmt.Errorf("thread %d is inside a system call, and cannot be changed until that returns", tid)
}

func (e *editor) ExtraRegisters(tid ptrace.TID) (arch.ExtraRegisters, error) {
	return tid.ExtraRegisters()
}

func (e *editor) SetExtraRegisters(tid ptrace.TID, state arch.ExtraRegisters) error {
	t, err := e.editable(tid)
	if err != nil {
		return err
	}
	if err := tid.SetExtraRegisters(state); err != nil {
		return err
	}
	record, err := e.log.withXState(e.log.edit(), t)
	return errors.Join(err, e.log.commit(record))
}

func (e *editor) Siginfo(tid ptrace.TID) (ptrace.Siginfo, error) {
	if t := e.byID[tid]; t != nil && t.reported != nil {
		return *t.reported, nil
	}
	return e.ThreadSiginfo(tid)
}

func (e *editor) SetSiginfo(tid ptrace.TID, info ptrace.Siginfo) error {
	t, err := e.editable(tid)
	if err == nil && (t.reported != nil || info.Signal() != unix.SIGTRAP) {
		t.reported = &info
	}
	return err
}

func (e *editor) ReadMemory(addr arch.Addr, buffer []byte) (int, error) {
	return e.Memory.Read(addr, buffer)
}

func (e *editor) WriteMemory(addr arch.Addr, data []byte) error {
	r := arch.Span(addr, uint64(len(data)))
	if r.Overlaps(e.Cache.Range()) {
		return fmt.Errorf("%v is the recorder's own memory", addr)
	}
	err := e.Memory.Write(addr, data)
	e.NoteWrite(r, e.NextVersion())
	return errors.Join(err, e.log.commitEdit(e.log.withMemory(e.log.edit(), r)))
}
