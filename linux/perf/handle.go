package perf

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
)

// Handle is an open event of one thread. It is an interface so that hardware can be simulated.
type Handle interface {
	Map(offset, size, protection int) ([]byte, error)
	Unmap([]byte) error
	Enable(on bool) error
	SetFilter(string) error
	// SetOutput sends the event's records to another's ring.
	SetOutput(Handle) error
	// Watch calls woken at once and then at each wake-up, until the thread has ended or Unwatch is called.
	Watch(woken func())
	Unwatch()
	Close() error
}

// Opener opens an event on a thread, in the group of a leader unless that is nil.
type Opener func(attr *unix.PerfEventAttr, tid ptrace.TID, leader Handle) (Handle, error)

// OpenHandle is the kernel's Opener.
func OpenHandle(attr *unix.PerfEventAttr, tid ptrace.TID, leader Handle) (Handle, error) {
	group := -1
	if leader != nil {
		group = leader.(*handle).fd
	}
	fd, err := unix.PerfEventOpen(attr, int(tid), -1, group, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, explain(err)
	}
	err = unix.SetNonblock(fd, true) // so that the runtime polls it
	h := &handle{fd, os.NewFile(uintptr(fd), "perf event")}
	if err != nil {
		_ = h.Close()
		return nil, err
	}
	return h, nil
}

type handle struct {
	fd   int
	file *os.File
}

func (h *handle) Map(offset, size, protection int) ([]byte, error) {
	return unix.Mmap(h.fd, int64(offset), size, protection, unix.MAP_SHARED)
}

func (h *handle) Unmap(mapping []byte) error    { return unix.Munmap(mapping) }
func (h *handle) SetFilter(filter string) error { return setFilter(h.fd, filter) }
func (h *handle) Unwatch()                      { _ = h.file.SetReadDeadline(time.Unix(1, 0)) }
func (h *handle) Close() error                  { return h.file.Close() }

func (h *handle) Enable(on bool) error {
	if on {
		return unix.IoctlSetInt(h.fd, unix.PERF_EVENT_IOC_ENABLE, 0)
	}
	return unix.IoctlSetInt(h.fd, unix.PERF_EVENT_IOC_DISABLE, 0)
}

func (h *handle) SetOutput(to Handle) error {
	return unix.IoctlSetInt(h.fd, unix.PERF_EVENT_IOC_SET_OUTPUT, to.(*handle).fd)
}

func (h *handle) Watch(woken func()) {
	raw, err := h.file.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Read(func(uintptr) bool { // its error is Unwatch's deadline
		state := []unix.PollFd{{Fd: int32(h.fd)}}
		for _, err := unix.Poll(state, 0); err == unix.EINTR; {
			_, err = unix.Poll(state, 0)
		}
		woken()
		return state[0].Revents&unix.POLLHUP != 0
	})
}
