package full

import (
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// shortenTimeout gives an interrupted call only the time that it had left.
func (l *live) shortenTimeout(c *call, regs *arch.Registers) {
	if c.Timeout.Arg == 0 || c.interrupted == 0 {
		return
	}
	arg, waited := regs.SyscallArg(c.Timeout.Arg), time.Since(c.began)
	if c.Timeout.Milliseconds {
		if int32(*arg) > 0 {
			*arg = uint64(max(0, int64(int32(*arg))-waited.Milliseconds()))
		}
		return
	}
	seconds, nanoseconds := l.Word(arch.Addr(*arg)), l.Word(arch.Addr(*arg)+8)
	if *arg == 0 || seconds > math.MaxUint32 {
		return
	}
	left := unix.NsecToTimespec(max(0, int64(seconds*1e9+nanoseconds)-waited.Nanoseconds()))
	if c.timeLeft.Len() == 0 {
		c.timeLeft, _ = l.Cache.Scratch.Alloc(arch.PageSize)
	}
	if c.timeLeft.Len() != 0 {
		copy(l.Cache.Bytes(c.timeLeft), eventlog.Bytes(&left))
		*arg = uint64(c.timeLeft.Start)
	}
}

// noteIgnoredSignal follows a signal that only a traced thread is woken by. A socket's
// timeout cannot be shortened, and to start it afresh at each such signal could be to wait for ever.
func (c *call) noteIgnoredSignal() {
	if c != nil && c.gaveEINTR && c.Timeout.Arg == 0 && c.number != unix.SYS_SEMOP {
		c.done, c.result = true, syscalls.Failure(unix.EINTR)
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
