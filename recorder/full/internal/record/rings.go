//go:build amd64

package record

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/aio"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/seccomp"
)

const errAsynchronous unrecordable = "uses asynchronous I/O"

// checkUnmappedRings refuses a process that made an io_uring in its own memory before recording began.
func checkUnmappedRings(a *addressSpace) error {
	if aio.HasOpenRing(a.Current) {
		return errAsynchronous
	}
	for _, t := range a.tasks {
		status, err := procfs.ReadStatus(t.TID)
		if err != nil {
			return err
		}
		if status.Seccomp && t.Exemption != seccomp.BySuspending { // the filter may kill it for asking
			continue
		}
		found, err := aio.HasRegisteredRing(func(args ...uint64) error {
			_, err := t.Syscall(a.Cache.SyscallAddr(), unix.SYS_IO_URING_ENTER, args...)
			return err
		})
		if err != nil {
			return err
		}
		if found {
			return errAsynchronous
		}
	}
	return nil
}
