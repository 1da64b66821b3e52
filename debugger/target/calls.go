package target

import (
	"bytes"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

const orphanEnded = "backstep: a function that an earlier client called has ended, and the thread is back where it was"

// call is a function that the client runs in a thread. Only the client knows what the thread was
// doing before, so the stub keeps that too, in case the client goes away.
type call struct {
	regs   arch.Registers
	state  arch.ExtraRegisters
	signal ptrace.Siginfo
	// saved means that the client had the stub save the registers, and will put them back in one write.
	saved bool

	// Once the function runs, entry has the registers that it began with, and back is its return address.
	entry *arch.Registers
	back  arch.Addr
	// restoring means that the client has begun to put the thread back, and orphaned that it never will.
	restoring, orphaned bool
	// end tells the engine that the general registers are back.
	end func()
}

// inferiorCalls is the one recogniser of the functions that a client calls in a program.
//
// The protocol has no word for a call, so it is known by its shape. gdb puts a trap just below the
// stack pointer, to return to, or on ARM points the link register at the program's entry. lldb has the stub save the registers. Either then sets up the
// arguments and resumes the thread, and at last restores its registers. Calls nest.
type inferiorCalls struct {
	program *program
	// present and past hold each thread's calls, the innermost last. Those in the past need no undoing.
	present, past map[ptrace.TID][]*call
	// The latest call took the stack pointer of lastCaller from lastSP to lastFrame.
	lastCaller        ptrace.TID
	lastSP, lastFrame arch.Addr
}

func newInferiorCalls(p *program) *inferiorCalls {
	return &inferiorCalls{program: p, present: map[ptrace.TID][]*call{}, past: map[ptrace.TID][]*call{}}
}

// stacks returns the calls that belong to what the engine is showing.
func (cs *inferiorCalls) stacks() map[ptrace.TID][]*call {
	if !cs.program.atPresent() {
		return cs.past
	}
	clear(cs.past)
	return cs.present
}

// begin notes the state that a thread must get back.
func (cs *inferiorCalls) begin(tid ptrace.TID, saved bool) {
	regs, state, err := cs.program.registers(tid, cs.program.description().All)
	signal, signalErr := cs.program.Engine.Siginfo(tid)
	if err != nil || signalErr != nil {
		return
	}
	c := &call{regs: regs, state: slices.Clone(state), signal: signal, saved: saved, end: func() {}}
	if host, ok := cs.program.underlying().(inferior.CallHost); ok {
		c.end = sync.OnceFunc(host.BeginCall(tid))
	}
	stacks := cs.stacks()
	stacks[tid] = append(stacks[tid], c)
}

// beforeMemoryWrite looks for the trap with which gdb begins a call. It lies beyond the
// red zone, where the same byte would be the new value of a local variable, and beyond what
// earlier calls in the same expression have returned.
func (cs *inferiorCalls) beforeMemoryWrite(addr arch.Addr, data []byte) {
	const reach = 256 // the red zone, and some padding
	if !bytes.Equal(data, cs.program.arch().Trap.Bytes) {
		return
	}
	for _, tid := range cs.program.Engine.Threads() {
		regs, err := cs.program.Engine.Registers(tid)
		if err != nil || addr >= regs.SP()-cs.program.arch().RedZone {
			continue
		}
		belowResult := tid == cs.lastCaller && regs.SP() == cs.lastSP && cs.lastFrame <= addr+reach
		if regs.SP()-addr <= reach || belowResult {
			cs.begin(tid, false)
		}
	}
}

// beforeRegisterWrite looks for the return address with which gdb begins a call on ARM.
func (cs *inferiorCalls) beforeRegisterWrite(tid ptrace.TID, old, regs *arch.Registers) {
	const atEntry = 9
	host := cs.program.arch()
	if !host.CallsReturnToEntry || regs.SP() != old.SP() {
		return
	}
	before, _, _ := host.ReturnAddress(old, nil) // it is in a register
	after, _, _ := host.ReturnAddress(regs, nil)
	if c := cs.innermost(tid); before == after || c != nil && (c.entry == nil || c.restoring) {
		return
	}
	if after|host.ModeBit == cs.program.reader().auxiliary(atEntry)|host.ModeBit {
		cs.begin(tid, false)
	}
}

// innermost returns nil if the thread is in no call.
func (cs *inferiorCalls) innermost(tid ptrace.TID) *call {
	if len(cs.present)+len(cs.past) == 0 { // spares every step the question of where the engine is
		return nil
	}
	if calls := cs.stacks()[tid]; len(calls) > 0 {
		return calls[len(calls)-1]
	}
	return nil
}

func (cs *inferiorCalls) forget(tid ptrace.TID) {
	stacks := cs.stacks()
	stacks[tid] = stacks[tid][:len(stacks[tid])-1]
	if len(stacks[tid]) == 0 {
		delete(stacks, tid)
	}
}

// afterSiginfoWrite follows the client's setting a thread's siginfo, with which gdb begins to restore the thread.
func (cs *inferiorCalls) afterSiginfoWrite(tid ptrace.TID, info ptrace.Siginfo) {
	if c := cs.innermost(tid); c != nil && info.Signal() == c.signal.Signal() {
		c.restoring = true
		cs.afterRegisterWrite(tid, 0)
	}
}

// afterRegisterWrite follows a write to count of a thread's registers. The call is over once they are all as they were.
func (cs *inferiorCalls) afterRegisterWrite(tid ptrace.TID, count int) {
	c, all := cs.innermost(tid), cs.program.description().All
	if c == nil {
		return
	}
	restoresSaved := c.saved && count == len(all)
	if c.entry == nil && !c.restoring && !restoresSaved { // it is being set up
		return
	}
	regs, state, err := cs.program.registers(tid, all)
	if err != nil || regs.SP() != c.regs.SP() {
		return
	}
	if regs == c.regs {
		c.end()
	}
	now, _ := cs.program.description().Read(all, &regs, state) // the client has read them all
	then, _ := cs.program.description().Read(all, &c.regs, c.state)
	c.restoring = true
	if bytes.Equal(now, then) {
		cs.forget(tid)
	}
}

// beforeResume notes that a thread starts its call, or finds that it has left it. In the past the
// engine shows the call until the registers are restored, wherever the function has jumped to.
func (cs *inferiorCalls) beforeResume(tid ptrace.TID) {
	for c := cs.innermost(tid); c != nil; c = cs.innermost(tid) {
		regs, err := cs.program.Engine.Registers(tid)
		if err == nil && c.entry == nil && regs.SP() < c.regs.SP() {
			c.entry = new(regs)
			cs.lastCaller, cs.lastSP, cs.lastFrame = tid, c.regs.SP(), regs.SP()
			c.back, _ = cs.returnOf(c)
		}
		c.restoring = false
		if !cs.program.atPresent() || err == nil && cs.inside(c, &regs) {
			return
		}
		cs.forget(tid)
	}
}

// inside reports whether a thread is in the function, or has just returned. A longjmp may have taken it out.
func (cs *inferiorCalls) inside(c *call, regs *arch.Registers) bool {
	if c.entry == nil {
		return false
	}
	back, sp := cs.returnOf(c)
	return back == c.back && regs.SP() <= sp+arch.Addr(cs.program.arch().WordSize) // it may pop a struct's address
}

// returnOf says where a call that has begun would return to, if its stack is still as it was.
func (cs *inferiorCalls) returnOf(c *call) (pc, sp arch.Addr) {
	pc, sp, _ = cs.program.arch().ReturnAddress(c.entry, cs.program.reader()) // what cannot be read counts as zero
	return pc, sp
}

// unwind puts a thread back as it was before its innermost call.
func (cs *inferiorCalls) unwind(tid ptrace.TID) error {
	c := cs.innermost(tid)
	cs.forget(tid)
	defer c.end()
	return errors.Join(cs.program.Engine.SetRegisters(tid, c.regs), cs.program.Engine.SetExtraRegisters(tid, c.state), cs.program.Engine.SetSiginfo(tid, c.signal))
}

// insidePastCall reports whether a function that was called in the past has begun, and not ended.
func (cs *inferiorCalls) insidePastCall() bool {
	for _, calls := range cs.past {
		if slices.ContainsFunc(calls, func(c *call) bool { return c.entry != nil && !c.restoring }) {
			return true
		}
	}
	return false
}

// abandonPast ends the calls in the past, so that the next client sees the past itself.
func (cs *inferiorCalls) abandonPast() error {
	if len(cs.past) == 0 || cs.program.atPresent() {
		return nil
	}
	clear(cs.past)
	if err := cs.program.Suspend(); err != nil {
		return err
	}
	return cs.program.history().GoTo(cs.program.history().Position())
}

// orphanAll undoes the calls that are not running, and arranges to end the others in the client's place.
// No thread may be running.
func (cs *inferiorCalls) orphanAll() (err error) {
	for _, tid := range cs.program.Engine.Threads() {
		err = errors.Join(err, cs.orphan(tid))
	}
	return err
}

func (cs *inferiorCalls) orphan(tid ptrace.TID) (err error) {
	c := cs.innermost(tid)
	for ; c != nil && (c.entry == nil || c.restoring); c = cs.innermost(tid) {
		err = errors.Join(err, cs.unwind(tid))
	}
	if c == nil {
		return err
	}
	c.orphaned = true
	return errors.Join(err, cs.program.Points.SetBreakpoint(cs.breakpointAfter(c)))
}

func (cs *inferiorCalls) breakpointAfter(c *call) inferior.Breakpoint {
	thumb := c.back & cs.program.arch().ModeBit
	return inferior.Breakpoint{Addr: c.back - thumb, Thumb: thumb != 0}
}

// endOrphan unwinds a thread whose stop is the return of an orphaned call, or a crash inside it.
func (cs *inferiorCalls) endOrphan(stop inferior.Stop) (ended bool, err error) {
	c := cs.innermost(stop.TID)
	if c == nil || !c.orphaned || stop.Reason != inferior.HitBreakpoint && stop.Reason != inferior.Signalled {
		return false, nil
	}
	regs, regsErr := cs.program.Engine.Registers(stop.TID)
	info, infoErr := cs.program.Engine.Siginfo(stop.TID)
	crashed := stop.Reason == inferior.Signalled && (info.IsFault() || stop.Signal == unix.SIGABRT)
	returned := stop.Reason == inferior.HitBreakpoint && regs.CodePC() == c.back
	if regsErr != nil || infoErr != nil || !crashed && !returned || !cs.inside(c, &regs) {
		return false, nil
	}
	err = cs.unwind(stop.TID)
	return true, errors.Join(err, cs.program.Points.ClearBreakpoint(cs.breakpointAfter(c).Addr, false), cs.orphan(stop.TID))
}

// unwindAll puts back every thread that is still inside a call, and lists them. No thread may be running.
func (cs *inferiorCalls) unwindAll() (unwound []ptrace.TID, err error) {
	for _, tid := range cs.program.Engine.Threads() {
		for c := cs.innermost(tid); c != nil; c = cs.innermost(tid) {
			if regs, regsErr := cs.program.Engine.Registers(tid); regsErr != nil || !cs.inside(c, &regs) {
				cs.forget(tid)
				continue
			}
			unwound = append(unwound, tid)
			err = errors.Join(err, cs.unwind(tid))
		}
	}
	return unwound, err
}

// anyRunning reports whether the function of some call is running.
func (cs *inferiorCalls) anyRunning() bool {
	return len(cs.present) > 0 && slices.ContainsFunc(cs.program.Engine.Threads(), func(tid ptrace.TID) bool {
		return slices.ContainsFunc(cs.present[tid], func(c *call) bool { return c.entry != nil && !c.restoring })
	})
}
