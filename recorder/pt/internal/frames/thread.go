package frames

import (
	"iter"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder/pt/internal/effect"
)

// Thread is what the first run through a trace has learnt.
type Thread struct {
	code     Code
	finished bool

	bound   map[symbol]uint64
	aligned map[symbol]alignment
	// A suspect symbol counts only if the stack at the end bears it out, and a refuted one not at all.
	suspect, refuted map[symbol]bool

	doubted   map[uint64]bool // the serials of slots that may have been overwritten
	blind     []interval      // in which rbp came from such a slot
	abandoned []*slot
	older     []olderSlot
}

type alignment struct {
	of   value
	mask uint64
}

// interval is the serials from first to last.
type interval struct{ first, last uint64 }

func (i interval) has(serial uint64) bool { return i.first <= serial && serial <= i.last }

// olderSlot is a word that was pushed before the trace began.
type olderSlot struct {
	addr, content value
	interval
}

// Code tells of the instructions that a Machine has not seen run.
type Code interface {
	// FollowsCall reports whether the instruction before pc is a call.
	FollowsCall(pc arch.Addr) bool
	// FrameSize is that of this package, for the function that holds pc.
	FrameSize(pc arch.Addr) (int64, bool)
}

// NewMachine returns a machine at the start of a trace.
func NewMachine(code Code) *Machine {
	m := &Machine{Thread: &Thread{
		code: code, bound: map[symbol]uint64{0: 0}, aligned: map[symbol]alignment{},
		suspect: map[symbol]bool{}, refuted: map[symbol]bool{}, doubted: map[uint64]bool{},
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
	if !t.finished && s.shown() {
		t.doubted[s.serial] = true
	}
}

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
	Unwound map[arch.Addr]uint64
}

// Finish ends the first run. The thread has been resumed at the pc of end, unless that is nil.
func (m *Machine) Finish(end *Ending) {
	if end == nil {
		end = &Ending{Word: func(arch.Addr) (uint64, bool) { return 0, false }}
	} else {
		m.bind(m.sp(), end.Registers.Rsp)
		if m.top != nil && m.top.isReturn() && m.top.interrupted == nil && m.refutes(end, m.top) {
			m.overwritten()
		}
		m.Observe(&end.Registers)
		m.bindFromStack(end)
	}
	m.verify(end)
	m.addOlder(end)
	m.finished, m.abandoned = true, nil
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
				if _, known := m.resolve(register.content); !known {
					if word, ok := m.stored(end, register); ok {
						m.bind(register.content, word)
					}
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
		t.bind(s.interrupted.regs[effect.RSP], word(rspAt))
		t.bind(s.interrupted.regs[effect.RBP], word(rbpAt))
	}
}

// verify compares the slots that were never popped with the stack at the end.
func (m *Machine) verify(end *Ending) {
	for s := m.top; s != nil; s = s.parent {
		if s.isReturn() && s.interrupted == nil && m.refutes(end, s) {
			m.suspect[s.addr.base] = true
		}
	}
	for _, s := range append(m.abandoned, m.top) {
		for ; s != nil; s = s.parent {
			if !s.shown() || !m.confirms(end, s) {
				m.doubt(s)
			} else if s.isReturn() {
				delete(m.suspect, s.addr.base)
			}
		}
	}
	for base := range m.suspect {
		m.refute(base)
	}
}

// addOlder takes the frames that are older than the trace from the stack at the end.
func (m *Machine) addOlder(end *Ending) {
	high, ok := m.resolve(m.high)
	for s := m.top; s != nil && ok; s = s.parent {
		_, ok = m.resolve(s.addr)
	}
	for addr, word := range end.Unwound {
		if ok && uint64(addr) >= high {
			m.older = append(m.older, olderSlot{value{offset: uint64(addr)}, value{offset: word}, interval{m.since, m.serial}})
		}
	}
}

// SP returns the stack pointer of a view.
func (t *Thread) SP(v *View) (uint64, bool) { return t.resolve(v.sp) }

// FP returns its rbp.
func (t *Thread) FP(v *View) (uint64, bool) {
	if slices.ContainsFunc(t.blind, func(i interval) bool { return i.has(v.serial) }) {
		return 0, false
	}
	return t.resolve(v.fp)
}

// Slots yields the address and the content of each return address and saved rbp that is known in a view.
func (t *Thread) Slots(v *View) iter.Seq2[arch.Addr, uint64] {
	return func(yield func(arch.Addr, uint64) bool) {
		floor, ok := t.resolve(v.sp)
		if !ok {
			return
		}
		// What is not above every newer slot belongs to a frame that was left without a return.
		for s := v.top; s != nil; s = s.parent {
			addr, ok := t.resolve(s.addr)
			if !ok || addr < floor {
				continue
			}
			floor = addr + wordSize
			if content, ok := t.resolve(s.content); ok && s.shown() && !t.doubted[s.serial] && !yield(arch.Addr(addr), content) {
				return
			}
		}
		for _, s := range t.older {
			if !s.has(v.serial) {
				continue
			}
			addr, placed := t.resolve(s.addr)
			if content, known := t.resolve(s.content); placed && known && addr >= floor && !yield(arch.Addr(addr), content) {
				return
			}
		}
	}
}
