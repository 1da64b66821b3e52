package native

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/sandbox"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// protector makes the process's page protections what its guardSet requires.
type protector struct {
	tracer *ptrace.Tracer
	group  *threadGroup
	image  *image
	stops  *stopQueue
	halter *halter
	gate   arch.Addr // a system call instruction
}

// adjustGuards claims what the kernel is about to write for a thread, and settles the protections.
func (r *protector) adjustGuards(t *thread) error {
	g := &r.image.guards
	if !g.active() {
		return nil
	}
	regs, err := t.registers()
	switch {
	case err != nil:
		return err
	case t.phase == enteringCall:
		for _, span := range syscallWrites(t.tid.CallRegisters(regs), t.suspendedCall, r.image.space.memory) {
			g.claim(t, span)
		}
	case t.signalDue():
		g.claim(t, everywhere)
	}
	if !g.unsettled() || t.phase == insideCall || t.mayBeSuspended(r.image.space) {
		return nil
	}
	if t.phase == enteringCall {
		if err := r.halter.leaveCall(t); err != nil {
			return err
		}
	}
	if err := r.halter.halt((*thread).mayRunCode); err != nil || t.state != stopped {
		return err
	}
	return r.settleGuards(t)
}

// guardedStep prepares a step. A system call must not be stepped, for its entry has to be seen.
func (r *protector) guardedStep(t *thread) (resumeMode, error) {
	regs, err := t.registers()
	if err != nil || t.signalDue() { // everything is open for the signal
		return oneStep, err
	}
	inst, code, err := r.image.space.instruction(t)
	if ptrace.WillRestart(regs) || err == nil && inst.Flow == arch.Syscall {
		return toSyscall, nil
	}
	known := false
	if err == nil {
		t.touches, known = t.arch().Accesses(t.touches[:0], code, regs)
	}
	if !known {
		t.touches = append(t.touches[:0], everywhere)
	}
	atStake := func(span arch.Range) bool { return slices.ContainsFunc(t.touches, span.Overlaps) }
	if r.image.guards.open > 0 && slices.ContainsFunc(r.image.guards.watched, atStake) { // two writes at once would look like one
		if err := r.halter.halt((*thread).mayRunCode); err != nil || !r.group.startable(t, r.image.space) {
			return oneStep, err
		}
		r.group.exclusive = t
	}
	return oneStep, nil
}

// withGuardsOpen calls body with the pages of span open.
func (r *protector) withGuardsOpen(span arch.Range, body func() error) error {
	if err := r.halter.halt((*thread).stoppable); err != nil {
		return err
	}
	caller, err := r.syscallThread()
	if err != nil {
		return err
	}
	var client thread
	r.image.guards.claim(&client, span)
	defer r.image.guards.release(&client)
	if err := r.settleGuards(caller); err != nil {
		return err
	}
	return body()
}

// syscallThread returns a thread of a halted process that can make a system call for the engine.
func (r *protector) syscallThread() (*thread, error) {
	for _, t := range r.group.living {
		if t.state == stopped && t.phase == outsideCall {
			_, err := t.registers()
			return t, err
		}
	}
	return nil, errors.New("every thread is inside a system call, so page protections cannot be changed")
}

func (r *protector) removeGuards() error {
	if !r.image.guards.anyClosed(everywhere) {
		return nil
	}
	caller, err := r.syscallThread()
	if err != nil {
		return err
	}
	r.image.guards.watch(nil)
	return caller.tolerateDeath(r.settleGuards(caller))
}

// settleGuards makes the protections what the claims require, by system calls of a thread
// that is stopped outside any of its own. No thread may be running the program's code.
func (r *protector) settleGuards(t *thread) error {
	g := &r.image.guards
	for _, other := range r.group.living {
		if other.vforking { // its child may write anywhere
			g.claim(other, everywhere)
		}
	}
	rescanned := g.rescanDue
	if rescanned {
		if err := r.rescan(t); err != nil {
			return err
		}
		g.stale = append(g.stale[:0], everywhere)
	}
	for _, span := range g.stale {
		for pages := g.within(span); len(pages) > 0; {
			n, err := r.settleRun(t, pages)
			if err != nil {
				return err
			}
			pages = pages[n:]
		}
	}
	if rescanned {
		g.pages = slices.DeleteFunc(g.pages, func(page page) bool { return !page.watched })
	}
	g.stale, g.rescanDue = g.stale[:0], false
	return nil
}

// settleRun settles the first n pages, which one mprotect can serve.
func (r *protector) settleRun(t *thread, pages []page) (n int, err error) {
	g, first := &r.image.guards, pages[0]
	toClose := func(page page) bool {
		return page.watched && page.prot&unix.PROT_WRITE != 0 && !page.pinned && !g.claimed(page.addr)
	}
	closing := toClose(first)
	for n = 1; n < len(pages); n++ {
		next := pages[n]
		if next.addr != pages[n-1].addr+arch.PageSize || next.prot != first.prot || next.closed != first.closed || toClose(next) != closing {
			break
		}
	}
	refused := false
	if closing != first.closed {
		prot := first.prot
		if closing {
			prot &^= unix.PROT_WRITE
		}
		err = r.protect(t, arch.Span(first.addr, uint64(n)*uint64(arch.PageSize)), prot)
		refused = err != nil
		if refused && !closing {
			return n, err
		}
	}
	for i := range pages[:n] {
		page := &pages[i]
		page.closed, page.pinned = closing && !refused, page.pinned || refused
		switch open := page.watched && !page.closed && page.prot&unix.PROT_WRITE != 0; {
		case open && page.copy == nil:
			page.copy = r.image.space.readPage(page.addr)
			g.open++
		case !open && page.copy != nil:
			page.copy = nil
			g.open--
		}
	}
	return n, nil
}

func (r *protector) protect(t *thread, span arch.Range, prot int) error {
	mask, err := t.tid.SignalMask()
	if err != nil {
		return err
	}
	noTrap := mask.Has(unix.SIGTRAP) || r.image.actions.trap.handler == sigIgnore
	return r.call(t, r.gate, noTrap, "mprotect", uint64(span.Start), span.Len(), uint64(prot))
}

// call has a thread that is stopped outside any system call make one for the engine.
func (r *protector) call(t *thread, gate arch.Addr, noTrap bool, name string, args ...uint64) error {
	t.beforeOwnCall()
	if err := t.flush(); err != nil {
		return err
	}
	_, err := r.tracer.Inject(t.tid, ptrace.Injection{
		Gate: gate, Number: syscalls.Host(t.regs.Is32Bit()).Number(name), Args: args, NoTrap: noTrap,
		DeliversStop: r.tracer.JobControl, Intruded: func(info ptrace.Siginfo) { r.stops.addSignal(t, info) },
	})
	t.atSignal = true
	return errors.Join(err, t.afterOwnCall())
}

// rescan lists the pages to be guarded, with the program's protection of each.
func (r *protector) rescan(t *thread) error {
	g := &r.image.guards
	regs, err := t.registers()
	if err != nil {
		return err
	}
	mappings, err := procfs.Maps(t.tid)
	if err != nil {
		return err
	}
	// The client may have put a breakpoint on the last one.
	r.gate, err = procfs.FindSyscall(mappings, r.image.space.memory, regs.Is32Bit())
	if err != nil {
		return err
	}
	pages := map[arch.Addr]page{}
	for _, old := range g.pages {
		old.watched = false
		pages[old.addr] = old
	}
	pinned := r.kernelWrittenPages(mappings)
	mayClose, err := r.mayClosePages(t, mappings)
	if err != nil {
		return err
	}
	for _, m := range mappings {
		for _, span := range g.watched {
			for addr := max(span.Start, m.Start).PageDown(); addr < min(span.End, m.End); addr += arch.PageSize {
				page := pages[addr]
				page.addr, page.watched, page.pinned = addr, true, pinned[addr] || !mayClose
				if !page.closed {
					page.prot = m.Prot
				}
				pages[addr] = page
			}
		}
	}
	g.pages = slices.SortedFunc(maps.Values(pages), func(a, b page) int { return cmp.Compare(a.addr, b.addr) })
	return nil
}

// mayClosePages is false where page protection would harm the program.
func (r *protector) mayClosePages(caller *thread, mappings []procfs.Mapping) (bool, error) {
	if r.image.parent != nil { // the child of a vfork, whose parent's threads would fault unawares
		return false, nil
	}
	abi := syscalls.Host(caller.regs.Is32Bit())
	forbids := func(t *thread) bool {
		return !sandbox.Permits(t.tid, abi, abi.Number("mprotect")) || !sandbox.Permits(t.tid, abi, sandbox.Skipped)
	}
	if r.group.any(forbids) {
		return false, nil
	}
	hasRing, err := r.hasRing(caller, mappings)
	return !hasRing, err
}

// kernelWrittenPages returns the pages whose closing would kill the program: each thread's
// rseq area, which the kernel updates unannounced, and the end of the stack, whose protection new stack inherits.
func (r *protector) kernelWrittenPages(mappings []procfs.Mapping) map[arch.Addr]bool {
	pinned := map[arch.Addr]bool{}
	for _, t := range r.group.living {
		if rseq, err := t.tid.Rseq(); err == nil {
			t.rseq = rseq.Area
		}
		pinned[t.rseq.PageDown()] = true
	}
	if i := slices.IndexFunc(mappings, func(m procfs.Mapping) bool { return m.Path == "[stack]" }); i >= 0 {
		for i > 0 && mappings[i-1].End == mappings[i].Start {
			i--
		}
		pinned[mappings[i].Start] = true
	}
	return pinned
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
	pending, err := t.tid.Pending()
	if err != nil {
		return err
	}
	t.unblocked = mask &^ unblocked &^ pending // one that is pending would be taken
	return t.tid.SetSignalMask(mask &^ t.unblocked)
}

func (t *thread) restoreMask() error {
	unblocked := t.unblocked
	t.unblocked = 0
	if unblocked == 0 {
		return nil
	}
	return t.block(unblocked)
}

func (t *thread) block(signals ptrace.SignalSet) error {
	mask, err := t.tid.SignalMask()
	if err != nil {
		return err
	}
	return t.tid.SetSignalMask(mask | signals)
}
