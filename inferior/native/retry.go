package native

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/restart"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// retry is a thread's system call that a stop has ended early, and that the engine follows to its
// end. At every stop but a step's entry, the thread has the program's own registers.
type retry struct {
	// rest stays when it has finished, until the thread moves on: a further stop must not revive it.
	rest *restart.Call
	regs arch.Registers // the program's, after the call
	// inStep says that the thread has the registers of a step, whose call is stepNumber.
	inStep     bool
	stepNumber int
	// setAside says that it has run with other registers. A debugger that called a function will put them back.
	setAside bool
}

// callStart tells when a thread's system call began.
type callStart struct {
	known  clock.Time        // or 0
	seized func() clock.Time // until its first stop
	sleeps *restart.Sleeps
}

func (t *thread) callBegan() clock.Time {
	switch start := &t.callStart; {
	case start.known != 0:
		return start.known
	case start.sleeps != nil:
		return start.sleeps.Began(t.tid)
	}
	return clock.Now()
}

// atRetry reports whether the cached registers are those that the followed call has left.
func (t *thread) atRetry() bool {
	now, then := &t.regs, &t.retry.regs
	return t.retry.rest != nil && now.PC() == then.PC() && now.SP() == then.SP() && now.SyscallNumber() == then.SyscallNumber() &&
		now.SyscallResult() == then.SyscallResult() && restart.Args(now) == restart.Args(then)
}

// retrying reports whether the thread is between two steps.
func (t *thread) retrying() bool { return t.atRetry() && !t.retry.rest.Finished() }

// followsRetry reports whether the thread has to stop at its next system call.
func (t *thread) followsRetry() bool { return t.retry.rest != nil && !t.retry.setAside }

func (t *thread) caller(s *space, interrupted bool) restart.Caller {
	return restart.Caller{TID: t.tid, Memory: s.memory, Args: restart.Args(&t.retry.regs), Interrupted: interrupted}
}

// retryCall begins to follow the call that the thread has just left, if the stop may have ended that early.
func (t *thread) retryCall(s *space, interrupted bool) {
	if t.regs.SyscallNumber() < 0 || t.atRetry() {
		return
	}
	result := t.regs.SyscallResult()
	rest := t.unfinishedCall(&t.regs, t.callBegan, func() bool { return interrupted || t.woken() })
	if rest == nil || !restart.FollowsCall(&t.regs, s.read) {
		return
	}
	t.retry = retry{rest: rest, regs: t.regs}
	rest.Returned(t.caller(s, interrupted), result)
	t.showRetry()
}

// mayHaveEndedEarly reports, at a system call stop, whether a retry could be due. A signal can wake one
// thread and be taken by another, and then no further stop comes.
func (t *thread) mayHaveEndedEarly() bool {
	regs, err := t.tid.Registers()
	t.noteRegisters(&regs)
	return err == nil && t.unfinishedCall(&regs, clock.Now, t.woken) != nil
}

// unfinishedCall returns nil if the call that regs have just left needs no help of the engine's.
func (t *thread) unfinishedCall(regs *arch.Registers, began func() clock.Time, woken func() bool) *restart.Call {
	is32Bit, number, args, result := regs.Is32Bit(), regs.SyscallNumber(), restart.Args(regs), regs.SyscallResult()
	if sleep := restart.NewSleep(t.tid, is32Bit, number, args, result, began); sleep != nil {
		return sleep
	}
	return restart.New(is32Bit, number, args, result, began, woken)
}

func (t *thread) woken() bool { return t.interrupted || t.tid.HasPending() }

// followCallsAfter follows a signal that is being passed on. If it is ignored more may come, and on its way out of
// this stop the thread would take one that has woken another. So for a while all stop at their calls.
func (g *threadGroup) followCallsAfter(t *thread, info *ptrace.Siginfo) {
	const stops = 32
	if len(g.living) == 1 || info.IsFault() || info.Code() == ptrace.CodeThreadKill {
		return
	}
	if status, err := procfs.ReadStatus(t.tid); err != nil || status.Caught.Has(info.Signal()) {
		return
	}
	for _, other := range g.living {
		if other.mode == freely && other.stopsAtRisk == 0 && !other.mask.follows {
			other.interrupt()
		}
		other.stopsAtRisk = stops
	}
}

func (t *thread) showRetry() {
	t.retry.regs.SetSyscallResult(t.retry.rest.Result())
	t.regs, t.regsDirty, t.retry.inStep = t.retry.regs, true, false
}

// updateRetry comes first at each stop. It takes the outcome of a step.
func (t *thread) updateRetry(s *space, kind ptrace.EventKind, interrupted bool) error {
	t.noteFirstStop(s)
	t.hidden.rewound = t.hidden.rewound && kind != ptrace.SyscallStop
	if !t.retry.inStep {
		// Registers that it has come by itself belong to another call.
		if t.retry.rest != nil && t.atRetry() == t.retry.setAside {
			t.setRetryAside()
		}
		return nil
	}
	if kind == ptrace.SyscallStop {
		entering, err := t.tid.EnteringSyscall()
		if entering {
			t.insistOnStep()
		}
		if entering || err != nil {
			return err
		}
	}
	if t.regs.PC() == t.retry.regs.PC() {
		t.retry.rest.Returned(t.caller(s, interrupted), t.regs.SyscallResult())
	}
	t.reentering, t.stepOverAt = false, 0
	t.showRetry()
	return nil
}

func (t *thread) setRetryAside() {
	if t.retry.setAside || t.retry.rest.Finished() {
		t.retry = retry{}
	} else {
		t.retry.setAside = true
	}
}

// noteFirstStop finds out, of a thread that has just been attached to, since when it has been in its call.
func (t *thread) noteFirstStop(s *space) {
	began := t.callStart.seized
	if began == nil {
		return
	}
	t.callStart.seized = nil
	t.recoverCall(s)
	if since, ok := restart.Reclaim(s.memory, &t.regs); ok {
		t.callStart.known, t.regsDirty = since, true
	} else if currentCall(&t.regs).Restart(restart.Args(&t.regs)) != (syscalls.Restart{}) || t.unfinishedCall(&t.regs, clock.Now, t.woken) != nil {
		t.callStart.known = began()
	}
}

// continueRetry readies a thread that is about to start for the next step of its call, if it has one.
func (t *thread) continueRetry(s *space) error {
	if t.retry.rest == nil || t.retry.inStep {
		return nil
	}
	if _, err := t.registers(); err != nil {
		return err
	}
	t.retry.setAside = !t.atRetry()
	if !t.retrying() {
		return nil
	}
	masks := t.throttle.starved && t.atSignal && !t.action.Step // a timer's signal, which has no handler
	if t.signalDue() && !masks {                                // the kernel delivers it and stops again, by when a handler has changed the registers
		t.interrupted = true
		return t.tid.Interrupt()
	}
	t.retry.regs = t.regs
	step := t.retry.rest.Next(t.caller(s, false), restart.StackRoom(&t.regs))
	if t.retry.rest.Finished() {
		t.showRetry()
		return nil
	}
	t.regs.PrepareSyscall(t.regs.SyscallGate(), step.Number)
	step.Load(&t.regs)
	t.retry.stepNumber = step.Number
	t.regsDirty, t.retry.inStep, t.reentering, t.midRange = true, true, true, false
	if s.sites[t.regs.PC()] != nil {
		t.stepOverAt = t.regs.PC()
	}
	return nil
}
