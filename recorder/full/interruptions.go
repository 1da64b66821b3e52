package full

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// interruption is a place from which a signal handler took a thread, before the instruction
// there had run. When the handler returns, the thread does not reach that instruction anew.
type interruption struct {
	pc, sp arch.Addr
	passed bool // a breakpoint there has had its say; known only to the live process
}

// maxInterruptions is the depth of nested handlers that is followed.
const maxInterruptions = 8

// noteDelivery precedes the current thread's entry to a handler. An instruction that has faulted is run anew.
func (w *world) noteDelivery(passed bool) {
	here := interruption{w.Guest.Regs.PC(), w.Guest.Regs.SP(), passed}
	w.edit(w.current, func(s *threadState) {
		outer := slices.Clone(s.interruptions[max(0, len(s.interruptions)+1-maxInterruptions):])
		if s.interruptions = slices.DeleteFunc(outer, func(old interruption) bool { return old.sp == here.sp }); !s.signal.IsFault() {
			s.interruptions = append(s.interruptions, here)
		}
	})
}

// resumedInterruption returns the one that the current thread's sigreturn has just ended, if any.
func (w *world) resumedInterruption() (interruption, bool) {
	if s, err := w.thread(w.current); err == nil {
		for _, i := range s.interruptions {
			if i.pc == w.Guest.Regs.PC() && i.sp == w.Guest.Regs.SP() {
				return i, true
			}
		}
	}
	return interruption{}, false
}
