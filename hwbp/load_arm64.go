package hwbp

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	userLimit    = 1 << 52
	leastLongest = 8

	breakpointSet, watchpointSet = 0x402, 0x403 // NT_ARM_HW_BREAK, NT_ARM_HW_WATCH
)

func readCapacity(thread Thread) (capacity, error) {
	breakpoints, err := thread.DebugRegisters(breakpointSet)
	watchpoints, watchErr := thread.DebugRegisters(watchpointSet)
	if err := errors.Join(err, watchErr); errors.Is(err, unix.ESRCH) { // after any other there are none
		return capacity{}, err
	}
	return capacity{min(int(breakpoints&0xff), bankSize), min(int(watchpoints&0xff), bankSize), MaxLen}, nil
}

// Load makes a thread's registers match s, writing only what differs from *loaded, which
// it keeps up to date. A new thread, a forked one and one that has just execed hold empty Slots.
func (s *Slots) Load(thread Thread, loaded *Slots) error {
	if s.slots == loaded.slots {
		return nil
	}
	if err := loadBank(thread, breakpointSet, s.slots[:bankSize], loaded.slots[:bankSize]); err != nil {
		return err
	}
	return loadBank(thread, watchpointSet, s.slots[bankSize:], loaded.slots[bankSize:])
}

// loadBank gives aligned addresses, since Linux checks each against the length that the slot still has.
func loadBank(thread Thread, set int, wanted, loaded []Slot) error {
	if slices.Equal(wanted, loaded) {
		return nil
	}
	for wanted[len(wanted)-1] == loaded[len(wanted)-1] {
		wanted = wanted[:len(wanted)-1]
	}
	words := make([]uint64, 1+2*len(wanted))
	for i, slot := range wanted {
		offset := slot.Range.Start % 8
		if slot.Kind == Execute {
			offset %= 4
		}
		if slot != (Slot{}) {
			words[1+2*i], words[2+2*i] = uint64(slot.Range.Start-offset), uint64(slot.control(offset))
		}
	}
	err := thread.SetDebugRegisters(set, words)
	if err == nil {
		copy(loaded, wanted)
	}
	return err
}
