package native

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/sandbox"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// inspector is the process's inferior.State.
type inspector struct {
	group     *threadGroup
	image     *image
	protector *protector
}

// Registers reads a stopped thread's general registers.
func (in *inspector) Registers(tid ptrace.TID) (arch.Registers, error) {
	t, err := in.group.stoppedThread(tid)
	if err != nil {
		return arch.Registers{}, err
	}
	_, err = t.registers()
	return t.regs, err
}

// SetRegisters writes a stopped thread's general registers.
func (in *inspector) SetRegisters(tid ptrace.TID, regs arch.Registers) error {
	t, err := in.group.stoppedThread(tid)
	if err != nil {
		return err
	}
	if t.wouldSkipCall(&regs) && !sandbox.Permits(tid, syscalls.Host(regs.Is32Bit()), sandbox.Skipped) {
		return errors.New("this would cancel the thread's system call, for which its seccomp filter may kill the program: step past the call first")
	}
	t.regsValid, t.regsDirty = false, false // the kernel may mask what it is given
	if t.retry.rest != nil {                // these may be the call's registers again, after a function of the client's
		t.noteRegisters(&t.retry.regs)
	}
	return tid.SetRegisters(&regs)
}

// wouldSkipCall goes by the stack pointer too. A client that calls a function sets that first, while it can still give up cleanly.
func (t *thread) wouldSkipCall(wanted *arch.Registers) bool {
	if t.phase != enteringCall {
		return false
	}
	now, err := t.registers()
	return err == nil && (wanted.SyscallNumber() < 0 || wanted.SP() != now.SP() || wanted.PC() != now.PC())
}

// ExtraRegisters reads a stopped thread's floating-point and vector registers.
func (in *inspector) ExtraRegisters(tid ptrace.TID) (arch.ExtraRegisters, error) {
	t, err := in.group.stoppedThread(tid)
	if err != nil {
		return nil, err
	}
	if t.state == running {
		return t.vforkExtraRegisters, nil
	}
	return tid.ExtraRegisters()
}

// SetExtraRegisters writes a stopped thread's floating-point and vector registers.
func (in *inspector) SetExtraRegisters(tid ptrace.TID, state arch.ExtraRegisters) error {
	if _, err := in.group.stoppedThread(tid); err != nil {
		return err
	}
	return tid.SetExtraRegisters(state)
}

// Siginfo describes the signal that a thread stopped with.
func (in *inspector) Siginfo(tid ptrace.TID) (ptrace.Siginfo, error) {
	t, err := in.group.stoppedThread(tid)
	switch {
	case err != nil:
		return ptrace.Siginfo{}, err
	case t.reported != nil:
		return *t.reported, nil
	}
	// A signal that the client was not told of is the engine's own, or is still to come. gdb
	// writes back what it reads here after a call, which would make it the program's.
	info, err := tid.Siginfo()
	if err == nil && info.Signal() != unix.SIGTRAP && info.StopKind() == ptrace.Signalled {
		info = ptrace.NewSiginfo(unix.SIGTRAP)
	}
	return info, err
}

// SetSiginfo replaces what the program is told if it is given the thread's signal.
func (in *inspector) SetSiginfo(tid ptrace.TID, info ptrace.Siginfo) error {
	t, err := in.group.stoppedThread(tid)
	if err == nil {
		t.reported = &info
	}
	return err
}

// ReadMemory reads the program's memory, with nothing of the engine's in it.
func (in *inspector) ReadMemory(addr arch.Addr, buffer []byte) (int, error) {
	return in.image.space.read(addr, buffer)
}

// WriteMemory writes the program's memory, beneath any breakpoint. No watchpoint reports it.
func (in *inspector) WriteMemory(addr arch.Addr, data []byte) error {
	written := arch.Span(addr, uint64(len(data)))
	err := in.image.space.write(addr, data)
	if err != nil && in.image.guards.anyClosed(written) { // a tracer can force only private pages
		err = in.protector.withGuardsOpen(written, func() error { return in.image.space.write(addr, data) })
	}
	in.image.watch.refresh(in.image.space, written)
	in.image.guards.refresh(in.image.space, written)
	return err
}
