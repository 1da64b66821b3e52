//go:build amd64

package frames

import (
	"cmp"
	"iter"
	"math"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder/pt/internal/effect"
)

// Thread is what the first run through a trace has learnt.
type Thread struct {
	// Assume has what rests on a guess shown all the same. It may be changed at any time after Finish.
	Assume bool

	// Beginning, unless nil, gives the words of the stacks as they were where the trace begins.
	Beginning func(arch.Addr) (uint64, bool)

	code     Code
	finished bool
	// shared says that other threads ran at the same time, so that no slot is ever clean.
	shared bool
	evidence

	bound   map[symbol]uint64
	aligned map[symbol]alignment
	// A suspect symbol counts only if the stack at the end bears it out, by a return
	// address that was pushed before this serial. A refuted one does not count at all.
	suspect map[symbol]uint64
	refuted map[symbol]bool

	doubted map[uint64]bool // the serials of return addresses that may have been overwritten
	hit     serials         // the slots that a store is known to have written to
	// unfounded has the serials of returns to older frames whose rsp rested on a guess that nothing confirms.
	unfounded map[uint64]bool
	// framePointers are values that are proved to be those of older frames.
	framePointers map[value]bool
	abandoned     []*slot
	older         []olderSlot
}

type alignment struct {
	of   value
	mask uint64
}

// Code tells of the instructions that a Machine has not seen run.
type Code interface {
	// MayCall reports whether the instruction before pc is a call that can lead to the function that holds an address.
	MayCall(pc, inside arch.Addr) bool
	// Calls reports whether the instruction before pc is a direct call of the function that holds an address.
	Calls(pc, inside arch.Addr) bool
	// FrameSize is that of this package, for the function that holds pc.
	FrameSize(pc arch.Addr) (int64, bool)
}

// NewMachine returns a machine at the start of a trace. With shared, other threads ran at the same time.
func NewMachine(code Code, shared bool) *Machine {
	m := &Machine{Thread: &Thread{
		code: code, shared: shared, unfounded: map[uint64]bool{}, framePointers: map[value]bool{},
		bound: map[symbol]uint64{0: 0}, aligned: map[symbol]alignment{},
		suspect: map[symbol]uint64{}, refuted: map[symbol]bool{}, doubted: map[uint64]bool{},
	}}
	m.Lose()
	return m
}

func (t *Thread) noteAlignment(result symbol, of value, mask uint64) {
	if !t.finished {
		t.aligned[result] = alignment{of, mask}
	}
}

func (t *Thread) doubt(s *slot) {
	if !t.finished && s.isReturn() {
		t.doubted[s.serial] = true
	}
}

// clean reports whether a slot is newer than the last write that may have hit it.
func (t *Thread) clean(s *slot, clobbered uint64) bool { return !t.shared && clobbered < s.serial }

// shown picks the slots that it takes to unwind the stack.
func (s *slot) shown() bool { return s.isReturn() && s.interrupted == nil || s.reg == effect.RBP }

func (t *Thread) resolve(v value) (uint64, bool) {
	if t.refuted[v.base] {
		return 0, false
	}
	if base, ok := t.bound[v.base]; ok {
		return base + v.offset, true
	}
	if a, ok := t.aligned[v.base]; ok {
		base, ok := t.resolve(a.of)
		if t.finished && ok { // chains can be long
			t.bound[v.base] = base & a.mask
		} else if t.finished {
			t.refuted[v.base] = true
		}
		return base&a.mask + v.offset, ok
	}
	return 0, false
}

func (t *Thread) bind(v value, word uint64) {
	if known, ok := t.resolve(v); !ok {
		t.bound[v.base] = word - v.offset
	} else if known != word {
		t.refute(v.base)
	}
}

func (t *Thread) distrust(s symbol) { t.suspect[s] = cmp.Or(t.suspect[s], math.MaxUint64) }

func (t *Thread) refute(s symbol) {
	for ; s != 0; s = t.aligned[s].of.base {
		t.refuted[s] = true
	}
}

// Ending is a thread's true state where its trace ends.
type Ending struct {
	Registers arch.Registers
	Word      func(arch.Addr) (uint64, bool)
	// Unwound has the return addresses and saved frame pointers that unwinding the stack finds.
	// FramePointers has the values of rbp that it proves to be those of their frames.
	Unwound       map[arch.Addr]uint64
	FramePointers map[uint64]bool
	// Doubtful says that unwinding met a frame that it could not vouch for.
	Doubtful bool
}

// Finish ends the first run. The thread has been resumed at the pc of end, unless that is nil.
func (m *Machine) Finish(end *Ending) {
	if end == nil {
		end = &Ending{Word: func(arch.Addr) (uint64, bool) { return 0, false }}
	} else {
		m.observe(end, m.sp(), m.guesses[effect.RSP], end.Registers.Rsp)
		m.bind(m.sp(), end.Registers.Rsp) // a guess that fails here has misled us about all the frames
		if m.top != nil && m.top.isReturn() && m.top.interrupted == nil && m.refutes(end, m.top) {
			m.overwritten()
		}
		for reg := range effect.Var(len(m.regs)) {
			if isFollowed(reg) {
				m.observe(end, m.regs[reg], m.guesses[reg], *end.Registers.General(int(reg)))
			}
		}
		m.bindFromStack(end)
	}
	m.verify(end)
	m.addOlder(end)
	m.compareOlder()
	m.finished, m.abandoned = true, nil
}

// observe takes a word at the end for a value that rests on a guess, unless that is nil. Where only
// the word could tell what the value is, it proves no guess: the frames have to bear it out.
func (t *Thread) observe(end *Ending, v value, restsOn *guess, word uint64) {
	expected, known := t.resolve(v)
	if restsOn != nil && known && expected != word {
		return
	}
	t.bind(v, word)
	if end.FramePointers[word] {
		t.framePointers[v] = true
	} else if !known {
		for g := restsOn; g != nil && !t.confirmed.has(g.serial); g = g.parent {
			t.suspect[v.base] = g.serial
		}
	}
	t.confirm(restsOn, 0)
}

// stored returns what a slot holds at the end.
func (t *Thread) stored(end *Ending, s *slot) (uint64, bool) {
	if addr, ok := t.resolve(s.addr); ok {
		return end.Word(arch.Addr(addr))
	}
	return 0, false
}

func (t *Thread) confirms(end *Ending, s *slot) bool {
	word, stored := t.stored(end, s)
	content, known := t.resolve(s.content)
	return stored && known && word == content
}

func (t *Thread) refutes(end *Ending, s *slot) bool {
	_, stored := t.stored(end, s)
	return stored && !t.confirms(end, s)
}

// bindFromStack takes the registers of callers from the frames whose return address is intact.
func (m *Machine) bindFromStack(end *Ending) {
	var saved []*slot
	for s := m.top; s != nil; s = s.parent {
		if !s.isReturn() {
			saved = append(saved, s)
			continue
		}
		if s.interrupted != nil {
			m.bindFromSignalFrame(end, s)
		} else if m.confirms(end, s) {
			for _, register := range saved {
				restsOn := register.contentGuess
				if !m.clean(register, m.clobbered) {
					restsOn = &guess{register.serial, restsOn}
				}
				if word, ok := m.stored(end, register); ok {
					m.observe(end, register.content, restsOn, word)
				}
			}
		}
		saved = saved[:0]
	}
}

func (t *Thread) bindFromSignalFrame(end *Ending, s *slot) {
	const rbpAt, rspAt, ripAt = 128, 168, 176 // in struct rt_sigframe
	word := func(at int64) uint64 {
		word, _ := t.stored(end, &slot{addr: s.addr.plus(at)})
		return word
	}
	if pc := arch.Addr(word(ripAt)); s.interrupted.pc-2 <= pc && pc <= s.interrupted.pc+2 {
		// The handler may have edited them. Resume has left these two serials free.
		before := s.interrupted
		t.observe(end, before.regs[effect.RSP], &guess{s.serial, before.guesses[effect.RSP]}, word(rspAt))
		t.observe(end, before.regs[effect.RBP], &guess{s.serial - 1, before.guesses[effect.RBP]}, word(rbpAt))
	}
}

// verify compares the slots that were never popped with the stack at the end.
func (m *Machine) verify(end *Ending) {
	for s := m.top; s != nil; s = s.parent {
		if s.isReturn() && s.interrupted == nil && m.refutes(end, s) {
			m.distrust(s.addr.base)
		}
	}
	for _, s := range append(m.abandoned, m.top) {
		for ; s != nil; s = s.parent {
			if !s.shown() || !m.confirms(end, s) {
				m.doubt(s)
			} else if !s.isReturn() {
				m.confirm(&guess{s.serial, s.contentGuess}, 0)
			} else if before, suspect := m.suspect[s.addr.base]; !suspect || s.serial < before {
				m.confirm(s.addrGuess, 0)
				delete(m.suspect, s.addr.base)
			}
		}
	}
	for base := range m.suspect {
		m.refute(base)
	}
}

// SP returns the stack pointer of a view.
func (t *Thread) SP(v *View) (uint64, bool) { return t.proved(v.sp, v.spGuess) }

// FP returns its rbp.
func (t *Thread) FP(v *View) (uint64, bool) { return t.proved(v.fp, v.fpGuess) }

func (t *Thread) proved(v value, restsOn *guess) (uint64, bool) {
	if !t.Assume && !t.holds(restsOn) {
		return 0, false
	}
	return t.resolve(v)
}

// intact reports whether a slot holds, in a view, what was pushed.
func (t *Thread) intact(s *slot, v *View) bool {
	switch {
	case t.clean(s, v.clobbered):
		return true
	case t.hit.has(s.serial):
		return false
	case s.isReturn():
		return !t.doubted[s.serial]
	}
	return t.Assume || t.confirmed.has(s.serial)
}

// Slot is a return address or a saved rbp.
type Slot struct {
	Addr arch.Addr
	Word uint64
	// Held says that no store can have changed it. Else it is known to have been the same only before and after.
	Held bool
}

// Slots yields those that are known in a view.
func (t *Thread) Slots(v *View) iter.Seq[Slot] {
	return func(yield func(Slot) bool) {
		floor, ok := t.SP(v)
		if !ok {
			return
		}
		// What is not above every newer slot belongs to a frame that was left without a return.
		for s := v.top; s != nil; s = s.parent {
			addr, ok := t.proved(s.addr, s.addrGuess)
			if !ok || addr < floor {
				continue
			}
			floor = addr + wordSize
			content, ok := t.proved(s.content, s.contentGuess)
			if !ok || !s.shown() || !t.intact(s, v) {
				continue
			}
			if !yield(Slot{arch.Addr(addr), content, t.clean(s, v.clobbered)}) {
				return
			}
		}
		for _, s := range t.older {
			if !t.olderIntact(&s, v) {
				continue
			}
			addr, placed := t.resolve(s.addr)
			content, known := t.resolve(s.content)
			if placed && known && addr >= floor && !yield(Slot{arch.Addr(addr), content, t.olderHeld(&s, v)}) {
				return
			}
		}
	}
}
