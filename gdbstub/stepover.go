package gdbstub

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// stepOver recognises the steps by which gdb passes a breakpoint: it takes the breakpoint out, and steps that thread alone.
// If such a step meets an end of the history, gdb 13 goes on thinking that it is under way, and hangs at the next command that runs.
type stepOver struct {
	*link
	lifted map[arch.Addr]bool // breakpoints taken out since the last resumption
	thread Thread             // that is passing one, or zero
}

// begin is told of each resumption in all-stop mode, and whether that steps the thread while the others wait.
func (o *stepOver) begin(thread Thread, stepsAlone bool) {
	o.thread = Thread{}
	// A gdb that takes error messages is recent enough to need none of this.
	if stepsAlone && len(o.lifted) > 0 && !o.client.errorMessages && !o.client.lldb && hasReverser(o.target.Abilities()) {
		if pc, err := (threadState{o.target, thread}).pc(); err == nil && o.lifted[pc] {
			o.thread = thread
		}
	}
	clear(o.lifted)
}

// end returns a stop that gdb can take in place of an end of the history.
func (o *stepOver) end(stop Stop) Stop {
	if stop.Reason != HistoryBegin && stop.Reason != HistoryEnd || !slices.Contains(o.target.Threads(), o.thread) {
		return stop
	}
	o.tell("\nNo more reverse-execution history.")
	return Stop{Reason: Signalled, Thread: o.thread}
}
