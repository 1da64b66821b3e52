//go:build amd64

package record

import (
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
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
	began   time.Time

	// exclusive calls keep other tasks from running, as their effects cannot be held back.
	exclusive  bool
	overstayed bool // it was exclusive, and other tasks ran all the same
	// redirected says that other tasks may run meanwhile. What it writes is then held back, in scratch or slotOutput.
	redirected bool
	scratch    *scratch
	slotOutput []byte // in place of the first buffer
	watched    cpu.Watched
	reference  *reference // for finding effects by comparison
	birth      birth
	// advisesAnonymous marks an madvise of only such memory as MADV_FREE accepts.
	advisesAnonymous bool

	// interrupted is the kernel's restart code, while the task is stopped in the midst of the call.
	interrupted unix.Errno
	unsettled   bool // what the interrupted call wrote is not yet logged
	gaveEINTR   bool
	timeLeft    arch.Range // scratch memory for a shortened timeout

	done   bool
	result uint64
	after  arch.Registers
}

// newCall describes the call that a task with these registers is about to make. number is that of a vDSO function.
func newCall(memory *ptrace.Memory, regs arch.Registers, kind eventlog.Kind, number int) *call {
	c := &call{kind: kind, number: regs.Rax, regs: regs, after: regs, began: time.Now()}
	for n := range c.args {
		c.args[n] = *regs.SyscallArg(n)
	}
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
	c.buffers = c.Buffers(c.args, memory)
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

// kernelRegisters returns those to enter the kernel with. They have the changes that the program does not see.
func (c *call) kernelRegisters(a *addressSpace) arch.Registers {
	regs := c.regs
	regs.Rax = c.number
	if c.kind == eventlog.VDSOCall {
		regs.Rip = uint64(a.Cache.SyscallAddr())
	}
	if c.scratch != nil {
		for n, addr := range c.scratch.args {
			*regs.SyscallArg(n) = uint64(addr)
		}
	}
	switch {
	case c.interrupted == syscalls.RestartFromBlock:
		regs.Rax = unix.SYS_RESTART_SYSCALL
	case c.advisesAnonymous && c.args[2] == unix.MADV_FREE:
		regs.Rdx = unix.MADV_DONTNEED // which of the two outcomes to have must not be left to the kernel
	}
	if c.Timeout.Arg != 0 && c.interrupted != 0 {
		c.shortenTimeout(a, regs.SyscallArg(c.Timeout.Arg))
	}
	return regs
}

// shortenTimeout changes the argument of an interrupted call, to give it only the time that it had left.
func (c *call) shortenTimeout(a *addressSpace, arg *uint64) {
	waited := time.Since(c.began)
	if c.Timeout.Milliseconds {
		if int32(*arg) > 0 {
			*arg = uint64(max(0, int64(int32(*arg))-waited.Milliseconds()))
		}
		return
	}
	seconds, nanoseconds := a.Word(arch.Addr(*arg)), a.Word(arch.Addr(*arg)+8)
	if *arg == 0 || seconds > math.MaxUint32 {
		return
	}
	left := unix.NsecToTimespec(max(0, int64(seconds*1e9+nanoseconds)-waited.Nanoseconds()))
	if c.timeLeft.Len() == 0 {
		c.timeLeft, _ = a.Cache.Scratch.Alloc(amd64.PageSize) // else it waits for the whole time again
	}
	if c.timeLeft.Len() != 0 {
		copy(a.Cache.Bytes(c.timeLeft), eventlog.Bytes(&left))
		*arg = uint64(c.timeLeft.Start)
	}
}

// returned takes the kernel's result. A ptrace stop makes some calls give EINTR; as with
// the kernel's own restart codes, the program is to see that only if a handler runs.
func (c *call) returned(result uint64) {
	errno := syscalls.Errno(result)
	if errno == unix.EINTR && c.Blocks && c.number != unix.SYS_CLOSE && c.number != unix.SYS_RESTART_SYSCALL {
		errno, c.gaveEINTR = syscalls.RestartUnlessHandled, true
	}
	if c.Kind == syscalls.SetsState || !syscalls.Restarts(errno) {
		c.done, c.result = true, result
		return
	}
	c.interrupted = errno
	c.unsettled = c.reference != nil || slices.ContainsFunc(syscalls.Written(c.buffers, result), func(r arch.Range) bool { return r.Len() > 0 })
}

// noteIgnoredSignal follows a signal that only a traced task is woken by. A socket's
// timeout cannot be shortened, and to start it afresh at each such signal could be to wait for ever.
func (c *call) noteIgnoredSignal() {
	if c.gaveEINTR && c.Timeout.Arg == 0 && c.number != unix.SYS_SEMOP {
		c.done, c.result = true, syscalls.Failure(unix.EINTR)
	}
}

// dropRestartBlock has an interrupted call begin afresh, since the kernel's note of it points to the wrong buffers.
func (c *call) dropRestartBlock() {
	if c.interrupted == syscalls.RestartFromBlock {
		c.interrupted = syscalls.RestartUnlessHandled
	}
}

// finish puts the call's result in an event's header. It returns the registers that replay derives
// from that, and those that the call has left, which the log needs if they differ.
func (c *call) finish(event *eventlog.Header, result uint64, vdsoReturn arch.Addr) (derived, actual arch.Registers) {
	event.Number, event.Result = uint16(c.number), result
	event.Extra = codecache.CallExtra(c.kind, &c.regs, vdsoReturn)
	derived = c.regs
	codecache.FinishCall(&derived, event)
	if c.Kind == syscalls.SetsState {
		return derived, c.after
	}
	actual = derived
	actual.FsBase, actual.GsBase, actual.Fs, actual.Gs = c.after.FsBase, c.after.GsBase, c.after.Fs, c.after.Gs
	return derived, actual
}

// kernelView returns a task's registers as the kernel would have them: inside its call, if that was interrupted.
func kernelView(c *call, regs arch.Registers) arch.Registers {
	if c == nil || c.interrupted == 0 || c.kind != eventlog.Syscall {
		return regs
	}
	return insideCall(regs, c.number, c.interrupted)
}

// insideCall turns the registers before a syscall instruction into those that the kernel shows during the call.
func insideCall(regs arch.Registers, number uint64, errno unix.Errno) arch.Registers {
	codecache.FinishCall(&regs, &eventlog.Header{Kind: eventlog.Syscall, Result: syscalls.Failure(errno)})
	regs.OrigRax = number
	return regs
}
