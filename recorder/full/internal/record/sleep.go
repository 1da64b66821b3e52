//go:build amd64

package record

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/restart"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
)

// The kernel writes a sleep's time left as soon as a signal wakes it, while another task may be running, so
// that goes to scratch like any output. But the kernel's note of an interrupted sleep has the address. Where
// recording begins or ends, the sleep is therefore begun again, for the time left and with the other address.

// hasNotedSleep reports whether the call is an interrupted sleep whose time left has a place in scratch.
func (c *call) hasNotedSleep() bool {
	return c.scratch != nil && !c.done && c.interrupted == syscalls.RestartFromBlock && c.buffers[0].Fill == syscalls.TimeLeft
}

// divertSleep has a sleep from before the recording write to scratch. It reports whether the call is one.
func (c *call) divertSleep(a *addressSpace, t *task) bool {
	if !c.hasNotedSleep() {
		return false
	}
	own := c.buffers[0].Start
	c.moveTimeLeft(a, t, own, c.scratch.places[0].Start)
	_ = a.Memory.Write(own, c.scratch.given[0]) // as the history has it; fails only if it has been killed
	return true
}

// restoreSleep has a sleep that is to go on natively write to the program's own buffer.
func (c *call) restoreSleep(a *addressSpace, t *task) {
	if c.hasNotedSleep() {
		c.moveTimeLeft(a, t, c.scratch.places[0].Start, c.buffers[0].Start)
		a.Cache.Scratch.Free(c.scratch.area)
		c.scratch = nil
	}
}

// moveTimeLeft changes the address in the kernel's note. The sleep may turn out to be over.
func (c *call) moveTimeLeft(a *addressSpace, t *task, from, to arch.Addr) {
	leftArg := c.buffers[0].Offset
	args := c.args
	args[leftArg-1], args[leftArg] = uint64(from), uint64(to)
	for _, number := range []uint64{unix.SYS_RESTART_SYSCALL, c.number} {
		regs := c.regs
		restart.Step{Args: args}.Load(&regs)
		regs.Rax = number
		result, err := sandboxTracker{a}.callExempt(t, regs)
		if err != nil { // it has been killed
			return
		}
		if syscalls.Errno(result) != syscalls.RestartFromBlock {
			c.done, c.result = true, result
			return
		}
	}
}

// callExempt is callAndInterrupt for a form of the task's call that its policy may not allow.
func (s sandboxTracker) callExempt(t *task, regs arch.Registers) (uint64, error) {
	if err := s.exempt(t, &regs); err != nil {
		return 0, err
	}
	result, err := callAndInterrupt(t, regs)
	return result, errors.Join(err, s.enforce(t))
}

// callAndInterrupt has a stopped task make a call without waiting in it, and returns the kernel's result.
func callAndInterrupt(t *task, regs arch.Registers) (uint64, error) {
	for started := false; !started; {
		var err error
		started, err = t.StartSyscall(regs)
		if err != nil {
			return 0, err
		}
	}
	if err := t.TID.Interrupt(); err != nil {
		return 0, err
	}
	for {
		stop, err := t.Wait()
		if err != nil || stop.Cause == cpu.InSyscall {
			after, _ := t.TID.Registers() // fails only as the wait has
			return after.Rax, err
		}
		if err := t.TID.ContinueToSyscall(0); err != nil {
			return 0, err
		}
	}
}
