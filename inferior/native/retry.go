package native

import (
	"encoding/binary"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

// retry is a call that gave EINTR because the thread is traced, and was restarted. That
// starts its timeout afresh, so the engine follows it: stops that keep coming must not hold it for ever.
type retry struct {
	active   bool
	call     int
	deadline time.Time // zero for none
}

// timedCall says where a call takes its timeout, and what it gives when that has passed.
type timedCall struct {
	argument     int
	milliseconds bool // and not the address of a timespec
	expired      unix.Errno
}

var timedCalls = map[int]timedCall{
	unix.SYS_EPOLL_WAIT:      {argument: 3, milliseconds: true},
	unix.SYS_EPOLL_PWAIT:     {argument: 3, milliseconds: true},
	unix.SYS_EPOLL_PWAIT2:    {argument: 3},
	unix.SYS_IO_GETEVENTS:    {argument: 4},
	unix.SYS_RT_SIGTIMEDWAIT: {argument: 2, expired: unix.EAGAIN},
	unix.SYS_SEMTIMEDOP:      {argument: 3, expired: unix.EAGAIN},
}

// retryCall hides from a call such as epoll_wait that a stop has interrupted it.
func (p *Process) retryCall(t *thread) {
	if !ptrace.RetryInterrupted(&t.regs) {
		return
	}
	t.regsDirty = true
	call := callNumber(&t.regs)
	switch {
	case !t.retry.active || t.retry.call != call:
		t.retry = retry{true, call, p.callDeadline(&t.regs, call)}
	case !t.retry.deadline.IsZero() && time.Now().After(t.retry.deadline):
		t.regs.Rax, t.retry = -uint64(timedCalls[call].expired), retry{}
	}
}

func (p *Process) callDeadline(regs *arch.Registers, call int) time.Time {
	timed, known := timedCalls[call]
	value := *regs.SyscallArg(timed.argument)
	if timed.milliseconds && int32(value) >= 0 {
		return time.Now().Add(time.Duration(int32(value)) * time.Millisecond)
	}
	var timespec [timeSize]byte
	if known && !timed.milliseconds {
		_, err := p.space.read(arch.Addr(value), timespec[:])
		if seconds := binary.LittleEndian.Uint64(timespec[:]); err == nil && seconds < 1<<32 {
			return time.Now().Add(time.Duration(seconds)*time.Second + time.Duration(binary.LittleEndian.Uint64(timespec[8:])))
		}
	}
	return time.Time{}
}

// followRetry notes, at a system call stop, whether the retried call is over.
func (t *thread) followRetry(entering bool) {
	if callNumber(&t.regs) != t.retry.call || !entering && int32(t.regs.Rax) != -int32(unix.EINTR) {
		t.retry = retry{}
	}
}
