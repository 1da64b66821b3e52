package native

import (
	"errors"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// dispatcher brings a thread's state up to date at each event, and hands the event to its handler.
type dispatcher struct {
	group    *threadGroup
	image    *image
	stops    *stopQueue
	settings *inferior.Settings
	traps    *trapHandler
	writes   *guardChecker
	clones   *cloneHandler
	exits    *exitHandler
}

// dispatch takes note of an event. It lets a thread run on only to die, or to a stop that is due at once.
func (d *dispatcher) dispatch(event ptrace.Event) error {
	t := d.group.threads[event.TID]
	switch {
	case event.Gone():
		return d.exits.reaped(t, event)
	case event.Kind == ptrace.Execed:
		return d.exits.execed(t)
	case t == nil && event.Kind == ptrace.Exiting:
		// Its creator was killed before it could tell of it, and the process cannot end without it.
		_ = event.TID.Continue(0) // fails only if it is gone
		return nil
	case t == nil || t.state == dying:
		return nil
	case event.Kind == ptrace.Exiting:
		return d.exits.exiting(t)
	}
	return t.tolerateDeath(d.stopped(t, event))
}

func (d *dispatcher) stopped(t *thread, event ptrace.Event) error {
	if t.closedFork == enteringFork { // it was taken out of that call
		t.closedFork = noClosedFork
	}
	defer d.image.endClosedFork(t)
	if passed, err := d.follow(t, event.Kind); passed || err != nil {
		return err
	}
	interrupted := t.interrupted
	t.arrive(event.Kind)
	if event.Kind == ptrace.Interrupted || event.Kind == ptrace.GroupStop {
		if queued, err := t.tid.FaultQueued(); err != nil || queued {
			return errors.Join(err, t.start(t.mode, 0))
		}
	}
	d.group.ready = append(d.group.ready, t)
	d.group.endExclusive(t)
	planned := t.planned
	exits := d.image.space.endRun(t)
	if _, err := t.registers(); err != nil {
		return err
	}
	if err := errors.Join(t.restoreMask(), t.unmaskTimers()); err != nil {
		return err
	}
	t.leaveCopy()
	if err := t.updateRetry(d.image.space, event.Kind, interrupted); err != nil {
		return err
	}
	d.writes.check(t)
	d.traps.followEarlyHit(t)
	if planned.enteredHandler(t) {
		d.image.guards.release(t)
		d.stops.finishStep(t)
	}

	switch event.Kind {
	case ptrace.Signalled:
		return d.traps.signalled(t, exits)
	case ptrace.SyscallStop:
		return d.syscallStop(t, interrupted)
	case ptrace.Forked, ptrace.Vforked, ptrace.Cloned:
		return d.clones.cloned(t, event.Kind)
	case ptrace.VforkDone:
		d.stops.add(t, inferior.Stop{Reason: inferior.VforkDone})
		d.clones.reclaimMemory(t)
	default:
		// Without job control, as with gdbserver, a group stop does not hold a thread that the client resumed.
		t.recoverCall(d.image.space)
		t.retryCall(d.image.space, true)
	}
	return nil
}

func (d *dispatcher) syscallStop(t *thread, interrupted bool) error {
	entering, err := t.tid.EnteringSyscall()
	if err != nil {
		return err
	}
	if number := t.regs.SyscallNumber(); entering || number >= 0 { // sigreturn erases the number
		t.call = number
	}
	if entering {
		t.phase, t.stepOverAt = enteringCall, 0
		if !t.reentering && !t.action.Step && catches(d.settings, t.call) {
			d.stops.add(t, inferior.Stop{Reason: inferior.SyscallEntry, Syscall: t.call})
			t.caught = true
		}
		t.reentering = false
		d.noteRequest(t)
		return nil
	}
	d.image.guards.rings.noteReturn(t)
	d.image.guards.releaseUnlessRestarting(t)
	if interrupted || !t.action.Step && !catches(d.settings, t.call) {
		t.retryCall(d.image.space, interrupted)
	}
	t.reentering = t.retrying() || interrupted && ptrace.WillRestart(&t.regs)
	if t.reentering {
		return nil
	}
	if t.action.Step {
		d.stops.finishStep(t)
	} else if catches(d.settings, t.call) {
		d.stops.add(t, inferior.Stop{Reason: inferior.SyscallReturn, Syscall: t.call})
	}
	return nil
}

func catches(settings *inferior.Settings, call int) bool {
	return settings.CatchSyscall != nil && settings.CatchSyscall(call)
}
