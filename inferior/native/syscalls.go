package native

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/restart"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// currentCall describes the system call that a thread is in. Its Name is empty if there is none.
func currentCall(regs *arch.Registers) syscalls.Call {
	return syscalls.Host(regs.Is32Bit()).Lookup(uint64(regs.SyscallNumber()), restart.Args(regs))
}

// callRegisters returns the cached registers as the thread's system call sees them.
func (t *thread) callRegisters() *arch.Registers { return t.tid.CallRegisters(&t.regs) }

// syscallWrites returns ranges that hold all that the call being entered may write or remap.
// A restart_syscall goes on with the suspended call.
func syscallWrites(regs *arch.Registers, suspended syscalls.Call, memory syscalls.Reader) []arch.Range {
	call := currentCall(regs)
	if call.Name == "restart_syscall" {
		call = suspended
	}
	if call.Name == "seccomp" || call.Name == "prctl" && uint32(*regs.SyscallArg(0)) == unix.PR_SET_SECCOMP {
		return []arch.Range{everywhere} // afterwards it may be too late to open a page
	}
	return call.NeedsWritable(restart.Args(regs), memory)
}
