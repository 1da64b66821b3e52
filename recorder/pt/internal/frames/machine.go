// Package frames rebuilds a thread's stack pointer, frame pointer and return addresses from
// the instructions that it ran.
//
// A Machine runs through the whole trace once with symbols for what it does not know, and
// keeps a shadow of the words that calls and prologues push. Finish gives the symbols their
// values from the registers at the end. After that, a Machine can run any part again from a
// saved State, and each View that it passes has a meaning.
//
// One thing is assumed and not proved: that a pushed word is unchanged until it is popped.
// That is checked wherever it can be: by each return, and by the stack at the end.
package frames

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder/pt/internal/effect"
)

const wordSize = 8

// A symbol is a number that is not known yet. It is named after the serial at which it arose, but 0 is zero.
type symbol uint64

type value struct {
	base   symbol
	offset uint64
}

func (v value) plus(delta int64) value { return value{v.base, v.offset + uint64(delta)} }

// below reports whether v is known to be less than w.
func (v value) below(w value) bool { return v.base == w.base && int64(v.offset-w.offset) < 0 }

// slot is a word on the shadow stack. It is never changed, so that states can share it.
type slot struct {
	addr, content value
	serial        uint64
	parent        *slot
	// reg is the register that was saved, or rsp for a return address.
	reg effect.Var
	// interrupted, unless nil, makes this the return address of a signal handler, whose content is not known.
	interrupted *context
}

func (s *slot) isReturn() bool { return s.reg == effect.RSP }

type context struct {
	regs [16]value
	pc   arch.Addr
}

// State is where a Machine stands.
type State struct {
	context // its pc counts only while the thread is suspended
	top     *slot
	// serial counts moves and other changes.
	serial uint64

	// Since then, the stack has been one and the same, and the frames from before the trace
	// have not been entered above high.
	since uint64
	high  value

	// returning is set from a return until Arrive, and extra is what it pops besides its target.
	returning bool
	extra     uint64
	// popped is the saved rbp that the top frame has given back, and poppedAt when.
	popped   *slot
	poppedAt uint64
	// handled is where the thread was before the signal handler that has just returned.
	handled *context
}

// Machine follows one thread.
type Machine struct {
	State
	*Thread
}

func (m *Machine) fresh() value {
	m.serial++
	return value{base: symbol(m.serial)}
}

func (m *Machine) sp() value { return m.regs[effect.RSP] }

// Run does what an instruction does. After a return, Arrive must come next.
func (m *Machine) Run(moves []Move) {
	for i := range moves {
		m.serial++
		switch move := &moves[i]; move.kind {
		case set:
			if to := m.regs[move.from].plus(int64(move.operand)); move.reg == effect.RSP {
				m.moveSP(to)
			} else {
				m.regs[move.reg] = to
			}
		case align:
			aligned := m.fresh()
			m.noteAlignment(aligned.base, m.sp(), move.operand)
			m.regs[move.reg] = aligned
		case lose:
			m.regs[move.reg] = m.fresh()
			if move.reg == effect.RSP && m.top == nil {
				m.abandon()
			}
		case unframe:
			m.linkOlderFrame(arch.Addr(move.operand))
			m.moveSP(m.regs[effect.RBP])
		case save:
			m.push(move.reg, m.regs[move.reg])
		case restore:
			m.restore(move.reg)
		case call:
			m.push(effect.RSP, value{offset: move.operand})
			m.popped = nil
		case ret:
			m.returning, m.extra = true, move.operand
		}
	}
}

func (m *Machine) push(reg effect.Var, content value) {
	m.regs[effect.RSP] = m.sp().plus(-wordSize)
	m.top = &slot{addr: m.sp(), content: content, serial: m.serial, parent: m.top, reg: reg}
}

// moveSP drops the slots that the stack pointer passes. Nothing vouches for them.
func (m *Machine) moveSP(to value) {
	for s := m.top; s != nil && (s.addr.below(to) || !s.isReturn() && s.addr.base == m.sp().base && s.addr.base != to.base); s = m.top {
		m.doubt(s)
		m.top = s.parent
	}
	m.regs[effect.RSP] = to
	if m.top == nil && !to.below(m.high) {
		m.high = to
	}
}

func (m *Machine) restore(reg effect.Var) {
	s := m.top
	if s != nil && s.addr == m.sp() && s.reg == reg {
		m.regs[reg], m.top = s.content, s.parent
		if reg == effect.RBP {
			m.popped, m.poppedAt = s, m.serial
		}
	} else {
		m.regs[reg] = m.fresh()
		if reg == effect.RBP {
			m.noteOlder(m.regs[reg])
		}
	}
	m.moveSP(m.sp().plus(wordSize))
}

// linkOlderFrame ties rsp to rbp in a function whose prologue ran before the trace began.
func (m *Machine) linkOlderFrame(pc arch.Addr) {
	sp, fp := m.sp(), m.regs[effect.RBP]
	if m.finished || m.top != nil || sp.base == fp.base || m.aligned[sp.base].mask != 0 || m.aligned[fp.base].mask != 0 {
		return
	}
	if size, ok := m.code.FrameSize(pc); ok {
		m.noteAlignment(sp.base, fp.plus(-size-int64(sp.offset)), ^uint64(0))
	}
}

// noteOlder notes what has been popped, if it was pushed before the trace began.
func (m *Machine) noteOlder(content value) {
	if !m.finished && m.top == nil && m.sp() == m.high {
		m.older = append(m.older, olderSlot{m.sp(), content, interval{m.since, m.serial}})
	}
}

// Arrive says where the last instruction led.
func (m *Machine) Arrive(pc arch.Addr) {
	if m.returning {
		m.returnTo(pc)
	}
}

func (m *Machine) returnTo(pc arch.Addr) {
	switch s := m.top; {
	case s == nil:
		if !m.finished && m.code.FollowsCall(pc) {
			m.noteOlder(value{offset: uint64(pc)})
		}
	case s.addr.base != m.sp().base: // after longjmp, an exception or a switch of stacks
		m.abandon()
	case s.addr != m.sp(): // to an address that was pushed like any other word
	case s.interrupted != nil:
		m.handled, m.top = s.interrupted, s.parent
	case s.isReturn() && s.content.offset == uint64(pc):
		m.top = s.parent
	default:
		m.overwritten()
	}
	m.serial++
	m.returning, m.popped = false, nil
	m.moveSP(m.sp().plus(wordSize + int64(m.extra)))
}

// overwritten follows the finding that the top slot does not hold the return address. The
// registers saved beside it may have changed too, or the stack pointer may not be what we think.
func (m *Machine) overwritten() {
	if !m.finished {
		m.doubt(m.top)
		m.suspect[m.sp().base] = true
		if m.popped != nil {
			m.doubt(m.popped)
			m.blind = append(m.blind, interval{m.poppedAt, m.serial})
		}
	}
	m.forget(followed &^ (1 << effect.RSP))
}

func (m *Machine) forget(regs uint16) {
	for reg := range m.regs {
		if regs>>reg&1 != 0 {
			m.regs[reg] = m.fresh()
		}
	}
}

// abandon empties the shadow stack. What is still in place at the end counts after all.
func (m *Machine) abandon() {
	if m.top != nil && !m.finished {
		m.abandoned = append(m.abandoned, m.top)
	}
	m.serial++
	m.top, m.since, m.high, m.popped = nil, m.serial, m.sp(), nil
}

// Lose says that unknown instructions have run.
func (m *Machine) Lose() {
	m.forget(followed)
	m.abandon()
	m.pc, m.returning, m.handled = 0, false, nil
}

// Suspend says that the thread has left its code, and would go on at pc.
func (m *Machine) Suspend(pc arch.Addr, bySyscall bool) {
	m.pc = pc
	if bySyscall && m.handled != nil { // sigreturn
		m.context, m.handled = *m.handled, nil
		m.serial++
	}
}

// Suspended returns where the thread would go on, or 0 if that is not known.
func (m *Machine) Suspended() arch.Addr { return m.pc }

// Resume says where the thread goes on. Anywhere but where it left, or the other side of a
// system call that is made again, is taken for a signal handler.
func (m *Machine) Resume(pc arch.Addr) {
	const syscallLen = 2
	if m.pc != 0 && pc != m.pc && pc != m.pc-syscallLen && pc != m.pc+syscallLen {
		interrupted := m.context
		m.forget(followed)
		m.top = &slot{addr: m.sp(), serial: m.serial, parent: m.top, reg: effect.RSP, interrupted: &interrupted}
		m.popped = nil
	}
	m.pc = pc
}

// Edit says that the debugger changed the registers of the suspended thread.
func (m *Machine) Edit(before, after *arch.Registers) {
	m.Resume(before.PC())
	m.pc = after.PC()
	m.serial++
	m.moveSP(m.sp().plus(int64(after.Rsp - before.Rsp)))
	for reg := range effect.Var(len(m.regs)) {
		if word := *after.General(int(reg)); isFollowed(reg) && reg != effect.RSP && word != *before.General(int(reg)) {
			m.regs[reg] = value{offset: word}
		}
	}
}

// Observe says what the registers are at this point.
func (m *Machine) Observe(regs *arch.Registers) {
	for reg := range effect.Var(len(m.regs)) {
		if isFollowed(reg) && !m.finished {
			m.bind(m.regs[reg], *regs.General(int(reg)))
		}
	}
}

// View is a moment of the thread, small enough to keep for each instruction.
type View struct {
	sp, fp value
	top    *slot
	serial uint64
}

// View returns the present moment.
func (m *Machine) View() View { return View{m.sp(), m.regs[effect.RBP], m.top, m.serial} }
