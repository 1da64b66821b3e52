package syscalls

import "golang.org/x/sys/unix"

// The kernel's codes for an interrupted call, which a tracer sees.
const (
	RestartUnlessHandled unix.Errno = 514 // ERESTARTNOHAND
	RestartFromBlock     unix.Errno = 516 // ERESTART_RESTARTBLOCK
	firstRestart         unix.Errno = 512
)

// Errno returns the error in a call's result, or 0.
func Errno(result uint64) unix.Errno {
	const maxErrno = 4095
	if -result <= maxErrno {
		return unix.Errno(-result)
	}
	return 0
}

// Failure returns the result that reports errno.
func Failure(errno unix.Errno) uint64 { return -uint64(errno) }

// Restarts reports whether the kernel restarts a call that has this error.
func Restarts(errno unix.Errno) bool {
	const notRestart = 515 // ENOIOCTLCMD
	return firstRestart <= errno && errno <= RestartFromBlock && errno != notRestart
}
