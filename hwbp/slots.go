// Package hwbp manages hardware breakpoints and watchpoints. A slot is one of the processor's debug
// registers. Giving out slots is the same everywhere; load_GOARCH.go has their number and writes them
// to a thread. That goes by the host, for a kernel offers every program the same ones.
package hwbp

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// Kind is the access that a slot traps. There is none for reads alone.
type Kind uint8

// The kinds of access.
const (
	Execute Kind = iota
	Write
	ReadWrite
)

// ErrFull says that a range needs more slots than are free.
var ErrFull = errors.New("no debug register is free")

// Slot is what one debug register traps: aligned bytes, a power of two and at most MaxLen.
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
	bank := next.bank(kind)
	for slot := range Pieces(r, kind) {
		i := slices.Index(bank, slot)
		if i < 0 {
			i = slices.Index(bank, Slot{})
		}
		if i < 0 {
			return ErrFull
		}
		bank[i] = slot
	}
	*s = next
	return nil
}

// Pieces yields the slots that together trap accesses to r.
func Pieces(r arch.Range, kind Kind) iter.Seq[Slot] {
	if kind == Execute {
		r = arch.Span(r.Start, 1)
	}
	return func(yield func(Slot) bool) {
		for rest := r; rest.Start < rest.End; {
			size := longest()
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

// Room returns how many slots can trap a kind of access.
func (s *Slots) Room(kind Kind) int { return len(s.bank(kind)) }

// Empty reports whether no slot is in use.
func (s *Slots) Empty() bool { return *s == Slots{} }

// BreaksAt reports whether a slot traps the instruction at pc.
func (s *Slots) BreaksAt(pc arch.Addr) bool {
	return slices.Contains(s.slots[:], Slot{arch.Span(pc, 1), Execute})
}

// Without returns the slots less those that are unwanted. The rest keep their registers.
func (s *Slots) Without(unwanted func(Slot) bool) Slots {
	rest := *s
	for i, slot := range s.slots {
		if unwanted(slot) {
			rest.slots[i] = Slot{}
		}
	}
	return rest
}
