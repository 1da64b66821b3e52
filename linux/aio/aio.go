// Package aio finds the io_uring and AIO rings of a process, through which the kernel writes
// to its memory outside any system call.
package aio

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

const uringFile = "anon_inode:[io_uring]"

// IsRing reports whether a mapping is one.
func IsRing(m procfs.Mapping) bool {
	name := strings.TrimSuffix(m.Path, " (deleted)")
	return name == uringFile || name == "/[aio]"
}

// HasOpenRing reports whether a thread has a descriptor of an io_uring. With IORING_SETUP_NO_MMAP, no mapping shows that.
func HasOpenRing(tid ptrace.TID) bool {
	fds, _ := procfs.Descriptors(tid) // a thread that has gone has none
	return slices.ContainsFunc(fds, func(fd int) bool { return procfs.DescriptorPath(tid, fd) == uringFile })
}

// HasRegisteredRing reports whether a thread holds an io_uring by index, in place of a descriptor. Nothing in /proc
// shows that, so enter has the thread call io_uring_enter, which submits nothing and waits for nothing.
func HasRegisteredRing(enter func(args ...uint64) error) (bool, error) {
	const slots, byIndex = 16, 1 << 4 // IO_RINGFD_REG_MAX, IORING_ENTER_REGISTERED_RING
	for slot := range uint64(slots) {
		err := enter(slot, 0, 0, byIndex, 0, 0)
		switch {
		case errors.Is(err, unix.EBADF), errors.Is(err, unix.EBADFD): // the slot is empty, or its ring is disabled
		case errors.As(err, new(ptrace.CallError)): // the thread has never used io_uring, or cannot
			return false, nil
		default:
			return err == nil, err
		}
	}
	return false, nil
}
