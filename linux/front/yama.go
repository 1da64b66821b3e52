package front

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// yamaFavoursUs reports whether Yama would let this process attach, but not a child of it. That is so only for our
// own descendants, as after `prog & exec backstep ...`: PR_SET_PTRACER covers the children of the process that it names.
func yamaFavoursUs(target ptrace.TID) bool {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // absent without Yama
	if strings.TrimSpace(string(scope)) != "1" || mayTraceAny() {
		return false
	}
	if target == 0 {
		return hasChildren()
	}
	return isDescendant(target)
}

func mayTraceAny() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_PTRACE) != 0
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
