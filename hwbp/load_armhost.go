//go:build arm || arm64

package hwbp

import (
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

// ARM has up to 16 breakpoints and, apart from them, up to 16 watchpoints. Either stops a thread before
// the instruction (Arm Architecture Reference Manual, "Self-hosted Debug").
const (
	bankSize = 16
	// Count is the most slots that there can be, and MaxLen the most that one covers.
	Count, MaxLen = 2 * bankSize, 8
)

// Thread is a stopped thread.
type Thread = ptrace.TID

// capacity is what this processor has.
type capacity struct {
	breakpoints, watchpoints int
	longest                  uint64
}

var measured atomic.Pointer[capacity]

// Measure learns from any stopped thread how many slots there are. Until then a kernel may refuse what Add has allowed.
func Measure(thread Thread) {
	if measured.Load() != nil {
		return
	}
	if found, err := readCapacity(thread); err == nil {
		measured.Store(&found)
	}
}

func limits() capacity {
	if known := measured.Load(); known != nil {
		return *known
	}
	return capacity{bankSize, bankSize, leastLongest}
}

// Capacity describes the slots to a user.
func Capacity() string {
	c := limits()
	return fmt.Sprintf("there are %d for breakpoints, and %d of up to %d bytes each for read or access watchpoints", c.breakpoints, c.watchpoints, c.longest)
}

func longest() uint64 { return limits().longest }

// bank returns the slots that can trap a kind of access.
func (s *Slots) bank(kind Kind) []Slot {
	if kind == Execute {
		return s.slots[:limits().breakpoints]
	}
	return s.slots[bankSize:][:limits().watchpoints]
}

// control returns a slot's control register, whose byte selector is shifted by offset.
// A breakpoint covers two bytes, which serves every instruction set.
func (s Slot) control(offset arch.Addr) uint32 {
	const enabled, user = 1, 2 << 1
	length := s.Range.Len()
	if s.Kind == Execute {
		length = 2
	}
	return (1<<length-1)<<(5+offset) | [...]uint32{Write: 2, ReadWrite: 3}[s.Kind]<<3 | user | enabled
}

// Hits returns the slot that has caused a thread's SIGTRAP. The kernel gives only the address of the access, which may begin
// before the slot, or elsewhere in a block that one instruction clears.
func (s *Slots) Hits(thread Thread) ([]Slot, error) {
	info, err := thread.Siginfo()
	if err == nil && !info.IsFault() { // it has merged with a SIGTRAP that was pending, so any may be the one
		return slices.DeleteFunc(slices.Clone(s.slots[:]), func(slot Slot) bool { return slot.Kind == Execute }), nil
	}
	if err != nil || info.Code() != ptrace.CodeTrapHardware {
		return nil, err
	}
	var hit []Slot
	addr, least := info.Addr()&(userLimit<<1-1), arch.Addr(math.MaxUint64) // less any tag
	for _, slot := range s.slots {
		distance := max(slot.Range.Start, addr) - min(slot.Range.End-1, addr)
		switch {
		case slot.Kind == Execute && slot.Range.Contains(addr):
			return []Slot{slot}, nil
		case slot.Kind == Execute || distance > least:
		case distance == least:
			hit = append(hit, slot)
		default:
			hit, least = []Slot{slot}, distance
		}
	}
	return hit, nil
}
