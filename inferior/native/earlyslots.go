package native

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/inferior"
)

// earlyHit is a debug register that has stopped a thread before an instruction, as ARM's do, and would again.
// The thread steps with that one turned off. Only then is a watchpoint reported.
type earlyHit struct {
	pc      arch.Addr // or 0
	watched []hwbp.Slot
	// through is the atomic sequence that the instruction is in, and that has to end first.
	through arch.Range
}

// hitSlotsEarly follows such a debug exception, and reports whether it was one.
func (h *trapHandler) hitSlotsEarly(t *thread) (bool, error) {
	pc := t.regs.PC()
	if t.slots.BreaksAt(pc) {
		if breakpoint := h.image.watch.breakpoint(pc); breakpoint != nil && breakpoint.Stops(t.tid, false) {
			h.stops.add(t, inferior.Stop{Reason: inferior.HitBreakpoint, Hardware: true})
		} else if t.early.pc == 0 {
			t.early, t.stepOverAt = earlyHit{pc: pc}, pc
		}
		return true, nil
	}
	if inst, _, _ := h.image.space.instruction(t); inst.Traps { // the program's own BKPT has the same si_code
		return false, nil
	}
	watched, err := t.slots.Hits(t.tid)
	t.early, t.stepOverAt = earlyHit{pc: pc, watched: watched}, pc
	return true, err
}

// followEarlyHit comes at each stop, and reports the watchpoint once the instruction is done.
func (h *trapHandler) followEarlyHit(t *thread) {
	switch pc := t.regs.PC(); {
	case t.early.pc == 0 || t.early.pc == pc:
	case t.early.through.Contains(pc):
		t.early.pc = pc
	default:
		if hit := h.watchHit(t.early.watched); hit != nil {
			h.stops.add(t, *hit)
		}
		t.early, t.stepOverAt = earlyHit{}, 0
	}
}

// passesSlot reports whether a thread is to make that step. Whatever takes it elsewhere first, it will hit the slot again.
func (t *thread) passesSlot() bool {
	if t.early.pc == 0 {
		return false
	}
	if regs, err := t.registers(); err != nil || regs.PC() != t.early.pc || t.signalDue() {
		t.early = earlyHit{}
	}
	return t.early.pc != 0
}

// loadSlots gives a thread its debug registers.
func (t *thread) loadSlots(all *hwbp.Slots) error {
	if t.early.pc == 0 {
		return all.Load(t.tid, &t.slots)
	}
	rest := all.Without(func(slot hwbp.Slot) bool {
		if slot.Kind == hwbp.Execute {
			return slot.Range.Start == t.early.pc || t.early.through.Contains(slot.Range.Start)
		}
		return len(t.early.watched) > 0
	})
	return rest.Load(t.tid, &t.slots)
}
