package full

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/syscalls"
)

// mayHaveCrowdedOut names what a failed call lacked, if the recorder holds some of that.
func (l *live) mayHaveCrowdedOut(c *call) string {
	errno := syscalls.Errno(c.result)
	grows := c.number == unix.SYS_MMAP || c.number == unix.SYS_MREMAP || c.number == unix.SYS_SHMAT
	switch {
	case c.Kind == syscalls.Clones && errno == unix.EAGAIN && l.history.Clones.Len() > 0:
		return "processes"
	case c.Kind == syscalls.Clones && errno == unix.ENOMEM && strictOvercommit():
		return "memory"
	case c.number == unix.SYS_MLOCKALL && errno == unix.ENOMEM:
		return "locked memory"
	case grows && errno == unix.ENOMEM, c.number == unix.SYS_BRK && c.result < c.args[0]:
		var limit unix.Rlimit
		if unix.Prlimit(int(l.pid), unix.RLIMIT_AS, nil, &limit) == nil && limit.Cur != unix.RLIM_INFINITY || strictOvercommit() {
			return "memory"
		}
	}
	return ""
}

// strictOvercommit reports whether the kernel charges a fork for all the memory that it might copy.
func strictOvercommit() bool {
	mode, _ := os.ReadFile("/proc/sys/vm/overcommit_memory") // the default is not strict
	return string(mode) == "2\n"
}
