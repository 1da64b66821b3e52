// Package sandbox tells whether a traced thread's seccomp policy lets through a call that the program itself would not have made.
package sandbox

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/seccomp"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// Skipped is the number by which the filters judge a call that the tracer has cancelled at its entry.
const Skipped = -1

var ownFilters = sync.OnceValue(func() int {
	status, _ := procfs.ReadStatus(ptrace.TID(unix.Getpid())) // without it, it counts as none
	return status.SeccompFilters
})

// HasOwnPolicy reports whether a thread may have a seccomp policy that backstep does not.
func HasOwnPolicy(tid ptrace.TID) bool {
	status, err := procfs.ReadStatus(tid)
	return err != nil || status.Seccomp && (status.SeccompFilters == 0 || status.SeccompFilters != ownFilters())
}

var auditArches = map[*syscalls.ABI]uint32{
	syscalls.AMD64: unix.AUDIT_ARCH_X86_64, syscalls.I386: unix.AUDIT_ARCH_I386, syscalls.ARM64: unix.AUDIT_ARCH_AARCH64, syscalls.ARM: unix.AUDIT_ARCH_ARM,
}

// Permits reports whether a thread is sure to get past its own policy with a call, whatever the arguments.
// To read a policy takes CAP_SYS_ADMIN, and a thread that is stopped.
func Permits(tid ptrace.TID, abi *syscalls.ABI, number int) bool {
	if !HasOwnPolicy(tid) {
		return true
	}
	filters, err := tid.SeccompFilters()
	var policy seccomp.Policy
	for _, filter := range filters {
		policy.Filters = append(policy.Filters, filter)
	}
	return err == nil && policy.AlwaysAllows(uint32(number), auditArches[abi])
}
