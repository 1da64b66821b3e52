//go:build amd64

package cpu

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// CPU is one process, with the thread that it runs now.
type CPU struct {
	Cache  *codecache.Cache
	Memory *ptrace.Memory
	Space  *space.Space
	Task   *Task
	Guest  codecache.Guest
	Points *Points
	// Replays says that the process is a copy, whose signals mean nothing.
	Replays bool
	// IgnoresFaults says that the program ignores SIGSEGV or SIGBUS.
	IgnoresFaults bool
	// Doubtful, unless nil, reports whether a replay has memory that is not known although no flag says so.
	Doubtful func() bool
	// Await, unless nil, is what Run does in place of ServeMisses. It may do other work until the task has stopped.
	// After an error the task may still be running.
	Await func() error
	// Accesses to Checked make translated code exit, as far as CheckLevel has it check.
	// Those to Logged, which is a part of it, need not.
	Checked, Logged []arch.Range
	CheckLevel      codecache.CheckLevel

	stopsAt  []arch.Addr
	lastExit codecache.Exit
	read     Watched
}

// Outcome is what running came to.
type Outcome struct {
	// Exit is Stopped after a breakpoint, a watchpoint, a signal or an interrupt.
	Exit   codecache.Exit
	Access *Access
	// Call, unless nil, is a call that the routine began at the present position.
	Call *codecache.OpenCall
}

// ClaimCache makes the cache that of this process.
func (c *CPU) ClaimCache() {
	if !c.Cache.Uses(c.Space) {
		c.Cache.Use(c.Memory, c.Space)
	}
}

// Fetch returns the instruction at the pc.
func (c *CPU) Fetch() codecache.Instruction {
	c.ClaimCache()
	return c.Cache.Fetch(c.Guest.Regs.PC())
}

// Enter sets the guest running in translated code. It stops at breakpoints and at stopsAt,
// even where it stands, and before its tick would pass limit. Pass the task's next event to Leave.
func (c *CPU) Enter(limit recorder.Tick, stopsAt ...arch.Addr) error {
	c.ClaimCache()
	c.Points.chooseSampling()
	c.Cache.Stores.Set(c.sampledWrites())
	level, checked := c.checks()
	c.Cache.Checks.Set(level, checked, c.Logged)
	c.Cache.Loads.Replay(c.Replays)
	c.Cache.Samples.Limit(c.Points.sampleBudget())
	c.Cache.Breakpoints.Replace(c.Points.addrs, c.Points.version)
	for _, addr := range stopsAt {
		c.Cache.Breakpoints.Set(addr, nil)
	}
	c.stopsAt = stopsAt
	host := c.Cache.Enter(&c.Guest, limit, c.lastExit)
	if err := c.load(&host, &c.Points.slots); err != nil {
		return err
	}
	if c.Cache.Breakpoints.Probing() || c.Points.sampling {
		c.Cache.Samples.ForbidReads(c.readsAreRisky())
	}
	c.Cache.PrepareX87(c.Replays)
	c.Cache.Calls.ForbidFaults(!c.Replays && c.readsAreRisky())
	if !c.Replays && c.Cache.Calls.Allows(unix.SYS_RT_SIGPROCMASK) {
		c.Cache.Calls.KeepMask(c.readsAreRisky() || !c.Task.lendMask())
	}
	return c.Task.TID.Continue(0)
}

// load readies the task to run from regs.
func (c *CPU) load(regs *arch.Registers, slots *hwbp.Slots) error {
	task := c.Task
	c.lastExit = codecache.NotMapped
	c.rememberRead()
	return errors.Join(task.liftTrap(), slots.Load(task.TID, &task.debugRegisters), task.TID.SetRegisters(regs))
}

// readsAreRisky reports whether a probe must leave memory to the stub. The kernel resets the
// handler of a fault that it finds blocked or ignored, and a probe cannot tell memory whose past is not kept.
func (c *CPU) readsAreRisky() bool {
	if c.Replays {
		return c.Space.HasUnkept() || c.Doubtful != nil && c.Doubtful()
	}
	return c.IgnoresFaults || c.Task.ownMask.Has(unix.SIGSEGV) || c.Task.ownMask.Has(unix.SIGBUS)
}

// ServeMisses translates for the thread that Enter has set running, for as long as that pays.
func (c *CPU) ServeMisses() { c.Cache.ServeMisses(c.Task.Tracer.Pending) }

// Run is Enter and Leave, for as long as only translation is needed.
func (c *CPU) Run(limit recorder.Tick, stopsAt ...arch.Addr) (Outcome, error) {
	for {
		if err := c.Enter(limit, stopsAt...); err != nil {
			return Outcome{}, err
		}
		if c.Await == nil {
			c.ServeMisses()
		} else if err := c.Await(); err != nil {
			return Outcome{}, err
		}
		stop, err := c.Task.Wait()
		if err != nil {
			return Outcome{}, err
		}
		outcome, err := c.Leave(stop)
		if err != nil || outcome.Access != nil || !outcome.Exit.IsMiss() {
			return outcome, err
		}
	}
}

// LeaveInCall ends what Enter began for a thread that is blocked in a syscall slot, and stays there.
func (c *CPU) LeaveInCall() (codecache.OpenCall, error) {
	c.clearStops()
	call, err := c.Cache.Calls.Open(c.Guest.Regs)
	if err == nil {
		c.Guest = call.Guest
	}
	return call, err
}

func (c *CPU) clearStops() {
	for _, addr := range c.stopsAt {
		if probe, ok := c.Points.addrs[addr]; ok {
			c.Cache.Breakpoints.Set(addr, probe)
		} else {
			c.Cache.Breakpoints.Clear(addr)
		}
	}
}

// Leave turns a stop in translated code into guest state. The running thread's syscall slot must
// be closed if the stop may have come from outside.
func (c *CPU) Leave(stop Stop) (outcome Outcome, err error) {
	defer c.clearStops()
	host, err := c.Task.HostRegisters(stop)
	if err == nil && stop.Cause != Int3 { // coming to rest may take steps, and each could take a signal
		defer func() { err = errors.Join(err, c.Task.RestoreMask()) }()
		err = c.Task.BlockSignals(ptrace.Asynchronous)
	}
	if err != nil {
		return outcome, err
	}
	if inGate, _ := c.Cache.Slots.InGate(host.PC()); inGate || c.Cache.Calls.Contains(host.PC()) {
		stop, outcome.Call, err = c.leaveCall(stop, &host)
		if err != nil || outcome.Call != nil {
			return outcome, errors.Join(err, c.FixFPU())
		}
	}
	if stop.Cause == Debug {
		outcome.Access, err = c.triggered(c.Cache.Accessor(&host))
		if err != nil {
			return outcome, err
		}
	}
	outcome.Exit, err = c.settle(stop, host)
	if err != nil {
		return outcome, err
	}
	// An instruction that was undone makes its access again.
	if outcome.Access != nil && outcome.Access.Before == c.Guest.Position() {
		outcome.Access, outcome.Exit = nil, codecache.NeedsStub
	}
	c.weighSampling(&outcome)
	c.lastExit = outcome.Exit
	return outcome, c.FixFPU()
}

// settle steps the host until it is in the pc map. A fault is dropped: running the instruction
// in place raises it again, with the guest's own addresses.
func (c *CPU) settle(stop Stop, host arch.Registers) (_ codecache.Exit, err error) {
	for faulted := false; ; {
		faulted = faulted || stop.Cause == Fault
		if stop.Cause == Fault && c.Cache.AbandonAccess(&host) {
			stop.Cause = Paused
			if err := c.Task.TID.SetRegisters(&host); err != nil {
				return codecache.NotMapped, err
			}
		}
		guest, exit := c.Cache.Leave(&host, stop.Cause == Fault)
		if exit != codecache.NotMapped {
			c.Guest = guest
			if guest.Repeats > 0 && guest.Regs.Rcx == 0 { // the last iteration is done
				inst := c.Fetch()
				c.Guest.Regs.Rip, c.Guest.Repeats = uint64(inst.End()), 0
			}
			if faulted {
				exit = codecache.NeedsStub
			}
			return exit, nil
		}
		if stop.Cause == Fault || stop.Cause == Int3 || !c.Cache.Range().Contains(host.PC()) {
			return exit, fmt.Errorf("translated code stopped at %v, which belongs to no instruction (%v)", host.PC(), stop.Event)
		}
		stop, err = c.Task.advance(c.Task.TID.Step, &host)
		if err != nil {
			return exit, err
		}
	}
}

// leaveCall lets the call routine finish, unless the stub has to take its call over.
func (c *CPU) leaveCall(stop Stop, host *arch.Registers) (_ Stop, _ *codecache.OpenCall, err error) {
	c.Cache.Calls.TrapReturn(true)
	defer c.Cache.Calls.TrapReturn(false)
	for {
		if c.Cache.Calls.FinishReturn(host) {
			return Stop{Cause: Paused}, nil, c.Task.TID.SetRegisters(host)
		}
		inGate, returned := c.Cache.Slots.InGate(host.PC())
		leavesKernel := host.SyscallNumber() >= 0 && host.Rcx == host.Rip // the stop may have ended the call early
		if inGate || stop.Cause == Int3 || stop.Cause == Fault || leavesKernel {
			call, err := c.Cache.Calls.Open(*host)
			if err != nil {
				return stop, nil, err
			}
			c.Guest = call.Guest
			if returned || leavesKernel {
				call.Performed, call.Result = true, host.Rax
			}
			return stop, &call, nil
		}
		stop, err = c.Task.advance(c.Task.TID.Continue, host)
		if err != nil {
			return stop, nil, err
		}
	}
}

// FixFPU makes the x87 unit remember the guest's last instruction in place of its translation.
func (c *CPU) FixFPU() error { return c.Task.FixFPU(c.Cache) }

// FixFPU is CPU.FixFPU for a task that has left a syscall slot.
func (t *Task) FixFPU(translations *codecache.Cache) error {
	if !translations.RanX87() {
		return nil
	}
	state, err := t.TID.ExtraRegisters()
	if err != nil || !translations.FixXState(state) {
		return err
	}
	return t.TID.SetExtraRegisters(state)
}
