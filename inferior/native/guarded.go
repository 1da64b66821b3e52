package native

import (
	"bytes"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// guardUse is a thread's part in page protection.
type guardUse struct {
	touches []arch.Range // what its present step may write, beyond its claims
	// suspendedCall is the call that a restart_syscall would go on with.
	suspendedCall syscalls.Call
	blocked       ptrace.SignalSet // its own mask, while it runs with another
	rseq          arch.Addr
}

// guardFault reports whether a signal is a write to a closed page. The thread then tries again with it open.
func (p *Process) guardFault(t *thread, info *ptrace.Siginfo) bool {
	addr := info.Addr()
	if info.Signal() != unix.SIGSEGV || info.Code() != ptrace.CodeAccessDenied || !p.guards.anyClosed(arch.Span(addr, 1)) {
		return false
	}
	p.guards.claim(t, arch.Span(addr, 1))
	return true
}

// adjustGuards claims what the kernel is about to write for a thread, and settles the protections.
func (p *Process) adjustGuards(t *thread) error {
	g := &p.guards
	if !g.active() {
		return nil
	}
	regs, err := t.registers()
	switch {
	case err != nil:
		return err
	case t.phase == enteringCall:
		for _, r := range syscallWrites(regs, t.suspendedCall, p.space.memory) {
			g.claim(t, r)
		}
	case t.signalDue():
		g.claim(t, everywhere)
	}
	if !g.unsettled() || t.phase == insideCall {
		return nil
	}
	if t.phase == enteringCall {
		if err := p.leaveCall(t); err != nil {
			return err
		}
	}
	if err := p.halt((*thread).mayRunCode); err != nil || t.state != stopped {
		return err
	}
	return p.settleGuards(t)
}

// guardedStep prepares a step. A system call must not be stepped, for its entry has to be seen.
func (p *Process) guardedStep(t *thread) (motion, error) {
	regs, err := t.registers()
	if err != nil || t.signalDue() { // everything is open for the signal
		return oneStep, err
	}
	inst, _, err := p.space.instruction(regs.PC(), t.mode())
	if ptrace.WillRestart(regs) || err == nil && isSyscall(&inst) {
		return toSyscall, nil
	}
	known := false
	if err == nil {
		t.touches, known = inst.Accesses(t.touches[:0], regs)
	}
	if !known {
		t.touches = append(t.touches[:0], everywhere)
	}
	atStake := func(r arch.Range) bool { return slices.ContainsFunc(t.touches, r.Overlaps) }
	if p.guards.open > 0 && slices.ContainsFunc(p.guards.watched, atStake) { // two writes at once would look like one
		if err := p.halt((*thread).mayRunCode); err != nil || !p.startable(t) {
			return oneStep, err
		}
		p.solo = t
	}
	return oneStep, nil
}

// unblockTraps lets a thread take the faults and steps of page protection: Linux resets the
// handler of such a signal if it is blocked. The program cannot tell, for it has its own mask
// back at each system call and signal.
func (t *thread) unblockTraps() error {
	regs := t.regs
	ptrace.RetryInterrupted(&regs)
	if t.phase != outsideCall || t.signalDue() || ptrace.WillRestart(&regs) { // the mask may be a call's temporary one
		return nil
	}
	mask, err := t.tid.SignalMask()
	unblocked := mask.Without(unix.SIGSEGV).Without(unix.SIGTRAP)
	if err != nil || unblocked == mask {
		return err
	}
	t.blocked = mask
	return t.tid.SetSignalMask(unblocked)
}

func (t *thread) restoreMask() error {
	mask := t.blocked
	if t.blocked = 0; mask == 0 {
		return nil
	}
	return t.tid.SetSignalMask(mask)
}

// checkGuards keeps a stop for each guarded watchpoint that a thread has changed since it started.
func (p *Process) checkGuards(t *thread) {
	if ptrace.WillRestart(&t.regs) && currentCall(&t.regs).Name != "restart_syscall" {
		t.suspendedCall = currentCall(&t.regs)
	}
	touches := t.touches
	t.touches = t.touches[:0]
	if p.guards.open == 0 {
		return
	}
	touched := slices.Concat(touches, p.guards.claims[t])
	hits := map[inferior.Watchpoint]bool{}
	for _, r := range touched {
		for _, page := range p.guards.within(r) {
			if page.copy != nil {
				p.comparePage(t, page, r, hits)
			}
		}
	}
}

func (p *Process) comparePage(t *thread, page page, touched arch.Range, hits map[inferior.Watchpoint]bool) {
	now := p.space.readPage(page.addr)
	if bytes.Equal(now, page.copy) {
		return
	}
	for i := range now {
		addr := page.addr + arch.Addr(i)
		if now[i] == page.copy[i] || !touched.Contains(addr) || p.solo != nil && p.solo.mayTouch(addr) {
			continue
		}
		page.copy[i] = now[i]
		if p.parent != nil && !p.parent.over { // or one of its threads would be taken for the writer
			for _, theirs := range p.parent.guards.within(arch.Span(addr, 1)) {
				if theirs.copy != nil {
					theirs.copy[i] = now[i]
				}
			}
		}
		for _, w := range p.watch.watches {
			if w.guarded && w.Range.Contains(addr) && !hits[w.Watchpoint] {
				hits[w.Watchpoint] = true
				p.keep(t, inferior.Stop{Reason: inferior.HitWatchpoint, Watchpoint: w.Watchpoint, Addr: addr})
			}
		}
	}
}

func (t *thread) mayTouch(addr arch.Addr) bool {
	return slices.ContainsFunc(t.touches, func(r arch.Range) bool { return r.Contains(addr) })
}

// withGuardsOpen calls body with the pages of r open.
func (p *Process) withGuardsOpen(r arch.Range, body func() error) error {
	if err := p.halt((*thread).stoppable); err != nil {
		return err
	}
	helper, err := p.helperThread()
	if err != nil {
		return err
	}
	var client thread
	p.guards.claim(&client, r)
	defer p.guards.release(&client)
	if err := p.settleGuards(helper); err != nil {
		return err
	}
	return body()
}

// helperThread returns a thread of a halted process that can make a system call for the engine.
func (p *Process) helperThread() (*thread, error) {
	for _, t := range p.living {
		if t.state == stopped && t.phase == outsideCall {
			_, err := t.registers()
			return t, err
		}
	}
	return nil, errors.New("every thread is inside a system call, so page protections cannot be changed")
}
