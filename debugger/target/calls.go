package target

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/ptrace"
)

// callPatience is how long detaching waits for a function that the client called. It may hold a lock.
const callPatience = 5 * time.Second

const orphanEnded = "backstep: a function that an earlier client called has ended, and the thread is back where it was"

// call is a function that the client runs in a thread. Only the client knows what the thread was
// doing before, so the stub keeps that too, in case the client goes away.
type call struct {
	regs   arch.Registers
	state  arch.XState
	signal ptrace.Siginfo

	// Once the function runs, slot is where its return address lies, and back is that address.
	slot, back arch.Addr
	// restoring means that the client has begun to put the thread back, and orphaned that it never will.
	restoring, orphaned bool
	// end tells the engine that the general registers are back.
	end func()
}

// BeforeCall notes the state that a thread must get back.
func (t *Target) BeforeCall(thread gdbstub.Thread) {
	if p, err := t.process(thread.PID); err == nil {
		p.beginCall(ptrace.TID(thread.TID))
	}
}

func (p *process) callStacks() map[ptrace.TID][]*call {
	if p.atPresent() {
		clear(p.pastCalls)
		return p.calls
	}
	return p.pastCalls
}

func (p *process) beginCall(tid ptrace.TID) {
	regs, state, err := p.registers(tid, p.description().All)
	signal, signalErr := p.engine.Siginfo(tid)
	if err != nil || signalErr != nil {
		return
	}
	c := &call{regs: regs, state: slices.Clone(state), signal: signal, end: func() {}}
	if host, ok := p.underlying().(inferior.CallHost); ok {
		c.end = sync.OnceFunc(host.BeginCall(tid))
	}
	p.callStacks()[tid] = append(p.callStacks()[tid], c)
}

// noteReturnTrap precedes a write to memory. gdb begins a call by putting an int3 below the stack pointer, to return to.
func (p *process) noteReturnTrap(addr arch.Addr, data []byte) {
	const reach = 256 // the red zone, and some padding
	if !bytes.Equal(data, hostarch.Arch(p.image.is32Bit).Trap.Bytes) {
		return
	}
	for _, tid := range p.engine.Threads() {
		if regs, err := p.engine.Registers(tid); err == nil && addr < regs.SP() && regs.SP()-addr <= reach {
			p.beginCall(tid)
		}
	}
}

// innermostCall returns nil if the thread is in none, or if history is being shown.
func (p *process) innermostCall(tid ptrace.TID) *call {
	if len(p.calls)+len(p.pastCalls) == 0 {
		return nil
	}
	if calls := p.callStacks()[tid]; len(calls) > 0 {
		return calls[len(calls)-1]
	}
	return nil
}

func (p *process) forgetCall(tid ptrace.TID) {
	stacks := p.callStacks()
	stacks[tid] = stacks[tid][:len(stacks[tid])-1]
	if len(stacks[tid]) == 0 {
		delete(stacks, tid)
	}
}

// noteSiginfo follows the client's setting a thread's siginfo, with which gdb begins to restore the thread.
func (p *process) noteSiginfo(tid ptrace.TID, info ptrace.Siginfo) {
	if c := p.innermostCall(tid); c != nil && info.Signal() == c.signal.Signal() {
		c.restoring = true
		p.noteRestoration(tid)
	}
}

// noteRestoration follows a write to a thread's registers. The call is over once they are all as they were.
func (p *process) noteRestoration(tid ptrace.TID) {
	c := p.innermostCall(tid)
	if c == nil || c.slot == 0 && !c.restoring {
		return
	}
	all := p.description().All
	regs, state, err := p.registers(tid, all)
	if err != nil || regs.SP() != c.regs.SP() {
		return
	}
	if regs == c.regs {
		c.end()
	}
	now, _ := p.description().Read(all, &regs, state) // the client has read them all
	then, _ := p.description().Read(all, &c.regs, c.state)
	if c.restoring = true; bytes.Equal(now, then) {
		p.forgetCall(tid)
	}
}

// resumeCall precedes the resumption of a thread, which starts its call or shows that it has left it.
func (p *process) resumeCall(tid ptrace.TID) {
	for c := p.innermostCall(tid); c != nil; c = p.innermostCall(tid) {
		regs, err := p.engine.Registers(tid)
		if err == nil && c.slot == 0 && regs.SP() < c.regs.SP() {
			c.slot, c.back = regs.SP(), p.reader().word(regs.SP(), 0)
		}
		if c.restoring = false; !p.atPresent() || err == nil && p.inside(c, &regs) {
			return
		}
		p.forgetCall(tid)
	}
}

// inside reports whether a thread is in the function, or has just returned. A longjmp may have taken it out.
func (p *process) inside(c *call, regs *arch.Registers) bool {
	r := p.reader()
	return c.slot != 0 && regs.SP() <= c.slot+2*r.size && r.word(c.slot, 0) == c.back
}

// unwindCall puts a thread back as it was before its innermost call.
func (p *process) unwindCall(tid ptrace.TID) error {
	c := p.innermostCall(tid)
	p.forgetCall(tid)
	defer c.end()
	return errors.Join(p.engine.SetRegisters(tid, c.regs), p.engine.SetXState(tid, c.state), p.engine.SetSiginfo(tid, c.signal))
}

// orphanCalls undoes the calls that are not running, and arranges to end the others in the client's place.
// No thread may be running.
func (p *process) orphanCalls() (err error) {
	for _, tid := range p.engine.Threads() {
		err = errors.Join(err, p.orphanCallsOf(tid))
	}
	return err
}

func (p *process) orphanCallsOf(tid ptrace.TID) (err error) {
	c := p.innermostCall(tid)
	for ; c != nil && (c.slot == 0 || c.restoring); c = p.innermostCall(tid) {
		err = errors.Join(err, p.unwindCall(tid))
	}
	if c == nil {
		return err
	}
	breakpoint := inferior.Breakpoint{Addr: c.back}
	c.orphaned, p.breakpoints[breakpointKey{addr: c.back}] = true, breakpoint
	return errors.Join(err, p.engine.SetBreakpoint(breakpoint))
}

// endOrphanedCall unwinds a thread whose stop is the return of an orphaned call, or a crash inside it.
func (p *process) endOrphanedCall(stop inferior.Stop) (ended bool, err error) {
	c := p.innermostCall(stop.TID)
	if c == nil || !c.orphaned || stop.Reason != inferior.HitBreakpoint && stop.Reason != inferior.Signalled {
		return false, nil
	}
	regs, regsErr := p.engine.Registers(stop.TID)
	info, infoErr := p.engine.Siginfo(stop.TID)
	crashed := stop.Reason == inferior.Signalled && (info.IsFault() || stop.Signal == unix.SIGABRT)
	returned := stop.Reason == inferior.HitBreakpoint && regs.PC() == c.back
	if regsErr != nil || infoErr != nil || !crashed && !returned || !p.inside(c, &regs) {
		return false, nil
	}
	err = p.unwindCall(stop.TID)
	delete(p.breakpoints, breakpointKey{addr: c.back})
	return true, errors.Join(err, p.engine.ClearBreakpoint(c.back, false), p.orphanCallsOf(stop.TID))
}

// finishCalls lets a process that is about to be detached run until the client's calls have returned.
func (t *Target) finishCalls(p *process, handover inferior.Handover) (inferior.Handover, error) {
	engine, err := native.Adopt(t.tracer, handover)
	if err != nil {
		return handover, err
	}
	p.engine = engine
	t.logf("Waiting for a function that the client called")
	err = errors.Join(p.orphanCalls(), t.runCalls(p), engine.Pause())
	for _, tid := range engine.Threads() {
		for c := p.innermostCall(tid); c != nil; c = p.innermostCall(tid) {
			if regs, regsErr := engine.Registers(tid); regsErr != nil || !p.inside(c, &regs) {
				p.forgetCall(tid)
				continue
			}
			t.logf("The function has not returned in %v, so thread %d goes back to what it was doing", callPatience, tid)
			err = errors.Join(err, p.unwindCall(tid))
		}
	}
	handover, releaseErr := engine.Release()
	return handover, errors.Join(err, releaseErr)
}

func (t *Target) runCalls(p *process) error {
	actions := map[ptrace.TID]inferior.Action{}
	for _, tid := range p.engine.Threads() {
		actions[tid] = inferior.Action{}
	}
	deadline := time.Now().Add(callPatience)
	defer time.AfterFunc(callPatience, t.tracer.Wake).Stop()
	err := p.engine.Resume(actions)
	for err == nil && p.anyCall() && time.Now().Before(deadline) {
		if stop, ok := p.engine.NextStop(); ok {
			err = t.passStop(p, stop)
		} else {
			err = t.advance()
		}
	}
	return err
}

// anyCall reports whether the function of some call is running.
func (p *process) anyCall() bool {
	return len(p.calls) > 0 && slices.ContainsFunc(p.engine.Threads(), func(tid ptrace.TID) bool {
		return slices.ContainsFunc(p.calls[tid], func(c *call) bool { return c.slot != 0 && !c.restoring })
	})
}

// passStop lets a thread go on as if it were not traced, unless it has ended the last of its calls.
func (t *Target) passStop(p *process, stop inferior.Stop) error {
	switch ended, err := p.endOrphanedCall(stop); {
	case err != nil, ended && p.calls[stop.TID] == nil:
		return err
	case ended:
		stop.Signal = 0
	case stop.Reason == inferior.Execed:
		clear(p.calls)
	case stop.Child != nil:
		if err := native.Detach(t.tracer, *stop.Child); err != nil {
			return err
		}
	}
	return p.engine.Resume(map[ptrace.TID]inferior.Action{stop.TID: {Signal: stop.Signal}})
}
