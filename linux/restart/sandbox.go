package restart

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/seccomp"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// NewSleep is New for a call that the kernel would go on with by restart_syscall. Untraced, it would have had
// no need of that, so a seccomp filter may well forbid it. It returns nil if the thread has no such filter.
func NewSleep(tid ptrace.TID, is32Bit bool, number int, args syscalls.Args, result int64, began func() clock.Time) *Call {
	if number < 0 || syscalls.Errno(uint64(result)) != syscalls.RestartFromBlock {
		return nil
	}
	row := syscalls.Host(is32Bit).Sleep(uint64(number), args)
	if row.Never || !hasOwnFilter(tid) || allowsRestart(tid, is32Bit) {
		return nil
	}
	return &Call{row: row, is32Bit: is32Bit, number: number, began: began(), made: number, firstArg: args[0], kernelRestarts: true}
}

var ownFilters = sync.OnceValue(func() int {
	status, _ := procfs.ReadStatus(ptrace.TID(unix.Getpid())) // without it, it counts as none
	return status.SeccompFilters
})

// hasOwnFilter reports whether a thread may have a seccomp policy that backstep does not.
func hasOwnFilter(tid ptrace.TID) bool {
	status, err := procfs.ReadStatus(tid)
	return err != nil || status.Seccomp && (status.SeccompFilters == 0 || status.SeccompFilters != ownFilters())
}

var auditArches = map[*syscalls.ABI]uint32{
	syscalls.AMD64: unix.AUDIT_ARCH_X86_64, syscalls.I386: unix.AUDIT_ARCH_I386, syscalls.ARM64: unix.AUDIT_ARCH_AARCH64, syscalls.ARM: unix.AUDIT_ARCH_ARM,
}

// allowsRestart is false too if the filters cannot be read, which takes CAP_SYS_ADMIN.
func allowsRestart(tid ptrace.TID, is32Bit bool) bool {
	filters, err := tid.SeccompFilters()
	var policy seccomp.Policy
	for _, filter := range filters {
		policy.Filters = append(policy.Filters, filter)
	}
	abi := syscalls.Host(is32Bit)
	return err == nil && policy.AlwaysAllows(uint32(abi.Number("restart_syscall")), auditArches[abi])
}
