//go:build amd64

package record

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// checkRecordable says why a stopped process cannot be recorded, or returns nil. It changes nothing.
func checkRecordable(process inferior.Handover) error {
	if process.SharesMemory {
		return recorder.ErrInVfork
	}
	for _, held := range process.Threads {
		regs, err := held.TID.Registers()
		if err != nil {
			return err
		}
		kind, err := held.TID.StopKind()
		switch {
		case err != nil:
			return err
		case regs.Is32Bit():
			return unrecordable("is 32-bit")
		case held.TID.HasShadowStack():
			return unrecordable("has a shadow stack")
		case kind == ptrace.Vforked:
			return recorder.ErrInVfork
		case kind == ptrace.Exiting:
			return unrecordable("is exiting")
		}
	}
	return nil
}

// idCalls say which kind of id each call sets, and from how many arguments.
var idCalls = map[uint32]struct {
	ours      func() int
	arguments int
}{
	unix.SYS_SETUID: {os.Geteuid, 1}, unix.SYS_SETFSUID: {os.Geteuid, 1}, unix.SYS_SETREUID: {os.Geteuid, 2}, unix.SYS_SETRESUID: {os.Geteuid, 3},
	unix.SYS_SETGID: {os.Getegid, 1}, unix.SYS_SETFSGID: {os.Getegid, 1}, unix.SYS_SETREGID: {os.Getegid, 2}, unix.SYS_SETRESGID: {os.Getegid, 3},
}

// hidesProgram reports whether a call would close the program's part of /proc to us. The
// recorder needs that to the last, to take itself out.
func hidesProgram(c *call) bool {
	if procfs.MayInspectAny() {
		return false
	}
	if sets, known := idCalls[uint32(c.number)]; known && os.Geteuid() == 0 { // for another user it fails
		const unchanged = -1
		return slices.ContainsFunc(c.args[:sets.arguments], func(id uint64) bool { return int32(id) != unchanged && int(uint32(id)) != sets.ours() })
	}
	return uint32(c.number) == unix.SYS_PRCTL && uint32(c.args[0]) == unix.PR_SET_DUMPABLE && c.args[1] == 0
}

// crowdedOut names what a call that has ended failed for lack of, if the recorder holds some of that.
func crowdedOut(a *addressSpace, c *call) string {
	errno := syscalls.Errno(c.result)
	grows := c.number == unix.SYS_MMAP || c.number == unix.SYS_MREMAP || c.number == unix.SYS_SHMAT
	switch {
	case c.Kind == syscalls.Clones && errno == unix.EAGAIN && a.history.Clones.Len() > 0:
		return "processes"
	case c.Kind == syscalls.Clones && errno == unix.ENOMEM && strictOvercommit():
		return "memory"
	case grows && errno == unix.ENOMEM, c.number == unix.SYS_BRK && c.result < c.args[0]:
		var limit unix.Rlimit
		if unix.Prlimit(int(a.pid), unix.RLIMIT_AS, nil, &limit) == nil && limit.Cur != unix.RLIM_INFINITY || strictOvercommit() {
			return "memory"
		}
	}
	return ""
}

// strictOvercommit reports whether the kernel charges a fork for all the memory that it might copy.
func strictOvercommit() bool {
	mode, _ := procfs.ReadFile("/proc/sys/vm/overcommit_memory") // the default is not strict
	return string(mode) == "2\n"
}
