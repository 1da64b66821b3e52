package target

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

type breakpointKey struct {
	addr     arch.Addr
	hardware bool
}

// SetBreakpoint inserts or replaces a breakpoint.
func (t *Target) SetBreakpoint(pid gdbstub.ID, wanted gdbstub.Breakpoint) error {
	return t.with(pid, func(p *process) error {
		breakpoint := inferior.Breakpoint{Addr: wanted.Addr, Hardware: wanted.Hardware}
		if wanted.Hit != nil {
			// Only the client knows whether to skip a trap of the program's own, so it hears of every hit.
			permanent := p.holdsTrap(wanted.Addr)
			breakpoint.Hit = func(tid ptrace.TID, replaying bool) bool {
				return wanted.Hit(t.threadNear(p, tid), replaying) || permanent
			}
			if breakpoint.Probe = wanted.Probe; wanted.Sampled != nil {
				breakpoint.Sampled = func(tid ptrace.TID, replaying bool, sample *agent.Sample) {
					wanted.Sampled(p.thread(tid), replaying, sample)
				}
			}
		}
		return t.setBreakpoint(p, breakpoint)
	})
}

func (t *Target) setBreakpoint(p *process, b inferior.Breakpoint) error {
	key := breakpointKey{b.Addr, b.Hardware}
	t.keepFreezePoint(p, key)
	b.Ignore = p.image.ignored[b.Addr]
	err := p.engine.SetBreakpoint(b)
	if err == nil {
		p.breakpoints[key] = b
	}
	return err
}

// threadNear names a thread that has hit a breakpoint of p's, and so is its own or its vfork child's.
func (t *Target) threadNear(p *process, tid ptrace.TID) gdbstub.Thread {
	if i := slices.IndexFunc(t.processes, func(other *process) bool { return other.engine.Owns(tid) }); i >= 0 {
		p = t.processes[i]
	}
	return p.thread(tid)
}

// ClearBreakpoint removes a breakpoint, if it is there.
func (t *Target) ClearBreakpoint(pid gdbstub.ID, addr arch.Addr, hardware bool) error {
	return t.with(pid, func(p *process) error {
		key := breakpointKey{addr, hardware}
		_, present := p.breakpoints[key]
		delete(p.breakpoints, key)
		t.keepFreezePoint(p, key)
		if err := p.engine.ClearBreakpoint(addr, hardware); present {
			return err
		}
		return nil
	})
}

func engineWatchpoint(watchpoint gdbstub.Watchpoint) inferior.Watchpoint {
	return inferior.Watchpoint{Range: watchpoint.Range, Access: inferior.Access(watchpoint.Access)}
}

// SetWatchpoint inserts a watchpoint.
func (t *Target) SetWatchpoint(pid gdbstub.ID, wanted gdbstub.Watchpoint) error {
	watchpoint := engineWatchpoint(wanted)
	return t.with(pid, func(p *process) error {
		err := p.engine.SetWatchpoint(watchpoint)
		if err == nil {
			p.watchpoints[watchpoint] = true
		}
		return err
	})
}

// ClearWatchpoint removes a watchpoint, if it is there.
func (t *Target) ClearWatchpoint(pid gdbstub.ID, unwanted gdbstub.Watchpoint) error {
	watchpoint := engineWatchpoint(unwanted)
	return t.with(pid, func(p *process) error {
		if !p.watchpoints[watchpoint] {
			return nil
		}
		delete(p.watchpoints, watchpoint)
		return p.engine.ClearWatchpoint(watchpoint)
	})
}

// SetEventPolicy chooses which happenings are stops, in every process.
func (t *Target) SetEventPolicy(policy gdbstub.EventPolicy) error {
	t.policy = policy
	for _, p := range t.processes {
		p.applyPolicy(policy)
	}
	return nil
}

func (p *process) applyPolicy(policy gdbstub.EventPolicy) {
	p.settings.PassSignals = 0
	for _, signal := range policy.Pass {
		p.settings.PassSignals = p.settings.PassSignals.With(signal)
	}
	p.settings.ThreadEvents, p.settings.ClaimTraps = policy.Threads, policy.ClaimTraps
	if p.settings.StopsAtClone = nil; policy.Clones != nil {
		p.settings.StopsAtClone = func(tid ptrace.TID) bool { return policy.Clones(p.thread(tid)) }
	}
	p.engine.Configure(p.settings)
}

// CatchSyscalls picks the system calls that stop a process.
func (t *Target) CatchSyscalls(pid gdbstub.ID, catch func(number int) bool) error {
	return t.with(pid, func(p *process) error {
		p.settings.CatchSyscall = catch
		p.engine.Configure(p.settings)
		return nil
	})
}

// holdsTrap reports whether the program has a breakpoint instruction of its own at addr.
func (p *process) holdsTrap(addr arch.Addr) bool {
	trap := hostarch.Arch(p.image.is32Bit).Trap.Bytes
	return p.reader().number(addr, arch.Addr(len(trap))) == arch.Addr(arch.Word(trap))
}
