package native

import (
	"errors"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// absorb takes note of an event. It lets a thread run on only to die, or to a stop that is due at once.
func (p *Process) absorb(event ptrace.Event) error {
	t := p.threads[event.TID]
	switch {
	case event.Gone():
		return p.reaped(t, event)
	case event.Kind == ptrace.Execed:
		return p.execed(t)
	case t == nil && event.Kind == ptrace.Exiting:
		// Its creator was killed before it could tell of it, and the process cannot end without it.
		_ = event.TID.Continue(0) // fails only if it is gone
		return nil
	case t == nil || t.state == dying:
		return nil
	case event.Kind == ptrace.Exiting:
		return p.exiting(t)
	}
	return t.tolerateDeath(p.stopped(t, event))
}

func (p *Process) stopped(t *thread, event ptrace.Event) error {
	interrupted := t.interrupted
	t.arrive(event.Kind)
	parked := event.Kind == ptrace.Interrupted || event.Kind == ptrace.GroupStop
	if parked {
		if queued, err := t.tid.FaultQueued(); err != nil || queued {
			return errors.Join(err, t.start(t.motion, 0))
		}
	}
	p.ready = append(p.ready, t)
	exits := p.clearWay(t)
	if _, err := t.registers(); err != nil {
		return err
	}
	if err := t.restoreMask(); err != nil {
		return err
	}
	t.leaveDetour()
	p.checkGuards(t)

	switch event.Kind {
	case ptrace.Signalled:
		return p.signalled(t, exits)
	case ptrace.SyscallStop:
		return p.syscallStop(t, interrupted)
	case ptrace.Forked, ptrace.Vforked, ptrace.Cloned:
		return p.cloned(t, event.Kind)
	case ptrace.VforkDone:
		p.keep(t, inferior.Stop{Reason: inferior.VforkDone})
		p.reclaimMemory(t)
	default:
		// As with gdbserver, a job-control stop does not hold a thread that the client resumed.
		p.retryCall(t)
	}
	return nil
}

func (p *Process) catches(call int) bool {
	return p.settings.CatchSyscall != nil && p.settings.CatchSyscall(call)
}

func (p *Process) syscallStop(t *thread, interrupted bool) error {
	entering, err := t.tid.EnteringSyscall()
	if err != nil {
		return err
	}
	if number := int32(t.regs.OrigRax); entering || number >= 0 { // sigreturn erases the number
		t.call = int(number)
	}
	t.followRetry(entering)
	if entering {
		t.phase, t.excusedAt = enteringCall, 0
		if !t.reentering && !t.action.Step && p.catches(t.call) {
			p.keep(t, inferior.Stop{Reason: inferior.SyscallEntry, Syscall: t.call})
		}
		t.reentering = false
		return nil
	}
	p.guards.release(t)
	if interrupted {
		p.retryCall(t)
		if t.reentering = ptrace.WillRestart(&t.regs); t.reentering {
			return nil
		}
	}
	if t.action.Step {
		p.finishStep(t)
	} else if p.catches(t.call) {
		p.keep(t, inferior.Stop{Reason: inferior.SyscallReturn, Syscall: t.call})
	}
	return nil
}

// leaveCall brings a thread out of the kernel: it backs out of a call that it is entering,
// or else finishes the one that it is in. The thread runs no instruction.
func (p *Process) leaveCall(t *thread) error {
	regs, err := t.registers()
	if err != nil {
		return err
	}
	if t.phase == enteringCall && int32(regs.OrigRax) >= 0 {
		regs.Rax, regs.OrigRax = regs.OrigRax, arch.NoSyscall
		t.jump(regs.PC() - ptrace.SyscallLen)
		t.reentering, t.excusedAt = true, regs.PC()
	}
	if err := errors.Join(t.tid.Interrupt(), t.start(freely, 0)); err != nil {
		return err
	}
	t.interrupted = true
	return p.halt(func(other *thread) bool { return other == t && t.state == running })
}
