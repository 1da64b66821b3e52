package restart

import (
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/sandbox"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// NewSleep is New for a call that the kernel would go on with by restart_syscall. Untraced, it would have had
// no need of that, so a seccomp filter may well forbid it. It returns nil if the thread has no such filter.
func NewSleep(tid ptrace.TID, is32Bit bool, number int, args syscalls.Args, result int64, began func() clock.Time) *Call {
	if number < 0 || syscalls.Errno(uint64(result)) != syscalls.RestartFromBlock {
		return nil
	}
	abi := syscalls.Host(is32Bit)
	row := abi.Sleep(uint64(number), args)
	if row.Never || sandbox.Permits(tid, abi, abi.Number("restart_syscall")) {
		return nil
	}
	return &Call{row: row, is32Bit: is32Bit, number: number, began: began(), made: number, firstArg: args[0], kernelRestarts: true}
}
