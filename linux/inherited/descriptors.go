package inherited

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Descriptors lists those above the standard three that a child would inherit. Ours are all close-on-exec.
func Descriptors() (list []int) {
	entries, _ := os.ReadDir("/proc/self/fd") // without /proc nothing can be debugged
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		if fd > unix.Stderr && err == nil && flags&unix.FD_CLOEXEC == 0 {
			list = append(list, fd)
		}
	}
	return list
}

// Relinquish leaves the Descriptors and the given standard ones to the program that has inherited them,
// so that its closing of a pipe or a locked file takes effect. Their numbers stay taken, by /dev/null.
func Relinquish(standard ...int) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	for _, fd := range append(Descriptors(), standard...) {
		_ = unix.Dup3(null, fd, 0) // if it fails, the descriptor is only held for longer
	}
	_ = unix.Close(null)
}
