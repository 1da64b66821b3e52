package ptrace

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

// SyscallLen is the length of both `syscall` and `int $0x80`.
const SyscallLen = 2

const maxErrno = 4095

// Syscall makes a stopped thread run one system call, by the `syscall` instruction at gate
// (`int $0x80`, and i386 numbers, in 32-bit code). If the call fails, the error wraps its errno.
//
// The thread must not be inside a call of its own: not at a syscall-enter-stop, nor at a fork,
// clone or exec event. It is left at a signal-delivery-stop with its former registers, signal
// mask and siginfo, so an interrupted call restarts as it would have. Signals stay pending.
//
// The child of an injected fork is traced, and starts after gate with every signal but SIGTRAP
// blocked: see WaitForBirth. If the thread dies, the error wraps ESRCH and Wait reports the death.
func (t *Tracer) Syscall(tid TID, gate arch.Addr, number int, args ...uint64) (uint64, error) {
	defer t.Borrow(tid)()
	saved, err := tid.Registers()
	if err != nil {
		return 0, err
	}
	mask, maskErr := tid.SignalMask()
	info, infoErr := tid.Siginfo()
	if err := errors.Join(maskErr, infoErr); err != nil {
		return 0, err
	}
	if info.StopKind() == Exiting {
		return 0, tid.failure("run a system call in", unix.ESRCH)
	}
	regs := saved
	regs.Rip, regs.Rax, regs.OrigRax = uint64(gate), uint64(number), arch.NoSyscall
	regs.Eflags = regs.Eflags&^arch.TrapFlag | arch.ResumeFlag // no hardware breakpoint at gate
	for i, arg := range args {
		*regs.SyscallArg(i) = arg
	}
	// Linux resets the handler of a trap that it finds blocked.
	err = errors.Join(tid.SetSignalMask((^SignalSet(0)).Without(unix.SIGTRAP)), tid.SetRegisters(&regs))
	if err == nil {
		regs, err = t.stepThrough(tid, gate)
	}
	if errors.Is(err, unix.ESRCH) {
		return 0, err
	}
	if info.StopKind() != Signalled {
		info = NewSiginfo(unix.SIGTRAP)
	}
	if err := errors.Join(err, tid.SetRegisters(&saved), tid.SetSignalMask(mask), tid.SetSiginfo(&info)); err != nil {
		return 0, err
	}
	result := int64(regs.Rax)
	if regs.Is32Bit() {
		result, regs.Rax = int64(int32(result)), uint64(uint32(result))
	}
	if -maxErrno <= result && result < 0 {
		return 0, fmt.Errorf("system call %d in thread %d: %w", number, tid, unix.Errno(-result))
	}
	return regs.Rax, nil
}

// stepThrough runs the call at gate, and returns the registers that it leaves.
func (t *Tracer) stepThrough(tid TID, gate arch.Addr) (arch.Registers, error) {
	var intruders []unix.Signal // SIGSTOP and SIGTRAP, which the mask does not hold back
	defer func() {
		for _, signal := range intruders {
			_ = tid.Raise(signal) // fails only if the thread is gone
		}
	}()
	for {
		if err := tid.Step(0); err != nil {
			return arch.Registers{}, err
		}
		event, err := t.WaitAmong(func(other TID) bool { return other == tid || other.diesWith(tid) })
		switch {
		case err != nil:
			return arch.Registers{}, err
		case event.TID != tid || event.Gone() || event.Kind == Exiting || event.Kind == Execed:
			t.Defer(event)
			return arch.Registers{}, tid.failure("run a system call in", unix.ESRCH)
		case event.Kind != Signalled:
			continue
		}
		regs, regsErr := tid.Registers()
		info, infoErr := tid.Siginfo()
		switch err := errors.Join(regsErr, infoErr); {
		case err != nil:
			return regs, err
		case event.Signal == unix.SIGTRAP && regs.PC() == gate+SyscallLen:
			if info.Code() <= 0 { // our trap merged with one that was sent
				intruders = append(intruders, event.Signal)
			}
			if !WillRestart(&regs) {
				return regs, nil
			}
		case info.IsFault():
			return regs, fmt.Errorf("system call at %v in thread %d raised %s", gate, tid, unix.SignalName(event.Signal))
		default:
			intruders = append(intruders, event.Signal)
		}
	}
}

// diesWith reports whether the thread is at its exit stop because a leader's process has been killed.
// A leader that is stepped out of an exit stop which nobody has seen says nothing until the others have gone.
func (t TID) diesWith(leader TID) bool {
	if unix.Tgkill(int(leader), int(t), 0) != nil {
		return false
	}
	kind, err := t.StopKind()
	status, statusErr := t.ExitStatus()
	return err == nil && statusErr == nil && kind == Exiting && status.Signal == unix.SIGKILL
}

// The kernel's own results for an interrupted call, which no program sees.
const (
	restartSys    = 512 // ERESTARTSYS
	restartNoIntr = 513 // ERESTARTNOINTR
	restartNoHand = 514 // ERESTARTNOHAND
	restartBlock  = 516 // ERESTART_RESTARTBLOCK
)

// WillRestart reports whether the thread is in an interrupted system call, which the
// kernel runs again, from SyscallLen before the pc, unless a signal handler intervenes.
func WillRestart(regs *arch.Registers) bool {
	switch callError(regs) {
	case restartSys, restartNoIntr, restartNoHand, restartBlock:
		return true
	}
	return false
}

// RetryInterrupted edits the registers of a thread whose call, such as epoll_wait, gave EINTR
// because of a ptrace stop: the call restarts unless a signal handler runs. Its timeout starts
// afresh. The result says whether regs changed.
func RetryInterrupted(regs *arch.Registers) bool {
	closeCall := uint64(unix.SYS_CLOSE) // has done its work even when it gives EINTR
	if regs.Is32Bit() {
		closeCall = 6
	}
	if callError(regs) != int64(unix.EINTR) || regs.OrigRax == closeCall {
		return false
	}
	regs.Rax = 1<<64 - restartNoHand
	return true
}

func callError(regs *arch.Registers) int64 {
	switch {
	case int32(regs.OrigRax) < 0:
		return 0
	case regs.Is32Bit():
		return -int64(int32(regs.Rax))
	}
	return -int64(regs.Rax)
}

// CallError is the failure of a system call that the stub had a process make.
type CallError struct {
	Number uint64
	Errno  unix.Errno
}

func (e CallError) Error() string { return fmt.Sprintf("system call %d: %v", e.Number, e.Errno) }

