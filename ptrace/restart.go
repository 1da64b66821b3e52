package ptrace

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// WillRestart reports whether the thread is in an interrupted system call, which the
// kernel runs again, from its SyscallGate, unless a signal handler intervenes.
func WillRestart(regs *arch.Registers) bool { return syscalls.Restarts(callError(regs)) }

// RetryInterrupted edits the registers of a thread whose call, such as epoll_wait, gave EINTR
// because of a ptrace stop: the call restarts unless a signal handler runs. Its timeout starts
// afresh. The result says whether regs changed.
func RetryInterrupted(regs *arch.Registers) bool {
	// close has done its work even when it gives EINTR.
	if callError(regs) != unix.EINTR || syscalls.Host(regs.Is32Bit()).Number("close") == regs.SyscallNumber() {
		return false
	}
	regs.SetSyscallResult(-int64(syscalls.RestartUnlessHandled))
	return true
}

// callError returns the error of the call that a thread has just made, or 0.
func callError(regs *arch.Registers) unix.Errno {
	if regs.SyscallNumber() < 0 {
		return 0
	}
	return syscalls.Errno(uint64(regs.SyscallResult()))
}
