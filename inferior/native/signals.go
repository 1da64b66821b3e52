package native

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// signalled sorts a signal into the engine's own, the client's and the program's.
func (p *Process) signalled(t *thread, exits []arch.Addr) error {
	info, err := t.tid.Siginfo()
	if err != nil {
		return err
	}
	if info.StopKind() == ptrace.Exiting {
		return errKilled
	}
	if p.guardFault(t, &info) {
		return nil
	}
	p.guards.release(t)
	if info.Signal() == unix.SIGTRAP {
		if ours, err := p.trapped(t, info.Code(), exits); ours || err != nil {
			return err
		}
	}
	p.retryCall(t) // untraced, a signal that is ignored would not have woken the call
	if info.IsFault() {
		if slot := t.faultedIn; slot != 0 && info.Addr() == slot {
			info.SetAddr(t.regs.PC())
		}
		t.excusedAt = 0
	}
	switch {
	case t.reclaim(&info):
	case p.settings.PassSignals.Has(info.Signal()) && !t.action.Step:
		t.deliver = append(t.deliver, info)
	default:
		p.keepSignal(t, info)
	}
	return nil
}

// trapped reports whether a SIGTRAP was the engine's doing, and if so acts on it.
func (p *Process) trapped(t *thread, code int32, exits []arch.Addr) (bool, error) {
	stepping := t.motion == oneStep
	switch code {
	case ptrace.CodeKernel:
		return p.hitInt3(t, exits), nil
	case ptrace.CodeTrapHardware:
		return true, p.hitSlots(t)
	case ptrace.CodeTrapTrace:
		if !stepping {
			return false, nil
		}
		p.completeInstruction(t)
		if err := p.hitSlots(t); err != nil {
			return true, err
		}
	case ptrace.CodeTrapBreakpoint:
		if !stepping {
			return false, nil
		}
		if p.retryCall(t); ptrace.WillRestart(&t.regs) {
			return true, nil // the step is over only when the call is
		}
	case ptrace.CodeTrapHandler:
		t.atSignal = false
	default:
		return false, nil
	}
	p.finishStep(t)
	return true, nil
}

// finishStep follows one instruction of a thread.
func (p *Process) finishStep(t *thread) {
	if !t.action.Step || t.kept > 0 {
		return
	}
	if t.midRange = t.action.Range.Contains(t.regs.PC()); !t.midRange {
		p.keep(t, inferior.Stop{Reason: inferior.Stepped})
	}
}

// acceptSignal takes the client's verdict on the signal that it was told of.
func (t *thread) acceptSignal(signal unix.Signal) {
	switch {
	case signal == 0:
	case t.reported != nil && t.reported.Signal() == signal:
		t.deliver = append(t.deliver, *t.reported)
	default:
		t.deliver = append(t.deliver, ptrace.NewSiginfo(signal))
	}
	t.reported = nil
}

// signalDue reports whether the thread is to be given a signal when it next starts. One that is
// passing a breakpoint does that first, or it would hit it again on return from the handler.
func (t *thread) signalDue() bool { return len(t.deliver) > 0 && t.excusedAt == 0 && t.detour == nil }

// nextSignal returns the signal to resume the thread with. A stop delivers one at most, and
// some stops none, so the rest are raised again and put right when they come back.
func (t *thread) nextSignal() (signal unix.Signal, err error) {
	if !t.signalDue() {
		return 0, nil
	}
	due := t.deliver
	t.deliver = nil
	if t.atSignal {
		signal, err = due[0].Signal(), t.tid.SetSiginfo(&due[0])
		due = due[1:]
	}
	for _, info := range due {
		if err == nil {
			err = t.tid.Raise(info.Signal())
			t.raised = append(t.raised, info)
		}
	}
	return signal, err
}

// reclaim recognises a signal that nextSignal raised, and puts the original first in line.
func (t *thread) reclaim(info *ptrace.Siginfo) bool {
	i := slices.IndexFunc(t.raised, func(original ptrace.Siginfo) bool { return original.Signal() == info.Signal() })
	if i < 0 || info.Code() != ptrace.CodeThreadKill || int(info.Sender()) != os.Getpid() {
		return false
	}
	t.deliver = slices.Insert(t.deliver, 0, t.raised[i])
	t.raised = slices.Delete(t.raised, i, i+1)
	return true
}
