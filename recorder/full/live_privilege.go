package full

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
)

// idCalls say which kind of id each call sets, and from how many arguments.
var idCalls = map[uint32]struct {
	ours      func() int
	arguments int
}{
	unix.SYS_SETUID: {os.Geteuid, 1}, unix.SYS_SETFSUID: {os.Geteuid, 1}, unix.SYS_SETREUID: {os.Geteuid, 2}, unix.SYS_SETRESUID: {os.Geteuid, 3},
	unix.SYS_SETGID: {os.Getegid, 1}, unix.SYS_SETFSGID: {os.Getegid, 1}, unix.SYS_SETREGID: {os.Getegid, 2}, unix.SYS_SETRESGID: {os.Getegid, 3},
}

// hidesProgram reports whether the call would close the program's part of /proc to us. The
// recorder needs that to the last, to take itself out.
func (c *call) hidesProgram() bool {
	if procfs.MayInspectAny() {
		return false
	}
	if sets, known := idCalls[uint32(c.number)]; known && os.Geteuid() == 0 { // for another user it fails
		const unchanged = -1
		return slices.ContainsFunc(c.args[:sets.arguments], func(id uint64) bool { return int32(id) != unchanged && int(uint32(id)) != sets.ours() })
	}
	return uint32(c.number) == unix.SYS_PRCTL && uint32(c.args[0]) == unix.PR_SET_DUMPABLE && c.args[1] == 0
}
