// Package hwbp manages x86 hardware breakpoints and watchpoints: the four debug address
// registers DR0 to DR3, their control register DR7, and the status register DR6 (Intel SDM
// volume 3, "Debug Registers").
package hwbp

import (
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/arch"
)

// Count is the number of debug address registers.
const Count = 4

// Kind is the access that a slot traps, as DR7's R/W field encodes it. x86 cannot trap reads alone.
type Kind uint8

// The kinds of access.
const (
	Execute   Kind = 0
	Write     Kind = 1
	ReadWrite Kind = 3
)

// ErrFull says that a range needs more slots than are free.
var ErrFull = errors.New("no debug register is free")

// userLimit is where the addresses end that Linux lets a debug register hold.
const userLimit = 1<<47 - arch.PageSize

// Slot is what one debug register traps: 1, 2, 4 or 8 aligned bytes.
type Slot struct {
	Range arch.Range
	Kind  Kind
}

// Slots is the contents of the debug registers. Ranges that need the same Slot share it.
// The zero value is empty, and values can be copied and compared.
type Slots struct {
	slots [Count]Slot
}

// Add traps accesses to r, in as many slots as its size and alignment need. For Execute only
// r.Start counts. After an error nothing has changed.
func (s *Slots) Add(r arch.Range, kind Kind) error {
	if r.Start >= userLimit || kind != Execute && (r.End <= r.Start || r.End > userLimit) {
		return fmt.Errorf("%v to %v is not a range of user memory", r.Start, r.End)
	}
	next := *s
	for slot := range Pieces(r, kind) {
		i := next.find(slot)
		if i < 0 {
			if i = next.find(Slot{}); i < 0 {
				return ErrFull
			}
		}
		next.slots[i] = slot
	}
	*s = next
	return nil
}

// Pieces yields the slots that together trap accesses to r.
func Pieces(r arch.Range, kind Kind) func(yield func(Slot) bool) {
	if kind == Execute {
		r = arch.Span(r.Start, 1)
	}
	return func(yield func(Slot) bool) {
		for rest := r; rest.Start < rest.End; {
			size := uint64(8)
			for size > rest.Len() || uint64(rest.Start)%size != 0 {
				size /= 2
			}
			if !yield(Slot{arch.Span(rest.Start, size), kind}) {
				return
			}
			rest.Start += arch.Addr(size)
		}
	}
}

func (s *Slots) find(slot Slot) int {
	for i := range s.slots {
		if s.slots[i] == slot {
			return i
		}
	}
	return -1
}

// Empty reports whether no slot is in use.
func (s *Slots) Empty() bool { return *s == Slots{} }

// address returns the value of DRn, for n below Count.
func (s *Slots) address(n int) arch.Addr { return s.slots[n].Range.Start }

// control returns the value of DR7.
func (s *Slots) control() uint64 {
	lengthField := [...]uint64{1: 0, 2: 1, 4: 3, 8: 2}
	var dr7 uint64
	for i, slot := range s.slots {
		if slot != (Slot{}) {
			dr7 |= 1<<(2*i) | (uint64(slot.Kind)|lengthField[slot.Range.Len()]<<2)<<(16+4*i)
		}
	}
	return dr7
}

// Status is a value of DR6.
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
