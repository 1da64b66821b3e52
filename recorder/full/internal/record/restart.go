//go:build amd64

package record

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/restart"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// progress is how far a call has come that a stop has ended early. To the history it is one call,
// and what it has written at each interruption is an edit.
type progress struct {
	entered clock.TSC
	began   clock.Time // in its place, for a call that is older than the recording
	rest    *restart.Call
	room    arch.Range // scratch memory for its steps
	stored  uint64     // the part of its result whose output the program has
}

func (c *call) caller(a *addressSpace, t *task, interrupted bool) restart.Caller {
	return restart.Caller{TID: t.TID, Memory: a.Memory, Args: c.kernelArgs(), Interrupted: interrupted || len(t.Signals) > 0}
}

// follow gives the kernel's result to c.rest, which it makes if the call may have ended early.
func (c *call) follow(a *addressSpace, t *task, result uint64, interrupted bool) {
	if c.rest == nil && c.Kind != syscalls.SetsState && !c.sandbox.denied && !c.i386.inPlace() {
		c.rest = restart.New(false, int(int32(c.number)), c.args, int64(result), c.beginning(a), func() bool { return interrupted || len(t.Signals) > 0 || t.TID.HasPending() })
	}
	if c.rest != nil {
		c.rest.Returned(c.caller(a, t, interrupted), int64(result))
	}
}

// beginning returns a function that tells when the call began.
func (c *call) beginning(a *addressSpace) func() clock.Time {
	return func() clock.Time {
		if c.began == 0 {
			c.began, _ = clock.Scale{a.epoch, clock.ReadPair()}.Time(c.entered) // it has two pairs
		}
		return c.began
	}
}

// avoidRestartCall readies an interrupted call to go on natively under a policy that may forbid restart_syscall.
func (c *call) avoidRestartCall(a *addressSpace, t *task) {
	if c.done || c.rest != nil || c.kind != eventlog.Syscall || c.i386 != nil || !t.policy.Restricts() {
		return
	}
	result := int64(syscalls.Failure(c.interrupted))
	c.rest = restart.NewSleep(t.TID, false, int(int32(c.number)), c.args, result, c.beginning(a))
	if c.rest != nil {
		c.rest.Returned(c.caller(a, t, true), result)
		c.interrupted = syscalls.RestartUnlessHandled
	}
}

// moved returns how much the call has transferred, if it is being followed.
func (c *call) moved() uint64 {
	if c.rest == nil {
		return 0
	}
	return uint64(c.rest.Done())
}

// resultSoFar is what the kernel would have for a call that is interrupted.
func (c *call) resultSoFar() uint64 {
	if c.moved() > 0 {
		return c.moved()
	}
	return syscalls.Failure(c.interrupted)
}

// written returns, for each buffer, the part that a call with this result may have changed since it was last settled.
func (c *call) written(result uint64) []arch.Range {
	parts := syscalls.Written(c.buffers, result)
	c.fault.addSpill(parts, c.buffers, result)
	if c.stored == 0 {
		return parts
	}
	for i, stored := range syscalls.Written(c.buffers, c.stored) {
		if c.buffers[i].Fill == syscalls.ByResult {
			parts[i].Start = min(stored.End, parts[i].End)
		}
	}
	return parts
}

// loadStep puts the next step of a followed call in regs. That may find the call done.
func (c *call) loadStep(a *addressSpace, t *task, regs *arch.Registers) {
	if c.room.Len() == 0 {
		c.room, _ = a.Cache.Scratch.Alloc(amd64.PageSize) // else a step that needs it ends the call
	}
	step := c.rest.Next(c.caller(a, t, false), c.room.Start)
	step.Load(regs)
	regs.Rax = uint64(step.Number)
	c.done, c.result = c.rest.Finished(), uint64(c.rest.Result())
}

// dropRestartBlock has an interrupted call begin afresh with the time that it has left, since the
// kernel's note of it points to the wrong buffers.
func (c *call) dropRestartBlock(a *addressSpace, t *task) {
	if c.interrupted == syscalls.RestartFromBlock {
		c.interrupted = syscalls.RestartUnlessHandled
		c.follow(a, t, syscalls.Failure(c.interrupted), true)
	}
}

// groupStopped ends a followed call as a stop for job control does.
func (c *call) groupStopped() {
	if c != nil && c.rest != nil {
		c.rest.GroupStopped()
		c.done, c.result = c.rest.Finished(), uint64(c.rest.Result())
	}
}

// takeOver makes a call the one that another engine, or the user's change of the registers, left unfinished.
func (c *call) takeOver(rest *restart.Call) {
	c.rest, c.interrupted, c.stored = rest, syscalls.RestartUnlessHandled, uint64(rest.Done())
}

// asideCall is a call that has done a part of its work, while its task has other registers. A debugger
// that calls a function puts them back, and the call must not then begin afresh.
type asideCall struct {
	regs arch.Registers
	rest *restart.Call
}

// setCallAside precedes the user's change of a task's registers.
func setCallAside(t *task) {
	if c := t.call; c != nil && c.rest != nil && !c.done && c.kind == eventlog.Syscall && c.i386 == nil {
		t.aside = asideCall{c.regs, c.rest}
	}
}

// takeCallBack follows that change.
func takeCallBack(a *addressSpace, t *task, regs arch.Registers) {
	then := &t.aside.regs
	if t.aside.rest == nil || regs.Rip != then.Rip || regs.Rsp != then.Rsp || regs.Rax != then.Rax || restart.Args(&regs) != restart.Args(then) {
		return
	}
	c := newCall(a, t, withoutKernelState(regs), eventlog.Syscall, 0)
	c.takeOver(t.aside.rest)
	t.call, t.passed, t.announced, t.aside = c, true, false, asideCall{}
	c.exclusive = !c.Blocks
	if c.Blocks && a.holdsBackOutput() {
		redirectToScratch(a, t, c)
	}
}
