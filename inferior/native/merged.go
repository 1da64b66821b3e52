package native

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

// merged reports whether a signal that was sent stands for a trap or a fault too. If the thread blocks a
// signal that is pending, the kernel unblocks that, and drops the siginfo of the one that it forces.
func (h *trapHandler) merged(t *thread, info *ptrace.Siginfo) bool {
	signal := info.Signal()
	switch {
	case info.IsFault() || signal != unix.SIGTRAP && (signal != unix.SIGSEGV || !h.image.guards.anyClosed(everywhere)):
		return false
	case !t.mask.exact:
		return signal == unix.SIGTRAP && t.regs.SyscallNumber() < 0 && h.afterSite(t) && t.wasBlocked(signal, &h.image.actions.trap)
	}
	mask, err := t.tid.SignalMask()
	return err == nil && t.mask.set.Has(signal) && !mask.Has(signal)
}

// afterSite reports whether a thread is where one of the engine's trap instructions would have left it.
func (h *trapHandler) afterSite(t *thread) bool {
	site := h.image.space.sites[t.regs.PC()-t.arch().Trap.Advance]
	return site != nil && site.inserted
}

// lostCode returns the si_code that a merged trap would have had.
func (h *trapHandler) lostCode(t *thread, exits []arch.Addr) int32 {
	trap := t.arch().Trap
	switch stepping := t.mode == oneStep; {
	case slices.Contains(exits, t.regs.PC()-trap.Advance):
		return trap.Code
	case h.afterSite(t) && (!stepping || t.mask.stepFrom == t.regs.PC()-trap.Advance && t.stepOverAt != t.mask.stepFrom):
		return trap.Code
	case stepping && t.regs.SyscallNumber() >= 0:
		return ptrace.CodeTrapBreakpoint
	case stepping:
		return ptrace.CodeTrapTrace
	case !t.slots.Empty():
		return ptrace.CodeTrapHardware
	}
	return trap.Code
}

// undoSignal takes from the program what a trap or a fault of the engine's has done to its signals.
func (h *trapHandler) undoSignal(t *thread, info *ptrace.Siginfo, merged bool) error {
	if info.StopKind() != ptrace.Signalled { // a step into a handler raises nothing
		return nil
	}
	if err := h.image.actions.undoForcing(t, info.Signal()); err != nil || !merged {
		return err
	}
	return h.tracer.PutBack(t.tid, info)
}
