package native

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// trapHandler follows signal-delivery-stops.
type trapHandler struct {
	tracer   *ptrace.Tracer
	image    *image
	stops    *stopQueue
	settings *inferior.Settings
}

// signalled sorts a signal into the engine's own, the client's and the program's.
func (h *trapHandler) signalled(t *thread, exits []arch.Addr) error {
	info, err := t.tid.Siginfo()
	if err != nil {
		return err
	}
	if info.StopKind() == ptrace.Exiting {
		return errKilled
	}
	merged, code := h.merged(t, &info), info.Code()
	if merged && info.Signal() == unix.SIGSEGV { // its address is lost
		h.image.guards.claim(t, everywhere)
		return h.undoSignal(t, &info, true)
	}
	if h.image.guards.takeFault(t, &info) {
		return h.undoSignal(t, &info, false)
	}
	if merged {
		code = h.lostCode(t, exits)
	}
	h.image.guards.releaseUnlessRestarting(t)
	if info.Signal() == unix.SIGTRAP {
		if ours, err := h.trapped(t, code, exits); ours || err != nil {
			return errors.Join(err, h.undoSignal(t, &info, merged))
		}
	}
	if !info.IsFault() {
		t.recoverCall(h.image.space)
	}
	t.retryCall(h.image.space, true) // untraced, a signal that is ignored would not have woken the call
	if info.IsFault() {
		if slot := t.stoppedInCopy; slot != 0 && info.Addr() == slot {
			info.SetAddr(t.regs.PC())
		}
		t.stepOverAt = 0
	}
	switch {
	case t.recognizeRaised(&info):
	case h.settings.PassSignals.Has(info.Signal()) && !t.action.Step:
		return h.pass(t, info)
	default:
		h.stops.addSignal(t, info)
	}
	return nil
}

// pass gives the program a signal of which the client is not to hear.
func (h *trapHandler) pass(t *thread, info ptrace.Siginfo) error {
	if h.tracer.JobControl {
		if passed, err := t.passJobSignal(&info); passed {
			return err
		}
	}
	h.stops.group.followCallsAfter(t, &info)
	if info.IsTimer() {
		t.noteTimer(info.Signal())
	}
	if info.Signal() == unix.SIGCONT { // to raise it again would cancel a later stop
		t.deliver = slices.Insert(t.deliver, 0, info)
	} else {
		t.deliver = append(t.deliver, info)
	}
	return nil
}

// trapped reports whether a SIGTRAP was the engine's doing, and if so acts on it.
func (h *trapHandler) trapped(t *thread, code int32, exits []arch.Addr) (bool, error) {
	stepping := t.mode == oneStep
	switch code {
	case t.arch().Trap.Code:
		return h.hitTrap(t, exits)
	case ptrace.CodeTrapHardware:
		if t.arch().WatchesEarly {
			return h.hitSlotsEarly(t)
		}
		return true, h.hitSlots(t)
	case ptrace.CodeTrapTrace:
		if !stepping {
			return false, nil
		}
		h.completeInstruction(t)
		if err := h.hitSlots(t); err != nil {
			return true, err
		}
	case ptrace.CodeTrapBreakpoint:
		if !stepping {
			return false, nil
		}
		t.retryCall(h.image.space, false)
		if t.retrying() || ptrace.WillRestart(&t.regs) {
			return true, nil // the step is over only when the call is
		}
	case ptrace.CodeTrapHandler:
		t.atSignal = false
	default:
		return false, nil
	}
	h.stops.finishStep(t)
	return true, nil
}

// hitTrap reports whether the trap that a thread has executed is the engine's or the
// client's concern. Exits are those that the thread was running to.
func (h *trapHandler) hitTrap(t *thread, exits []arch.Addr) (bool, error) {
	addr := t.regs.PC() - t.arch().Trap.Advance
	site := h.image.space.sites[addr]
	isExit := slices.Contains(exits, addr)
	if isExit && t.mode == oneStep {
		t.jump(addr)
		h.completeInstruction(t)
		h.stops.finishStep(t)
		return true, nil
	}
	programsOwn := site != nil && h.image.space.coversTrap(site)
	if !isExit && (site == nil || site.client == nil && programsOwn) {
		return h.hitUnknownTrap(t, addr), nil
	}
	if t.stepOverAt == addr && programsOwn { // beneath a breakpoint that it has passed
		t.stepOverAt = 0
		return false, nil
	}
	t.jump(addr)
	switch {
	case isExit && !t.action.Range.Contains(addr):
		h.stops.add(t, inferior.Stop{Reason: inferior.Stepped})
	case site == nil:
	case site.client != nil && site.client.Stops(t.tid, false):
		h.stops.add(t, inferior.Stop{Reason: inferior.HitBreakpoint})
	default:
		t.stepOverAt = addr
	}
	return true, nil
}

func (h *trapHandler) hitUnknownTrap(t *thread, addr arch.Addr) bool {
	endsAtPC := func(other []byte) bool { return holds(h.image.space.memory, t.regs.PC()-arch.Addr(len(other)), other) }
	switch {
	case h.image.space.holdsTrap(t.regs.CodePC() - t.arch().Trap.Advance):
		if !h.settings.ClaimTraps {
			return false
		}
		t.jump(addr)
		h.stops.add(t, inferior.Stop{Reason: inferior.HitBreakpoint}).claimed = true
	case slices.ContainsFunc(t.arch().Trap.Others, endsAtPC), h.atOwnTrap(t):
		return false
	default: // it has been removed since
		t.jump(addr)
	}
	return true
}

// atOwnTrap reports whether a thread is at a trap of the program's that has left the pc there.
func (h *trapHandler) atOwnTrap(t *thread) bool {
	inst, _, _ := h.image.space.instruction(t) // then it is none
	return inst.Traps
}

// completeInstruction ends a thread's step over a breakpoint, unless the instruction has more to repeat.
func (h *trapHandler) completeInstruction(t *thread) {
	if t.stepOverAt == t.regs.PC() {
		if inst, _, err := h.image.space.instruction(t); err == nil && inst.Repeats {
			return
		}
	}
	t.stepOverAt = 0
	if len(t.early.watched) == 0 { // it may have branched to itself
		t.early = earlyHit{}
	}
}

// hitSlots follows a debug exception.
func (h *trapHandler) hitSlots(t *thread) error {
	if t.slots.Empty() || t.arch().WatchesEarly {
		return nil
	}
	triggered, err := t.slots.Hits(t.tid)
	if err != nil {
		return err
	}
	hit := h.watchHit(triggered)
	breakpoint := h.image.watch.breakpoint(t.regs.PC())
	atBreakpoint := breakpoint != nil && slices.Contains(triggered, hwbp.Slot{Range: arch.Span(t.regs.PC(), 1), Kind: hwbp.Execute})
	if hit == nil && atBreakpoint && breakpoint.Stops(t.tid, false) {
		hit = &inferior.Stop{Reason: inferior.HitBreakpoint, Hardware: true}
	}
	if hit != nil {
		if atBreakpoint {
			t.regs.RearmBreakpoint()
			t.regsDirty = true
		}
		h.stops.add(t, *hit)
	}
	return nil
}

// watchHit returns the stop for the first watchpoint that the slots serve, if it has one.
func (h *trapHandler) watchHit(triggered []hwbp.Slot) (hit *inferior.Stop) {
	for i := range h.image.watch.watches {
		w := &h.image.watch.watches[i]
		at := slices.IndexFunc(triggered, func(slot hwbp.Slot) bool {
			return slot.Kind == w.kind() && w.Range.Intersect(slot.Range) == slot.Range
		})
		if at >= 0 && !w.guarded && (w.Access != inferior.Read || !w.changed(h.image.space)) && hit == nil {
			hit = &inferior.Stop{Reason: inferior.HitWatchpoint, Watchpoint: w.Watchpoint, Addr: triggered[at].Range.Start}
		}
	}
	return hit
}
