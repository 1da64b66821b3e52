package native

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/restart"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// hiddenCall keeps what an ARM kernel does not show of a thread's system call, once that is past its exit stop.
// Where ptrace.ShowsCalls, nothing here does anything.
type hiddenCall struct {
	// last is the registers at the latest stop. unseen says that the thread may have made calls since.
	last   *arch.Registers
	unseen bool
	// handlerSP is the stack pointer that a signal's handler is to return to, just after a call.
	handlerSP arch.Addr
	// suspended, unless nil, is the registers with which the kernel was to restart the call.
	// forgotten says that it no longer knows, since the thread has made a call of ours.
	suspended *arch.Registers
	forgotten bool
	// rewound says that the kernel would make restart_syscall, were the thread to go on with its call.
	rewound bool
}

// noteRegisters is given the registers whenever they are read or written, and adds the call if the thread is still leaving it.
func (t *thread) noteRegisters(regs *arch.Registers) {
	const stopsAfterHandler = 2
	if ptrace.ShowsCalls {
		return
	}
	h := &t.hidden
	if last := h.last; last != nil && regs.SyscallNumber() < 0 &&
		regs.PC() == last.PC() && regs.SP() == last.SP() && regs.SyscallResult() == last.SyscallResult() {
		regs.NoteSyscall(last.SyscallNumber(), *last.SyscallArg(0))
	}
	h.last = nil
	if regs.SyscallNumber() >= 0 {
		h.last = new(*regs)
	}
	switch {
	case !regs.HidesRegister():
	case ptrace.WillRestart(regs):
		h.suspended, h.forgotten = h.last, false
	case regs.SyscallNumber() < 0 && regs.SP() == h.handlerSP:
		h.handlerSP, t.stopsAtRisk = 0, min(t.stopsAtRisk, stopsAfterHandler)
	default:
		h.suspended = nil
	}
}

// noteStart is told whether the thread will stop at its calls.
func (t *thread) noteStart(followed bool) {
	if ptrace.ShowsCalls {
		return
	}
	t.hidden.unseen = !followed && (!t.interrupted || t.phase != outsideCall)
	if t.hidden.unseen {
		t.hidden = hiddenCall{unseen: true}
	}
}

// recoverCall finds out, at a signal's stop or an interrupt's, which call a thread is leaving.
func (t *thread) recoverCall(s *space) {
	if !t.hidden.unseen || t.regs.SyscallNumber() >= 0 {
		return
	}
	if restart.FollowsCall(&t.regs, s.read) {
		t.tid.RecoverCall(&t.regs)
		t.noteRegisters(&t.regs)
	} else {
		t.recoverSleep(s)
	}
}

// prepareHandler precedes the delivery of a signal to a thread that may be in a call. It follows the thread's calls
// until the handler returns, or recoverCall could take that return for the call's own.
func (k *actionKeeper) prepareHandler(t *thread) error {
	const handlerStops = 512
	if ptrace.ShowsCalls || !t.signalDue() || !t.atSignal {
		return nil
	}
	regs, err := t.registers()
	if err != nil || !restart.FollowsCall(regs, k.image.space.read) && !k.image.space.atSyscall(t) {
		return err
	}
	signal := t.deliver[0].Signal()
	status, err := procfs.ReadStatus(t.tid)
	if err != nil || !(status.Caught &^ status.Blocked).Has(signal) {
		return nil
	}
	if t.hidden.handlerSP == 0 || t.stopsAtRisk == 0 {
		t.hidden.handlerSP = regs.SP()
	}
	t.stopsAtRisk = handlerStops
	if !t.isSuspended() || !t.hidden.forgotten {
		return nil
	}
	restarts, err := k.restartsAfterHandler(t, signal)
	if err == nil && !restarts {
		t.regs, t.regsDirty = *t.hidden.suspended, true
		t.regs.SetSyscallResult(-int64(unix.EINTR))
	}
	return err
}

// isSuspended reports whether the cached registers are those with which the suspended call is to start again.
func (t *thread) isSuspended() bool {
	call := t.hidden.suspended
	return call != nil && t.regs.CodePC() == call.SyscallGate() && t.regs.SP() == call.SP()
}

// restartsAfterHandler decides as the kernel would have.
func (k *actionKeeper) restartsAfterHandler(t *thread, signal unix.Signal) (restarts bool, err error) {
	const ifFlagged, always, restartFlag = 512, 513, 0x10000000 // ERESTARTSYS, ERESTARTNOINTR, SA_RESTART
	if errno := syscalls.Errno(uint64(t.hidden.suspended.SyscallResult())); errno != ifFlagged {
		return errno == always, nil
	}
	restarts = true
	err = k.withRoom(t, func(room arch.Addr) error {
		_, flags, err := k.readAction(t, signal, room)
		restarts = err != nil || flags&restartFlag != 0
		return err
	})
	return restarts, err
}

// beforeOwnCall keeps a sleep's remaining time, which the kernel is about to lose sight of.
func (t *thread) beforeOwnCall() {
	if t.isSuspended() && syscalls.Errno(uint64(t.hidden.suspended.SyscallResult())) == syscalls.RestartFromBlock {
		t.regs.PrepareSyscall(t.regs.CodePC(), syscalls.Host(t.regs.Is32Bit()).Number("restart_syscall"))
		t.regsDirty = true
	}
}

// afterOwnCall reads the registers anew, as the thread is now at another kind of stop.
func (t *thread) afterOwnCall() error {
	if ptrace.ShowsCalls {
		return nil
	}
	t.regsValid, t.hidden.forgotten = false, true
	_, err := t.registers()
	return err
}

// mayBeSuspended reports whether a call of ours could cost a thread the restart of one of its own, about which nothing is known.
func (t *thread) mayBeSuspended(s *space) bool {
	return !ptrace.ShowsCalls && t.phase == outsideCall && !t.reentering && !t.isSuspended() && !t.signalDue() && s.atSyscall(t)
}

// revealRegisters takes a thread out of a system call stop, in which the client would see a false register, and a
// result that it could not put back after calling a function. A thread that was caught entering its call stays there.
func (h *halter) revealRegisters(t *thread) error {
	if ptrace.ShowsCalls || t.state != stopped || t.phase == enteringCall && t.caught {
		return nil
	}
	if kind, err := t.tid.StopKind(); err != nil || kind != ptrace.SyscallStop {
		return t.tolerateDeath(err)
	}
	return t.tolerateDeath(h.leaveCall(t))
}

func (h *halter) revealAllRegisters() (err error) {
	if ptrace.ShowsCalls {
		return nil
	}
	for _, t := range slices.Clone(h.group.living) {
		if !t.regsValid || t.regs.HidesRegister() {
			err = errors.Join(err, h.revealRegisters(t))
		}
	}
	return err
}
