package full

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// The live process's inferior.State. What the user changes is an event like any other.

func (l *live) Registers(tid ptrace.TID) (arch.Registers, error) {
	regs, err := l.ThreadRegisters(tid)
	if t := l.tasks[tid]; err == nil && (t.announced && t.call == nil || t.phase >= atVfork) {
		regs = atEntry(regs)
	}
	return regs, err
}

// atEntry shows a thread that stands at a syscall instruction as the kernel shows it on entry.
func atEntry(regs arch.Registers) arch.Registers {
	regs.OrigRax = regs.Rax
	codecache.FinishCall(&regs, &eventlog.Header{Kind: eventlog.Syscall, Result: syscalls.Failure(unix.ENOSYS)})
	return regs
}

func (l *live) SetRegisters(tid ptrace.TID, regs arch.Registers) error {
	t, err := l.editable(tid)
	shown, _ := l.Registers(tid)
	if err != nil || regs == shown {
		return err
	}
	// The kernel refuses some values, and corrects others.
	if err := tid.SetRegisters(&regs); err != nil {
		return err
	}
	if regs, err = tid.Registers(); err != nil {
		return err
	}
	if t.announced = false; regs.OrigRax != arch.NoSyscall && regs.Rax == syscalls.Failure(unix.ENOSYS) && l.isSyscall(regs.PC()-ptrace.SyscallLen) {
		regs.Rip, regs.Rax, t.announced = regs.Rip-ptrace.SyscallLen, regs.OrigRax, true
	}
	if l.dropCall(t); regs.Rip != shown.Rip {
		t.passed, t.needsStub = false, false
	}
	return l.commit(l.withRegisters(l.event(eventlog.Edit, 0), tid, regs))
}

func (l *live) isSyscall(pc arch.Addr) bool {
	return string(l.ReadSome(arch.Span(pc, ptrace.SyscallLen))) == "\x0f\x05"
}

func (l *live) editable(tid ptrace.TID) (*liveThread, error) {
	if _, err := l.Thread(tid); err != nil {
		return nil, err
	}
	if t := l.tasks[tid]; t.phase == parked {
		return t, nil
	}
	return nil, fmt.Errorf("thread %d is inside a system call, and cannot be changed until that returns", tid)
}

func (l *live) XState(tid ptrace.TID) (arch.XState, error) { return tid.XState() }

func (l *live) SetXState(tid ptrace.TID, state arch.XState) error {
	if _, err := l.editable(tid); err != nil {
		return err
	}
	if err := tid.SetXState(state); err != nil {
		return err
	}
	record, err := l.withXState(l.event(eventlog.Edit, 0), tid)
	return errors.Join(err, l.commit(record))
}

func (l *live) Siginfo(tid ptrace.TID) (ptrace.Siginfo, error) {
	if t := l.tasks[tid]; t != nil && t.reported != nil {
		return *t.reported, nil
	}
	return l.ThreadSiginfo(tid)
}

func (l *live) SetSiginfo(tid ptrace.TID, info ptrace.Siginfo) error {
	t, err := l.editable(tid)
	if err == nil && (t.reported != nil || info.Signal() != unix.SIGTRAP) {
		t.reported = &info
	}
	return err
}

func (l *live) ReadMemory(addr arch.Addr, buffer []byte) (int, error) {
	return l.Memory.Read(addr, buffer)
}

func (l *live) WriteMemory(addr arch.Addr, data []byte) error {
	r := arch.Span(addr, uint64(len(data)))
	if r.Overlaps(l.Cache.Range()) {
		return fmt.Errorf("%v is the recorder's own memory", addr)
	}
	err := l.Memory.Write(addr, data)
	l.NoteWrite(r, l.NextVersion())
	return errors.Join(err, l.commitEdit(l.withMemory(l.event(eventlog.Edit, 0), r)))
}
