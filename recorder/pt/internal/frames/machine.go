//go:build amd64

// Package frames rebuilds a thread's stack pointer, frame pointer and return addresses from
// the instructions that it ran.
//
// A Machine runs through the whole trace once with symbols for what it does not know, and
// keeps a shadow of the words that calls and prologues push. Finish gives the symbols their
// values from the registers at the end. After that, a Machine can run any part again from a
// saved State, and each View that it passes has a meaning.
//
// A pushed word is clean until an instruction may have written to it. After that it counts only if
// evidence shows that it was the same later on. A return address is borne out by its return, or by the
// stack at the end. A register that is popped from a word that is not clean, or restored after a signal
// handler, rests on a guess: that is confirmed when the register leads to a return to the right
// place, or has the expected value at the end. No evidence counts for a word that a store is known to hit.
// A word that is changed and then changed back, both through pointers that are not followed, passes
// these checks. So a word that is not clean serves for unwinding, but is not known to be in memory.
package frames

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder/pt/internal/effect"
)

const wordSize = 8

// A symbol is a number that is not known yet. It is named after the serial at which it arose, but 0 is zero.
type symbol uint64

// plainData marks a symbol that is not taken for an address on the stack, and so is not worth a guess.
const plainData symbol = 1 << 63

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
	// These are what addr and content rest on.
	addrGuess, contentGuess *guess
	// reg is the register that was saved, or rsp for a return address.
	reg effect.Var
	// interrupted, unless nil, makes this the return address of a signal handler, whose content is not known.
	interrupted *context
}

func (s *slot) isReturn() bool { return s.reg == effect.RSP }

type context struct {
	regs    [16]value
	guesses [16]*guess // that each register rests on
	pc      arch.Addr
}

// State is where a Machine stands.
type State struct {
	context // its pc counts only while the thread is suspended
	top     *slot
	// serial counts moves and other changes.
	serial uint64
	// clobbered is the serial of the last write that may have hit a slot.
	clobbered uint64

	// Since then, the stack has been one and the same, and the frames from before the trace
	// have not been entered above high.
	since uint64
	high  value

	// returning is set from a return until Arrive.
	returning *Move
	// left is set from the leave of a frame that is older than the trace until its return.
	left *leave
	// handled is where the thread was before the signal handler that has just returned.
	handled *context
}

// leave is the pointers of a frame at the instruction that gives it up.
type leave struct {
	pc     arch.Addr
	sp, fp value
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
			m.assign(move.reg, m.regs[move.from].plus(int64(move.operand)), m.guesses[move.from])
		case align:
			aligned := m.fresh()
			m.noteAlignment(aligned.base, m.sp(), move.operand)
			m.regs[move.reg], m.guesses[move.reg] = aligned, m.guesses[effect.RSP]
		case lose:
			m.renew(move.reg)
			if move.reg == effect.RSP && m.top == nil {
				m.abandon()
			}
		case unframe:
			if m.top == nil {
				m.left = &leave{arch.Addr(move.operand), m.sp(), m.regs[effect.RBP]}
			}
			m.assign(effect.RSP, m.regs[effect.RBP], m.guesses[effect.RBP])
		case store:
			if !m.belowSlots(move) {
				m.clobbered = m.serial
				m.noteHits(move)
			}
		case clobber:
			m.clobbered = m.serial
		case save:
			m.push(move.reg, m.regs[move.reg], m.guesses[move.reg])
		case restore:
			m.restore(move.reg)
		case call:
			m.push(effect.RSP, value{offset: move.operand}, nil)
			m.left = nil
		case ret:
			m.returning = move
		}
	}
}

// Clobber says that something else may have written to the stack.
func (m *Machine) Clobber() {
	m.serial++
	m.clobbered = m.serial
}

// belowSlots reports whether a store is sure to miss every slot.
func (m *Machine) belowSlots(store *Move) bool {
	last := m.regs[store.from].plus(int64(store.operand) + int64(store.extra) - 1)
	return m.top != nil && m.guesses[store.from] == m.top.addrGuess && last.below(m.top.addr)
}

// noteHits notes the slots that a store is sure to write to. They may be changed back before anything checks them.
func (m *Machine) noteHits(store *Move) {
	start := m.regs[store.from].plus(int64(store.operand))
	end := start.plus(int64(store.least))
	for s := m.top; !m.finished && s != nil && s.addr.below(end); s = s.parent {
		if start.below(s.addr.plus(wordSize)) {
			m.hit.add(s.serial)
			m.unsound.add(s.serial)
		}
	}
}

func (m *Machine) assign(reg effect.Var, v value, restsOn *guess) {
	m.guesses[reg] = restsOn
	if reg == effect.RSP {
		m.moveSP(v)
	} else {
		m.regs[reg] = v
	}
}

// renew gives a register a symbol of its own.
func (m *Machine) renew(reg effect.Var) {
	m.regs[reg], m.guesses[reg] = m.fresh(), nil
	if reg != effect.RSP && reg != effect.RBP {
		m.regs[reg].base |= plainData
	}
}

// presume says that a register has come back from memory that may have been written to.
func (m *Machine) presume(reg effect.Var, serial uint64) {
	if m.regs[reg].base&plainData != 0 {
		m.renew(reg)
	} else {
		m.guesses[reg] = &guess{serial, m.guesses[reg]}
	}
}

func (m *Machine) push(reg effect.Var, content value, restsOn *guess) {
	m.regs[effect.RSP] = m.sp().plus(-wordSize)
	m.top = &slot{addr: m.sp(), content: content, serial: m.serial, parent: m.top, reg: reg, addrGuess: m.guesses[effect.RSP], contentGuess: restsOn}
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
	if s := m.top; s != nil && s.addr == m.sp() && s.reg == reg {
		m.regs[reg], m.guesses[reg], m.top = s.content, s.contentGuess, s.parent
		if !m.clean(s, m.clobbered) {
			m.presume(reg, s.serial)
		}
	} else {
		m.renew(reg)
		if reg == effect.RBP {
			m.noteOlder(m.regs[reg])
		}
	}
	m.moveSP(m.sp().plus(wordSize))
}

// linkOlderFrame ties rsp to rbp in a function whose prologue ran before the trace began.
// Its return must have shown that rbp was its frame pointer.
func (m *Machine) linkOlderFrame(l *leave) {
	m.framePointers[l.fp] = true
	if l.sp.base == l.fp.base || m.aligned[l.sp.base].mask != 0 || m.aligned[l.fp.base].mask != 0 {
		return
	}
	if size, ok := m.code.FrameSize(l.pc); ok {
		m.noteAlignment(l.sp.base, l.fp.plus(-size-int64(l.sp.offset)), ^uint64(0))
	}
}

// noteOlder notes what has been popped, if it was pushed before the trace began.
func (m *Machine) noteOlder(content value) {
	if !m.finished && m.top == nil && m.sp() == m.high {
		m.older = append(m.older, m.olderSlot(m.sp(), content))
	}
}

// Arrive says where the last instruction led.
func (m *Machine) Arrive(pc arch.Addr) {
	if m.returning != nil {
		m.returnTo(pc)
	}
}

func (m *Machine) returnTo(pc arch.Addr) {
	switch s := m.top; {
	case s == nil:
		m.returnToOlder(pc)
	case s.addr.base != m.sp().base: // after longjmp, an exception or a switch of stacks
		m.abandon()
	case s.addr != m.sp(): // to an address that was pushed like any other word
	case s.interrupted != nil:
		m.handled, m.top = s.interrupted, s.parent
	case s.isReturn() && s.content.offset == uint64(pc):
		if !m.finished {
			m.confirm(m.guesses[effect.RSP], s.serial)
		}
		m.top, m.guesses[effect.RSP] = s.parent, s.addrGuess
	default:
		if !m.finished && s.leadsTo(pc) { // frames were skipped, so in a recursion a wrong rbp has passed for the right one
			m.confirmed = nil
		}
		m.overwritten()
	}
	m.serial++
	m.moveSP(m.sp().plus(wordSize + int64(m.returning.extra)))
	m.returning, m.left = nil, nil
}

// leadsTo reports whether the slot or an older one is a return to pc.
func (s *slot) leadsTo(pc arch.Addr) bool {
	for s != nil && (!s.isReturn() || s.content.offset != uint64(pc)) {
		s = s.parent
	}
	return s != nil
}

// returnToOlder is for a call that is older than the trace. The evidence that
// rsp is right is that the return leads to a call of this very function.
func (m *Machine) returnToOlder(pc arch.Addr) {
	guessed := m.guesses[effect.RSP]
	if !m.finished && (guessed != nil || m.left != nil) {
		if m.code.Calls(pc, arch.Addr(m.returning.operand)) {
			m.confirm(guessed, 0)
			if m.left != nil {
				m.linkOlderFrame(m.left)
			}
		} else if guessed != nil {
			m.unfounded[m.serial] = true
		}
	}
	if m.unfounded[m.serial] { // what comes later says nothing of what came before
		m.renew(effect.RSP)
		m.abandon()
	}
	m.guesses[effect.RSP] = nil
	if !m.finished && m.code.MayCall(pc, arch.Addr(m.returning.operand)) {
		m.noteOlder(value{offset: uint64(pc)})
	}
}

// overwritten follows the finding that the top slot does not hold the return address. The
// registers saved beside it may have changed too, or the stack pointer may not be what we think.
func (m *Machine) overwritten() {
	if !m.finished {
		m.doubt(m.top)
		m.distrust(m.sp().base)
	}
	m.forget(followed &^ (1 << effect.RSP))
}

func (m *Machine) forget(regs uint16) {
	for reg := range m.regs {
		if regs>>reg&1 != 0 {
			m.renew(effect.Var(reg))
		}
	}
}

// abandon empties the shadow stack. What is still in place at the end counts after all.
func (m *Machine) abandon() {
	if m.top != nil && !m.finished {
		m.abandoned = append(m.abandoned, m.top)
	}
	m.serial++
	m.top, m.since, m.high, m.left = nil, m.serial, m.sp(), nil
}

// Lose says that unknown instructions have run.
func (m *Machine) Lose() {
	m.forget(followed)
	m.abandon()
	m.pc, m.returning, m.handled = 0, nil, nil
}

// Suspend says that the thread has left its code, and would go on at pc.
func (m *Machine) Suspend(pc arch.Addr, bySyscall bool) {
	m.pc = pc
	if bySyscall && m.handled != nil {
		m.sigreturn()
	}
}

// sigreturn restores a context that the handler may have edited.
func (m *Machine) sigreturn() {
	m.context, m.handled = *m.handled, nil
	caller := m.top
	for caller != nil && !caller.isReturn() {
		caller = caller.parent
	}
	if caller == nil { // no return could confirm a guess
		m.forget(followed)
		m.abandon()
		return
	}
	for reg := range effect.Var(len(m.regs)) {
		if isFollowed(reg) {
			m.serial++
			m.presume(reg, m.serial)
		}
	}
}

// Suspended returns where the thread would go on, or 0 if that is not known.
func (m *Machine) Suspended() arch.Addr { return m.pc }

// Resume says where the thread goes on. Anywhere but where it left, or the other side of a
// system call or a trap, is taken for a signal handler.
func (m *Machine) Resume(pc arch.Addr) {
	const syscallLen = 2
	if m.pc != 0 && (pc < m.pc-syscallLen || pc > m.pc+syscallLen) {
		interrupted := m.context
		m.forget(followed)
		m.top = &slot{addr: m.sp(), serial: m.serial, parent: m.top, reg: effect.RSP, interrupted: &interrupted}
		m.left = nil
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
			m.regs[reg], m.guesses[reg] = value{offset: word}, nil
		}
	}
}

// Observe says what the registers are at the start of the trace.
func (m *Machine) Observe(regs *arch.Registers) {
	for reg := range effect.Var(len(m.regs)) {
		if isFollowed(reg) && !m.finished {
			m.bind(m.regs[reg], *regs.General(int(reg)))
		}
	}
}

// View is a moment of the thread, small enough to keep for each instruction.
type View struct {
	sp, fp            value
	spGuess, fpGuess  *guess
	top               *slot
	serial, clobbered uint64
}

// View returns the present moment.
func (m *Machine) View() View {
	return View{m.sp(), m.regs[effect.RBP], m.guesses[effect.RSP], m.guesses[effect.RBP], m.top, m.serial, m.clobbered}
}
