package front

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/privilege"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// yamaFavoursUs reports whether Yama would let this process attach, but not a child of it. That is so only for our
// own descendants, as after `prog & exec backstep ...`: PR_SET_PTRACER covers the children of the process that it names.
func yamaFavoursUs(target ptrace.TID) bool {
	if scope, _ := privilege.Sysctl("yama/ptrace_scope"); scope != 1 || privilege.Has(unix.CAP_SYS_PTRACE) {
		return false
	}
	if target == 0 {
		return hasChildren()
	}
	return isDescendant(target)
}

func hasChildren() bool {
	err := unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil)
	return !errors.Is(err, unix.ECHILD)
}

func isDescendant(pid ptrace.TID) bool {
	for pid != 0 {
		stat, err := procfs.ReadStat(pid)
		if err != nil {
			return false
		}
		pid = stat.Parent
		if int(pid) == os.Getpid() {
			return true
		}
	}
	return false
}
