package hwbp

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
)

// x86 has four address registers, DR0 to DR3, with the status in DR6 and the control in DR7
// (Intel SDM volume 3, "Debug Registers").
const (
	// Count is the number of slots, and MaxLen the most that one covers.
	Count, MaxLen = 4, 8
	// userLimit is where the addresses end that Linux lets a debug register hold.
	userLimit = 1<<47 - amd64.PageSize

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

// address returns the value of DRn, for n below Count.
func (s *Slots) address(n int) arch.Addr { return s.slots[n].Range.Start }

// control returns the value of DR7.
func (s *Slots) control() uint64 {
	lengthField := [...]uint64{1: 0, 2: 1, 4: 3, 8: 2}
	kindField := [...]uint64{Execute: 0, Write: 1, ReadWrite: 3}
	var dr7 uint64
	for i, slot := range s.slots {
		if slot != (Slot{}) {
			dr7 |= 1<<(2*i) | (kindField[slot.Kind]|lengthField[slot.Range.Len()]<<2)<<(16+4*i)
		}
	}
	return dr7
}

// Status has a bit for each slot that caused a trap.
type Status uint64

// Triggered returns the slots that were among the causes of the trap.
func (s *Slots) Triggered(status Status) []Slot {
	var hit []Slot
	for i, slot := range s.slots {
		if slot != (Slot{}) && status>>i&1 != 0 {
			hit = append(hit, slot)
		}
	}
	return hit
}

// Hits returns the slots that were among the causes of a thread's debug exception.
func (s *Slots) Hits(thread Thread) ([]Slot, error) {
	status, err := ReadStatus(thread)
	return s.Triggered(status), err
}

// Measure has nothing to learn here.
func Measure(Thread) {}

// Capacity describes the slots to a user.
func Capacity() string {
	return "hardware breakpoints and read or access watchpoints share four, of up to 8 bytes each"
}

func longest() uint64 { return MaxLen }

// bank returns the slots that can trap a kind of access.
func (s *Slots) bank(Kind) []Slot { return s.slots[:] }
