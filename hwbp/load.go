package hwbp

const (
	statusRegister  = 6
	controlRegister = 7
)

// Thread is a stopped thread's debug registers. A ptrace.TID is one.
type Thread interface {
	DebugRegister(n int) (uint64, error)
	SetDebugRegister(n int, value uint64) error
}

// Load makes a thread's registers match s, writing only what differs from *loaded, which
// it keeps up to date. A new thread, a forked one and one that has just execed hold empty Slots.
func (s *Slots) Load(thread Thread, loaded *Slots) error {
	if s.slots == loaded.slots {
		return nil
	}
	// Linux checks a new address against the length that DR7 still gives, so disable first.
	kept := *loaded
	for i := range kept.slots {
		if kept.slots[i] != s.slots[i] {
			kept.slots[i] = Slot{}
		}
	}
	if err := kept.loadControl(thread, loaded); err != nil {
		return err
	}
	for i := range s.slots {
		if s.slots[i] != kept.slots[i] {
			if err := thread.SetDebugRegister(i, uint64(s.address(i))); err != nil {
				return err
			}
		}
	}
	return s.loadControl(thread, loaded)
}

func (s *Slots) loadControl(thread Thread, loaded *Slots) error {
	if dr7 := s.control(); dr7 != loaded.control() {
		if err := thread.SetDebugRegister(controlRegister, dr7); err != nil {
			return err
		}
	}
	*loaded = *s
	return nil
}

// ReadStatus returns a thread's DR6. Linux renews it at each debug exception, so it is
// current after a SIGTRAP whose code is TRAP_HWBKPT or TRAP_TRACE, and stale after any other stop.
func ReadStatus(thread Thread) (Status, error) {
	dr6, err := thread.DebugRegister(statusRegister)
	return Status(dr6), err
}
