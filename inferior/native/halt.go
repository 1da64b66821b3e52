package native

import (
	"errors"
	"slices"

	"github.com/backstep-dev/backstep/linux/sandbox"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// halter stops threads for the engine's own purposes. It dispatches the events that it meets on
// the way, so after any of its methods a thread may have a pending stop, or be dead.
type halter struct {
	tracer *ptrace.Tracer
	group  *threadGroup
	events *dispatcher
}

// halt stops the threads that are still chosen, leaving them resumed. If the process is
// ending or execing, it waits for that.
func (h *halter) halt(chosen func(*thread) bool) error {
	var awaited []*thread
	for _, t := range h.group.living {
		if chosen(t) {
			t.interrupt()
			awaited = append(awaited, t)
		}
	}
	for _, t := range awaited {
		if err := h.await(t, chosen); err != nil {
			return err
		}
	}
	return h.awaitGroupExit()
}

// await dispatches events for as long as a thread is chosen.
func (h *halter) await(t *thread, chosen func(*thread) bool) error {
	for chosen(t) {
		event, err := h.tracer.PollFor(t.tid)
		if err != nil || event.Kind == ptrace.Woken { // its stop may hang on another's
			event, err = h.tracer.WaitAmong(h.group.owns)
		}
		if err == nil {
			err = h.events.dispatch(event)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (h *halter) awaitGroupExit() error {
	for h.group.groupExit {
		event, err := h.tracer.WaitAmong(h.group.owns)
		if err == nil {
			err = h.events.dispatch(event)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// leaveCall brings a thread out of the kernel: it backs out of a call that it is entering,
// or else finishes the one that it is in. The thread runs no instruction. Where its seccomp
// policy may forbid a skipped call, it passes through the one that it is entering.
func (h *halter) leaveCall(t *thread) error {
	regs, err := t.registers()
	if err != nil {
		return err
	}
	if t.phase == enteringCall && regs.SyscallNumber() >= 0 {
		if !sandbox.Permits(t.tid, syscalls.Host(regs.Is32Bit()), sandbox.Skipped) {
			return h.passCall(t)
		}
		regs.UndoSyscallEntry()
		t.regsDirty, t.reentering, t.stepOverAt = true, true, regs.PC()
	}
	return h.runInterrupted(t, freely)
}

// passCall takes a thread through the call that it is entering, which ends at once if it would wait.
func (h *halter) passCall(t *thread) error {
	if err := h.runInterrupted(t, toSyscall); err != nil || t.state != stopped || t.phase != outsideCall {
		return err
	}
	return h.runInterrupted(t, freely)
}

func (h *halter) runInterrupted(t *thread, how resumeMode) error {
	t.interrupted = true
	if err := errors.Join(t.tid.Interrupt(), t.start(how, 0)); err != nil {
		return err
	}
	return h.halt(func(other *thread) bool { return other == t && t.state == running })
}

// leaveSteps gives the program's own registers to the stopped threads that were about to make a step of a retry.
func (h *halter) leaveSteps() error {
	for _, t := range slices.Clone(h.group.living) {
		if err := t.tolerateDeath(h.reenter(t)); err != nil {
			return err
		}
		switch {
		case t.state != stopped || !t.retry.inStep:
		case t.phase == outsideCall:
			t.reentering, t.stepOverAt = false, 0
			t.showRetry()
		default:
			if err := t.tolerateDeath(h.leaveCall(t)); err != nil {
				return err
			}
		}
	}
	return nil
}

// poll dispatches a thread's event, if it has one.
func (h *halter) poll(t *thread) error {
	if event, err := h.tracer.PollFor(t.tid); err == nil && event.Kind != ptrace.Woken {
		return h.events.dispatch(event)
	}
	return nil
}
