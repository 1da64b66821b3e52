package native

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/internal/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// guardUse is a thread's part in page protection.
type guardUse struct {
	touches []arch.Range // what its present step may write, beyond its claims
	rseq    arch.Addr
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
		for _, r := range syscallWrites(regs) {
			g.claim(t, r)
		}
	case t.vforking, t.signalDue():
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
	return oneStep, nil
}

// checkGuards keeps a stop for each guarded watchpoint that a thread has changed since it started.
func (p *Process) checkGuards(t *thread) {
	touched := slices.Concat(t.touches, p.guards.claims[t])
	t.touches = t.touches[:0]
	if p.guards.open == 0 {
		return
	}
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
	touched = touched.Intersect(arch.Span(page.addr, arch.PageSize))
	var now []byte
	for _, w := range p.watch.watches {
		if !w.guarded || hits[w.Watchpoint] || !w.Range.Overlaps(touched) {
			continue
		}
		if now == nil {
			now = p.space.readPage(page.addr)
		}
		part := w.Range.Intersect(touched)
		for addr := part.Start; addr < part.End && !hits[w.Watchpoint]; addr++ {
			if hits[w.Watchpoint] = now[addr-page.addr] != page.copy[addr-page.addr]; hits[w.Watchpoint] {
				p.keep(t, inferior.Stop{Reason: inferior.HitWatchpoint, Watchpoint: w.Watchpoint, Addr: addr})
			}
		}
	}
	p.guards.refresh(p.space, touched)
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
