//go:build amd64

package record

import (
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
	lastSigreturn recorder.Tick
	consecutive   int
	maskedUntil   recorder.Tick // or 0
}

// defers reports whether a signal is to wait, until maskedUntil or the task's next slow system call.
func (s *timerThrottle) defers(info *ptrace.Siginfo, now recorder.Tick) bool {
	if isTimer(info) && now-s.lastSigreturn <= minProgress {
		s.consecutive++
	} else {
		s.consecutive = 0
	}
	if s.consecutive < maxConsecutive {
		return false
	}
	s.consecutive, s.maskedUntil = 0, now+maskedTicks
	return true
}

func isTimer(info *ptrace.Siginfo) bool {
	const posixTimer = -2 // SI_TIMER; interval timers give SI_KERNEL
	return !info.IsFault() && (info.Code() == posixTimer || info.Code() == ptrace.CodeKernel)
}
