//go:build amd64

package record

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

const (
	// A signal comes at once if the task has run no more ticks than this since its last handler.
	minProgress = 1 << 12
	// The last of so many timer signals in a row that come at once is masked, for maskedTicks.
	maxConsecutive = 3
	maskedTicks    = 1 << 19
)

// timerThrottle notices a timer that fires faster than its signals can be recorded. The task
// would then run nothing but its handler, so now and then a signal is made to wait.
type timerThrottle struct {
	// lastSigprocmask is when the task may have unblocked a signal, which it can count on getting there.
	lastSigprocmask recorder.Tick
	lastSigreturn   recorder.Tick
	consecutive     int
	deferredLast    bool             // the latest signal
	maskedUntil     recorder.Tick    // or 0
	timers          ptrace.SignalSet // which are masked together, or they would take turns
	lastIgnored     unix.Signal
}

// defers reports whether a signal is to wait, until maskedUntil or the task's next slow system call.
func (s *timerThrottle) defers(info *ptrace.Siginfo, now recorder.Tick) bool {
	if info.IsTimer() {
		s.timers = s.timers.With(info.Signal())
	}
	if info.IsTimer() && now-s.lastSigreturn <= minProgress {
		s.consecutive++
	} else {
		s.consecutive = 0
	}
	s.deferredLast = s.consecutive >= maxConsecutive && now != s.lastSigprocmask
	if !s.deferredLast {
		return false
	}
	s.consecutive, s.maskedUntil = 0, now+maskedTicks
	return true
}

// noteSigreturn follows a return from a handler, which unmasks. If a signal was deferred in that
// handler, the code that it interrupted has gained nothing, so the next one is deferred too.
func (s *timerThrottle) noteSigreturn(now recorder.Tick) {
	if s.deferredLast {
		s.consecutive = maxConsecutive - 1
	}
	s.lastSigreturn = now
}

// noteIgnored follows a signal for which no handler runs.
func (s *timerThrottle) noteIgnored(info *ptrace.Siginfo, now recorder.Tick) {
	s.lastSigreturn, s.lastIgnored = now, info.Signal()
}

// startCall is StartSyscall, but that a fork keeps the timers masked: it starts afresh whenever a signal is pending.
func (t *task) startCall(regs arch.Registers) (bool, error) {
	if t.throttle.maskedUntil == 0 || t.call.Kind != syscalls.Clones {
		return t.StartSyscall(regs)
	}
	if entered, err := t.EnterSyscall(regs); !entered {
		return false, err
	}
	return true, t.TID.ContinueToSyscall(0)
}
