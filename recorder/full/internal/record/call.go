//go:build amd64

package record

import (
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/restart"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// call is a system call or vDSO function that a task has begun, and that the log does not have yet.
type call struct {
	syscalls.Call
	kind    eventlog.Kind
	number  uint64
	regs    arch.Registers // before it
	args    syscalls.Args
	buffers []syscalls.Buffer
	fault   faultPoint
	given   syscalls.Args // as the program gave them
	inputs  []input

	// exclusive calls keep other tasks from running, as their effects cannot be held back.
	exclusive  bool
	overstayed bool // it was exclusive, and other tasks ran all the same
	overstay   overstay
	// redirected says that other tasks may run meanwhile. What it writes is then held back, in scratch or slotOutput.
	redirected bool
	scratch    *scratch
	slotOutput []byte // in place of the first buffer
	watched    cpu.Watched
	reference  *reference // for finding effects by comparison
	birth      birth
	sandbox    sandboxing
	i386       *i386Call // nil unless it is made by int $0x80
	target     target
	// advisesAnonymous marks an madvise of only such memory as MADV_FREE accepts.
	advisesAnonymous bool
	// triesFirst marks a vmsplice that is first made without waiting, and with the timers masked.
	// It gets nowhere while a signal is pending, and a fast timer's always is.
	triesFirst bool

	// interrupted is the kernel's restart code, while the task is stopped in the midst of the call.
	interrupted unix.Errno
	unsettled   bool // what the interrupted call wrote is not yet logged
	progress

	done   bool
	result uint64
	after  arch.Registers
}

// newCall describes the call that a task with these registers is about to make. number is that of a vDSO function.
func newCall(a *addressSpace, t *task, regs arch.Registers, kind eventlog.Kind, number int) *call {
	c := &call{kind: kind, number: regs.Rax, regs: regs, after: regs, args: restart.Args(&regs)}
	c.given, c.entered = c.args, clock.ReadTSC()
	if kind == eventlog.VDSOCall {
		c.number = uint64(number)
	}
	if kind == eventlog.VDSOCall && number == vdsoGetrandom {
		c.number = unix.SYS_GETRANDOM
		if regs.R8 == math.MaxUint64 { // it asks how to set up the state
			c.Kind = syscalls.Refused
			return c
		}
	}
	c.Call = syscalls.AMD64.Lookup(c.number, c.args)
	if c.CountsDescriptors && int32(c.args[0]) > unix.FD_SETSIZE { // its sets may well be smaller
		status, _ := procfs.ReadStatus(t.TID) // fails only if it has been killed
		c.args[0] = min(uint64(uint32(c.args[0])), status.DescriptorRoom)
	}
	c.findBuffers(a, t)
	return c
}

func (c *call) String() string {
	if c.number == unix.SYS_IOCTL {
		return fmt.Sprintf("ioctl %#x", uint32(c.args[1]))
	}
	return fmt.Sprintf("system call %d", int32(c.number))
}

// waitsUnseen reports whether the call can go on while other tasks run.
func (c *call) waitsUnseen() bool { return !c.done && !c.unsettled && !c.exclusive }

// breaksHistory reports whether other tasks may have seen effects that the log does not have.
func (c *call) breaksHistory() bool {
	return c.overstayed && (c.Kind != syscalls.Plain || len(c.buffers) > 0)
}

// locksFile reports whether the call takes a lock that lasts as long as the file is open or mapped.
func (c *call) locksFile() bool {
	return c.number == unix.SYS_FLOCK || c.number == unix.SYS_FCNTL && (c.args[1] == unix.F_OFD_SETLK || c.args[1] == unix.F_OFD_SETLKW)
}

func (c *call) watchesOpens() bool {
	return c.number == unix.SYS_FANOTIFY_MARK || c.number == unix.SYS_INOTIFY_ADD_WATCH && c.args[2]&(unix.IN_OPEN|unix.IN_CLOSE_NOWRITE) != 0
}

// kernelArgs returns the arguments with the changes that the program does not see.
func (c *call) kernelArgs() syscalls.Args {
	args := c.args
	if c.scratch != nil {
		for n, addr := range c.scratch.args {
			args[n] = uint64(addr)
		}
	}
	if c.sandbox.withKey.Len() > 0 {
		args[2] = uint64(c.sandbox.withKey.Start)
	}
	if c.triesFirst {
		args[3] |= unix.SPLICE_F_NONBLOCK
	}
	if c.advisesAnonymous && args[2] == unix.MADV_FREE {
		args[2] = unix.MADV_DONTNEED // which of the two outcomes to have must not be left to the kernel
	}
	return args
}

// kernelRegisters returns those to enter the kernel with, unless it finds the call done.
func (c *call) kernelRegisters(a *addressSpace, t *task) arch.Registers {
	if c.i386.inPlace() {
		return c.i386Registers()
	}
	regs := c.regs
	regs.Rax = c.number
	if c.kind == eventlog.VDSOCall || c.i386 != nil {
		regs.Rip = uint64(a.Cache.SyscallAddr())
	}
	restart.Step{Args: c.kernelArgs()}.Load(&regs)
	switch {
	case c.rest != nil:
		c.loadStep(a, t, &regs)
	case c.interrupted == syscalls.RestartFromBlock:
		regs.Rax = unix.SYS_RESTART_SYSCALL
	}
	return regs
}

// returned takes the kernel's result. If a stop has ended the call early, the program is to see that
// only if a handler runs. interrupted says that the stub has asked for the stop.
func (c *call) returned(a *addressSpace, t *task, result uint64, interrupted bool) {
	errno := syscalls.Errno(result)
	if c.triesFirst && errno == unix.EAGAIN { // it is issued again, as it is
		c.triesFirst = false
		return
	}
	c.follow(a, t, result, interrupted)
	switch {
	case c.rest != nil && c.rest.Finished():
		c.done, c.result = true, uint64(c.rest.Result())
		return
	case c.rest != nil:
		c.interrupted = syscalls.RestartUnlessHandled
	case c.Kind == syscalls.SetsState || c.sandbox.denied || !syscalls.Restarts(errno):
		c.done, c.result = true, result
		return
	default:
		c.interrupted = errno
	}
	c.unsettled = c.reference != nil || slices.ContainsFunc(c.written(c.resultSoFar()), func(r arch.Range) bool { return r.Len() > 0 })
}

// finish puts the call's result in an event's header. It returns the registers that replay derives
// from that, and those that the call has left, which the log needs if they differ.
func (c *call) finish(event *eventlog.Header, result uint64, vdsoReturn arch.Addr) (derived, actual arch.Registers) {
	event.Number, event.Args, event.Result = uint16(c.number), c.given, result
	event.Extra = codecache.CallExtra(c.kind, &c.regs, vdsoReturn)
	derived = c.regs
	codecache.FinishCall(&derived, event)
	if c.Kind == syscalls.SetsState {
		return derived, c.after
	}
	actual = derived
	if c.i386 != nil {
		actual.Rcx, actual.R11 = c.regs.Rcx, c.regs.R11
	}
	actual.FsBase, actual.GsBase, actual.Fs, actual.Gs = c.after.FsBase, c.after.GsBase, c.after.Fs, c.after.Gs
	return derived, actual
}

// kernelView returns a task's registers as the kernel would have them: inside its call, if that was interrupted.
func kernelView(c *call, regs arch.Registers) arch.Registers {
	if c == nil || c.interrupted == 0 || c.kind != eventlog.Syscall {
		return regs
	}
	if c.i386 != nil {
		return c.insideI386Call(regs)
	}
	regs = insideCall(regs, c.number, c.interrupted)
	regs.Rax = c.resultSoFar()
	return regs
}

// insideCall turns the registers before a syscall instruction into those that the kernel shows during the call.
func insideCall(regs arch.Registers, number uint64, errno unix.Errno) arch.Registers {
	codecache.FinishCall(&regs, &eventlog.Header{Kind: eventlog.Syscall, Result: syscalls.Failure(errno)})
	regs.OrigRax = number
	return regs
}
