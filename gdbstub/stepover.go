package gdbstub

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// gdb passes a breakpoint by taking it out and stepping that thread alone. If such a step meets an end
// of the history, gdb 13 goes on thinking that it is under way, and hangs at the next command that runs.

// stepOver recognises those steps.
type stepOver struct {
	lifted map[arch.Addr]bool // breakpoints taken out since the last resumption
	thread Thread             // that is passing one, or zero
}

func (o *stepOver) notePoint(addr arch.Addr, inserted bool) {
	if o.lifted == nil {
		o.lifted = map[arch.Addr]bool{}
	}
	o.lifted[addr] = !inserted
}

// noteResumption takes the thread that is to step while the others wait, or zero.
func (s *session) noteResumption(alone Thread) {
	o := &s.stepOver
	o.thread = Thread{}
	// A gdb that takes error messages is recent enough to need none of this.
	if alone != (Thread{}) && len(o.lifted) > 0 && !s.client.errorMessages && !s.client.lldb && reverser(s.target.Abilities()) {
		if pc, err := (threadState{s.target, alone}).Register(s.target.Description(alone.PID).PC); err == nil && o.lifted[arch.Addr(pc)] {
			o.thread = alone
		}
	}
	clear(o.lifted)
}

// endStepOver returns a stop that gdb can take in place of an end of the history.
func (s *session) endStepOver(stop Stop) Stop {
	if stop.Reason != HistoryBegin && stop.Reason != HistoryEnd || !slices.Contains(s.target.Threads(), s.stepOver.thread) {
		return stop
	}
	s.tell("\nNo more reverse-execution history.")
	return Stop{Reason: Signalled, Thread: s.stepOver.thread}
}
