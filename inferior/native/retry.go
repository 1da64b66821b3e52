package native

import (
	"encoding/binary"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// retry is a call that gave EINTR because the thread is traced, and was restarted. That
// starts its timeout afresh, so the engine follows it: stops that keep coming must not hold it for ever.
type retry struct {
	active   bool
	call     string
	deadline time.Time // zero for none
}

// retryCall hides from a call such as epoll_wait that a stop has interrupted it.
func (t *thread) retryCall(s *space) {
	if !ptrace.RetryInterrupted(&t.regs) {
		return
	}
	t.regsDirty = true
	call := currentCall(&t.regs)
	switch {
	case !t.retry.active || t.retry.call != call.Name:
		t.retry = retry{true, call.Name, callDeadline(s, &t.regs, call.Timeout)}
	case !t.retry.deadline.IsZero() && time.Now().After(t.retry.deadline):
		t.regs.SetSyscallResult(-int64(call.Timeout.Expired))
		t.retry = retry{}
	}
}

func callDeadline(s *space, regs *arch.Registers, timeout syscalls.Timeout) time.Time {
	value := *regs.SyscallArg(timeout.Arg)
	if timeout.Milliseconds && int32(value) >= 0 {
		return time.Now().Add(time.Duration(int32(value)) * time.Millisecond)
	}
	var timespec [16]byte
	if timeout.Arg != 0 && !timeout.Milliseconds {
		_, err := s.read(arch.Addr(value), timespec[:])
		if seconds := binary.LittleEndian.Uint64(timespec[:]); err == nil && seconds < 1<<32 {
			return time.Now().Add(time.Duration(seconds)*time.Second + time.Duration(binary.LittleEndian.Uint64(timespec[8:])))
		}
	}
	return time.Time{}
}

// followRetry notes, at a system call stop, whether the retried call is over.
func (t *thread) followRetry(entering bool) {
	if currentCall(&t.regs).Name != t.retry.call || !entering && t.regs.SyscallResult() != -int64(unix.EINTR) {
		t.retry = retry{}
	}
}
