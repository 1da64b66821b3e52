//go:build amd64

package record

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

// robustList returns the head of a thread's list of robust futexes, which may be 0. The thread need not be stopped.
func robustList(tid ptrace.TID) (head arch.Addr, ok bool) {
	var size uintptr
	_, _, errno := unix.RawSyscall(unix.SYS_GET_ROBUST_LIST, uintptr(tid), uintptr(unsafe.Pointer(&head)), uintptr(unsafe.Pointer(&size)))
	return head, errno == 0
}
