package perf

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

func controlPage(mapping []byte) *unix.PerfEventMmapPage {
	return (*unix.PerfEventMmapPage)(unsafe.Pointer(&mapping[0]))
}

func ioctl(fd int, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}

func eventID(fd int) (uint64, error) {
	var id uint64
	err := ioctl(fd, unix.PERF_EVENT_IOC_ID, unsafe.Pointer(&id))
	return id, err
}

func setFilter(fd int, filter string) error {
	return ioctl(fd, unix.PERF_EVENT_IOC_SET_FILTER, unsafe.Pointer(&append([]byte(filter), 0)[0]))
}

// AuxAction returns the attribute's aux_action field, which x/sys leaves unnamed.
func AuxAction(attr *unix.PerfEventAttr) *uint32 {
	return (*uint32)(unsafe.Add(unsafe.Pointer(&attr.Aux_sample_size), 4))
}
