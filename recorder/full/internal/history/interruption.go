package history

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// Interruption is a place from which a signal handler took a thread, before the instruction
// there had run. When the handler returns, the thread does not reach that instruction anew.
type Interruption struct {
	pc, sp arch.Addr
	// Passed says that a breakpoint there has been dealt with. Only the live process knows.
	Passed bool
}

// maxInterruptions is the depth of nested handlers that is followed.
const maxInterruptions = 8

// NoteDelivery precedes the current thread's entry to a handler. An instruction that has faulted is run anew.
func (m *Machine) NoteDelivery(passed bool) {
	here := Interruption{m.Guest.Regs.PC(), m.Guest.Regs.SP(), passed}
	m.EditThread(m.Current, func(t *Thread) {
		outer := slices.Clone(t.interruptions[max(0, len(t.interruptions)+1-maxInterruptions):])
		t.interruptions = slices.DeleteFunc(outer, func(old Interruption) bool { return old.sp == here.sp })
		if !t.Signal.IsFault() {
			t.interruptions = append(t.interruptions, here)
		}
	})
}

// ResumedInterruption returns the one that the current thread's sigreturn has just ended, if any.
func (m *Machine) ResumedInterruption() (Interruption, bool) {
	if t, err := m.Thread(m.Current); err == nil {
		for _, i := range t.interruptions {
			if i.pc == m.Guest.Regs.PC() && i.sp == m.Guest.Regs.SP() {
				return i, true
			}
		}
	}
	return Interruption{}, false
}
