package hwbp

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

const (
	userLimit    = 1 << 32
	leastLongest = 4
)

func readCapacity(thread Thread) (capacity, error) {
	info, err := thread.DebugRegister(0)
	if errors.Is(err, unix.ESRCH) {
		return capacity{}, err
	}
	if err != nil || info>>24 == 0 { // the kernel has no support, or the board no debug architecture
		return capacity{longest: leastLongest}, nil
	}
	return capacity{min(int(info&0xff), bankSize), min(int(info>>8&0xff), bankSize), max(uint64(info>>16&0xff), leastLongest)}, nil
}

// Load makes a thread's registers match s, writing only what differs from *loaded, which
// it keeps up to date. A new thread, a forked one and one that has just execed hold empty Slots.
func (s *Slots) Load(thread Thread, loaded *Slots) error {
	if s.slots == loaded.slots {
		return nil
	}
	for i, slot := range s.slots {
		if slot != loaded.slots[i] {
			if err := loadSlot(thread, i, slot, &loaded.slots[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// loadSlot leaves a slot that is off with the least length, since Linux checks a new address against that.
func loadSlot(thread Thread, index int, wanted Slot, loaded *Slot) error {
	address, control, off := 2*index+1, 2*index+2, Slot{Kind: Execute}
	if index >= bankSize { // watchpoints have negative numbers
		address, control, off = 2*bankSize-address, 2*bankSize-control, Slot{arch.Span(0, 1), Write}
	}
	if err := thread.SetDebugRegister(control, off.control(0)&^1); err != nil {
		return err
	}
	*loaded = Slot{}
	if wanted == (Slot{}) {
		return nil
	}
	if err := thread.SetDebugRegister(address, uint32(wanted.Range.Start)); err != nil {
		return err
	}
	*loaded = wanted
	return thread.SetDebugRegister(control, wanted.control(0))
}
